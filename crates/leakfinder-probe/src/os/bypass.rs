//! Keeps the calls that the finder itself makes to `malloc` and `mmap` away from their hooks.

use std::cell::Cell;

thread_local! {
    static IS_UNHOOKED: Cell<bool> = const { Cell::new(false) };
}

/// Runs a call whose use of `malloc` and `mmap` is counted elsewhere, or not at all.
#[inline(always)]
pub(crate) fn unhooked<T>(call: impl FnOnce() -> T) -> T {
    /// Ends the stretch, even if C++'s `new` throws.
    struct Stretch;
    impl Drop for Stretch {
        #[inline(always)]
        fn drop(&mut self) {
            set_unhooked(false);
        }
    }
    set_unhooked(true);
    let _stretch = Stretch;
    call()
}

#[inline(always)]
fn set_unhooked(value: bool) {
    // SAFETY: the cell is this thread's. The compiler takes `malloc` to read no memory, and would
    // drop a plain write.
    IS_UNHOOKED.with(|cell| unsafe { cell.as_ptr().write_volatile(value) });
}

/// Whether a hook has to pass this thread's call on uncounted.
#[cfg(has_hooks)]
#[inline]
pub(crate) fn is_unhooked() -> bool {
    IS_UNHOOKED.get()
}
