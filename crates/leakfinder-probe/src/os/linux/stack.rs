//! The bounds of a thread's stack, and a stack of the finder's own for threads that have little.

use std::cell::Cell;
use std::hint::black_box;
use std::mem::MaybeUninit;
use std::ops::Range;
use std::ptr;

use super::mapping::Mapping;

/// The most that the finder's work takes, in a debug build, with a margin.
const NEEDED: usize = 256 * 1024;
/// Without a limit the main thread's stack reaches to the next mapping, and others may come between.
const LARGEST: usize = 1 << 30;

thread_local! {
    static BOUNDS: Cell<Option<(usize, usize)>> = const { Cell::new(None) };
}

/// Runs `work` with the bounds of the stack unknown, unless they are known already.
#[cfg(has_hooks)]
#[inline]
pub(crate) fn without_asking_for_bounds<T>(work: impl FnOnce() -> T) -> T {
    let known = BOUNDS.get();
    BOUNDS.set(known.or(Some((0, 0))));
    let result = work();
    BOUNDS.set(known);
    result
}

/// The stack that this thread was given. It may be running on another, as in a coroutine.
#[inline]
pub(crate) fn stack_bounds() -> Option<Range<usize>> {
    let (start, end) = BOUNDS.get().unwrap_or_else(ask_bounds);
    (start < end).then_some(start..end)
}

#[cold]
fn ask_bounds() -> (usize, usize) {
    let (mut attributes, mut start, mut size) = (MaybeUninit::uninit(), ptr::null_mut(), 0);
    // SAFETY: the attributes are read and destroyed only if they were filled in.
    unsafe {
        if libc::pthread_getattr_np(libc::pthread_self(), attributes.as_mut_ptr()) == 0 {
            libc::pthread_attr_getstack(attributes.as_ptr(), &mut start, &mut size);
            libc::pthread_attr_destroy(attributes.as_mut_ptr());
        }
    }
    let end = start.addr() + size;
    BOUNDS.set(Some((end - size.min(LARGEST), end)));
    (end - size.min(LARGEST), end)
}

/// The bytes below the caller's frame, if it is on the thread's own stack.
#[inline]
pub(crate) fn stack_left() -> Option<usize> {
    let marker = 0_u8;
    let pointer = ptr::from_ref(black_box(&marker)).addr();
    stack_bounds().filter(|bounds| bounds.contains(&pointer)).map(|bounds| pointer - bounds.start)
}

/// Blocks all signals until it is dropped. It has the earlier mask.
///
/// Once a handler has left the alternate signal stack, the kernel takes that stack for free, and
/// the next signal would overwrite the handler's frames.
#[cfg(all(target_env = "gnu", any(target_arch = "x86_64", target_arch = "aarch64")))]
struct HeldSignals(libc::sigset_t);

#[cfg(all(target_env = "gnu", any(target_arch = "x86_64", target_arch = "aarch64")))]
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

#[cfg(all(target_env = "gnu", any(target_arch = "x86_64", target_arch = "aarch64")))]
impl Drop for HeldSignals {
    fn drop(&mut self) {
        // SAFETY: the set is the mask that this thread had before.
        unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &self.0, ptr::null_mut()) };
    }
}

/// A stack for the finder's work, mapped when a thread first has too little of its own.
#[derive(Debug, Default)]
pub struct SpareStack(Option<Mapping>);

impl SpareStack {
    /// Runs `work`, which must not unwind, and returns `false` if there is no stack for that.
    #[inline]
    pub fn run(&mut self, work: &mut dyn FnMut()) -> bool {
        if stack_left().is_none_or(|left| left < NEEDED) {
            return self.switch_and_run(work);
        }
        work();
        true
    }

    #[cfg(all(target_env = "gnu", any(target_arch = "x86_64", target_arch = "aarch64")))]
    #[cold]
    #[inline(never)]
    fn switch_and_run(&mut self, mut work: &mut dyn FnMut()) -> bool {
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
        if self.0.is_none() {
            self.0 = Mapping::with_guard(2 * NEEDED, GUARD_BYTES);
        }
        let Some(mapping) = &self.0 else { return false };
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
            super::valgrind::with_registered_stack(stack, || libc::swapcontext(here, there) == 0)
        }
    }

    /// Other C libraries cannot switch stacks.
    #[cfg(not(all(target_env = "gnu", any(target_arch = "x86_64", target_arch = "aarch64"))))]
    fn switch_and_run(&mut self, work: &mut dyn FnMut()) -> bool {
        let _ = &self.0;
        work();
        true
    }
}

#[cfg(all(test, target_env = "gnu", any(target_arch = "x86_64", target_arch = "aarch64")))]
mod tests {
    use super::super::proc_text::{self, Backing};
    use super::*;

    #[test]
    fn a_signal_waits_while_a_handler_on_the_signal_stack_uses_the_spare_stack() {
        thread_local! {
            static ARRIVALS: Cell<u32> = const { Cell::new(0) };
        }
        extern "C" fn count(_: i32) {
            ARRIVALS.set(ARRIVALS.get() + 1);
        }
        extern "C" fn switch(_: i32) {
            SpareStack::default().switch_and_run(&mut || {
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
        let mut stack = SpareStack::default();
        assert!(stack.switch_and_run(&mut || {}));
        let below = stack.0.as_ref().unwrap().start().addr() - 1;

        let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
        let has_it = |line: &&str| proc_text::mapping(line).unwrap().0.contains(&below);
        let line = maps.lines().find(has_it).expect("nothing is mapped below the stack");
        assert!(line.contains(" ---p "), "{line}");
        assert!(proc_text::mapping(line).unwrap().1 != Backing::Guard, "{line}");
    }
}
