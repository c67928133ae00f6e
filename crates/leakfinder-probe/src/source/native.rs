//! Hooks `malloc`, `mmap` and the naming of threads in all loaded objects, from the start of the process.

use crate::os;
use crate::own::{OwnMemory, allocator_installed};

/// Why `malloc` and `mmap` are not hooked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NoHooks {
    /// The build or the system rules them out.
    Impossible,
    /// The finder is switched off, or lacks the allocator that tells Rust's blocks from C's.
    Unwanted,
}

/// Optimised code reads a function's address once, before its loop, so no later moment would do.
#[cfg(all(has_hooks, not(feature = "off")))]
#[used]
#[unsafe(link_section = ".init_array")]
static AT_START: extern "C" fn() = {
    extern "C" fn at_start() {
        _ = hook_native_libraries();
    }
    at_start
};

/// Hooks the objects that were loaded since this was last done.
///
/// # Errors
/// If some of them could not be hooked.
pub fn hook_native_libraries() -> Result<(), NoHooks> {
    if os::switched_off() || !allocator_installed() {
        return Err(NoHooks::Unwanted);
    }
    let _own = OwnMemory::enter();
    if system::hook_new_objects() { Ok(()) } else { Err(NoHooks::Impossible) }
}

#[cfg(has_hooks)]
mod system {
    use std::sync::atomic::Ordering::Relaxed;
    use std::sync::atomic::{AtomicBool, AtomicU64};

    use crate::os::{self, Library, Object};
    use crate::source::{hook, malloc, mmap, naming};

    /// The unwinder allocates under its own lock. The driver's bookkeeping for device blocks, and its
    /// mappings of them, are left to the counters, which allow for that.
    const LEFT_ALONE: [&str; 3] = ["libgcc_s.so", "libcuda.so", "libnvidia-"];

    pub(super) fn hook_new_objects() -> bool {
        static LOADS: AtomicU64 = AtomicU64::new(0);
        static IS_HOOKED: AtomicBool = AtomicBool::new(false);

        let loads = os::loads();
        if LOADS.load(Relaxed) != loads {
            IS_HOOKED.store(hook_all_objects(), Relaxed);
            LOADS.store(loads, Relaxed);
        }
        IS_HOOKED.load(Relaxed)
    }

    fn hook_all_objects() -> bool {
        let Some(program) = Library::loaded(c"") else { return false };
        let hooks = [malloc::HOOKS, malloc::in_libc::HOOKS, mmap::HOOKS, naming::HOOKS];
        let hooks = || hooks.into_iter().flatten();
        hooks().for_each(|hook| hook.resolve(&program));
        let (objects, malloc) = (Object::all(), malloc::HOOKS[0].real());
        let is_a_stub =
            |object: &Object| object.is_fixed() && hooks().any(|hook| object.contains(hook.real()));
        if malloc == 0 || objects.iter().any(is_a_stub) {
            return false;
        }
        let operators = allocators_operators(&program, &objects, malloc);
        let mut is_done = true;
        for object in &objects {
            if LEFT_ALONE.iter().any(|name| object.is_named(name)) {
                continue;
            }
            if object.is_named("libc.so") || object.is_named("libpthread.so") {
                is_done &= hook::set(object, malloc::in_libc::HOOKS);
            }
            is_done &= hook::set(object, malloc::HOOKS);
            is_done &= hook::set(object, operators);
            is_done &= hook::set(object, naming::HOOKS);
            // What an allocator maps is counted as it hands it out.
            is_done &= object.contains(malloc) || hook::set(object, mmap::HOOKS);
        }
        hook::pin_own(objects);
        is_done
    }

    /// The hooks of C++'s operators, if the object that has `malloc` has those too.
    fn allocators_operators(
        program: &Library,
        objects: &[Object],
        malloc: usize,
    ) -> &'static [hook::Hook] {
        let hooks = malloc::operators::HOOKS;
        let new = program.symbol(hooks[0].name).map_or(0, |new| new.addr().get());
        // Where a panic aborts, so would an exception that passes through a hook.
        if cfg!(panic = "abort") || !objects.iter().any(|o| o.contains(malloc) && o.contains(new)) {
            return &[];
        }
        hooks.iter().for_each(|hook| hook.resolve(program));
        hooks
    }
}

#[cfg(not(has_hooks))]
mod system {
    pub(super) fn hook_new_objects() -> bool {
        false
    }
}
