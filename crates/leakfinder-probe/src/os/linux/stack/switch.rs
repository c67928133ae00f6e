//! Runs work on another stack, with glibc's contexts.

use std::cell::Cell;
use std::ptr;

use crate::os::linux::mapping::Mapping;
use crate::os::linux::valgrind;

/// Runs `work` on `stack`, which is mapped with `bytes` if it is `None`. Returns whether it ran.
#[cold]
#[inline(never)]
pub(super) fn run_on(
    stack: &mut Option<Mapping>,
    bytes: usize,
    mut work: &mut dyn FnMut(),
) -> bool {
    /// It is larger than a thread's guard, so that the spare stack is not counted as a thread's
    /// stack, and so that no large frame of C code can step over it.
    const GUARD_BYTES: usize = 128 * 1024;
    thread_local! {
        static WORK: Cell<*mut ()> = const { Cell::new(ptr::null_mut()) };
    }
    extern "C" fn enter() {
        // SAFETY: it points at `work`, whose owner waits for this to return.
        unsafe { (*WORK.get().cast::<&mut dyn FnMut()>())() }
    }
    if stack.is_none() {
        *stack = Mapping::with_guard(bytes, GUARD_BYTES);
    }
    let Some(mapping) = stack else { return false };
    let _held = HeldSignals::if_on_the_signal_stack();
    WORK.set((&raw mut work).cast());
    // The two contexts lie above the new stack, since the old one may have no room for them.
    let stack_size = mapping.len() - size_of::<[libc::ucontext_t; 2]>().next_multiple_of(64);
    // SAFETY: the mapping is this value's alone, and has room for the stack and both contexts.
    // `enter` returns through `uc_link`, so the caller's frames stay as they are.
    unsafe {
        let there = mapping.start().add(stack_size).cast::<libc::ucontext_t>();
        let here = there.add(1);
        if libc::getcontext(there) != 0 {
            return false;
        }
        (*there).uc_stack.ss_sp = mapping.start().cast();
        (*there).uc_stack.ss_size = stack_size;
        (*there).uc_link = here;
        libc::makecontext(there, enter, 0);
        let stack = mapping.start().addr()..there.addr();
        valgrind::with_registered_stack(stack, || libc::swapcontext(here, there) == 0)
    }
}

/// Blocks all signals until it is dropped. It has the earlier mask.
///
/// Once a handler has left the alternate signal stack, the kernel takes that stack for free, and
/// the next signal would overwrite the handler's frames.
struct HeldSignals(libc::sigset_t);

impl HeldSignals {
    fn if_on_the_signal_stack() -> Option<Self> {
        // SAFETY: all zeroes are a valid stack and set, and each call only fills in these locals.
        unsafe {
            let mut stack: libc::stack_t = std::mem::zeroed();
            libc::sigaltstack(ptr::null(), &mut stack);
            if stack.ss_flags & libc::SS_ONSTACK == 0 {
                return None;
            }
            let (mut all, mut earlier) = std::mem::zeroed();
            libc::sigfillset(&mut all);
            libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut earlier);
            Some(Self(earlier))
        }
    }
}

impl Drop for HeldSignals {
    fn drop(&mut self) {
        // SAFETY: the set is the mask that this thread had before.
        unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &self.0, ptr::null_mut()) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::os::linux::proc_text::{self, Backing};

    #[test]
    fn a_signal_waits_while_a_handler_on_the_signal_stack_uses_the_spare_stack() {
        thread_local! {
            static ARRIVALS: Cell<u32> = const { Cell::new(0) };
        }
        extern "C" fn count(_: i32) {
            ARRIVALS.set(ARRIVALS.get() + 1);
        }
        extern "C" fn switch(_: i32) {
            run_on(&mut None, 512 << 10, &mut || {
                // SAFETY: the signal has a handler.
                unsafe { libc::raise(libc::SIGUSR1) };
                assert_eq!(ARRIVALS.get(), 0);
            });
        }
        let mut memory = vec![0_u8; 256 << 10];
        let ss_sp = memory.as_mut_ptr().cast();
        let stack = libc::stack_t { ss_sp, ss_flags: 0, ss_size: memory.len() };
        // SAFETY: all zeroes is a valid action. The stack outlives its use, and the earlier one is
        // put back.
        unsafe {
            for (signal, handler) in
                [(libc::SIGUSR1, count as extern "C" fn(_)), (libc::SIGUSR2, switch)]
            {
                let mut action: libc::sigaction = std::mem::zeroed();
                (action.sa_sigaction, action.sa_flags) = (handler as usize, libc::SA_ONSTACK);
                libc::sigaction(signal, &action, ptr::null_mut());
            }
            let mut earlier = std::mem::zeroed();
            libc::sigaltstack(&stack, &mut earlier);
            libc::raise(libc::SIGUSR2);
            libc::sigaltstack(&earlier, ptr::null_mut());
        }
        assert_eq!(ARRIVALS.get(), 1);
    }

    #[test]
    fn the_spare_stack_has_a_guard_that_is_not_taken_for_a_threads() {
        let mut stack = None;
        assert!(run_on(&mut stack, 512 << 10, &mut || {}));
        let below = stack.as_ref().unwrap().start().addr() - 1;

        let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
        let has_it = |line: &&str| proc_text::mapping(line).unwrap().0.contains(&below);
        let line = maps.lines().find(has_it).expect("nothing is mapped below the stack");
        assert!(line.contains(" ---p "), "{line}");
        assert!(proc_text::mapping(line).unwrap().1 != Backing::Guard, "{line}");
    }
}
