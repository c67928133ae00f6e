//! A mutex that never panics, and that a forked child can take back.

use std::cell::UnsafeCell;
use std::sync::{Mutex, MutexGuard, PoisonError, TryLockError};

#[derive(Default)]
pub(crate) struct Lock<T>(UnsafeCell<Mutex<T>>);

// SAFETY: it is a mutex, but for `recover`, which runs where there is no other thread.
unsafe impl<T: Send> Sync for Lock<T> {}

impl<T> Lock<T> {
    pub(crate) const fn new(value: T) -> Self {
        Self(UnsafeCell::new(Mutex::new(value)))
    }

    #[inline]
    fn mutex(&self) -> &Mutex<T> {
        // SAFETY: only `recover` writes to the cell, while nothing uses it.
        unsafe { &*self.0.get() }
    }

    /// Poison is ignored: no probe may panic in the program that it watches.
    #[inline]
    pub(crate) fn lock(&self) -> MutexGuard<'_, T> {
        self.mutex().lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// If it is held, abandons its half-changed value for `fresh`. Returns whether it did.
    ///
    /// # Safety
    /// The process has just forked, so the holder does not exist.
    pub(crate) unsafe fn recover(&self, fresh: T) -> bool {
        let is_held = matches!(self.mutex().try_lock(), Err(TryLockError::WouldBlock));
        if is_held {
            // SAFETY: passed on to the caller.
            unsafe { self.0.get().write(Mutex::new(fresh)) };
        }
        is_held
    }
}
