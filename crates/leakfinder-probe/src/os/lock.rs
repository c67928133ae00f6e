//! Locks that never panic, and that do not stop a forked child.

use std::cell::{Cell, UnsafeCell};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError, TryLockError};

thread_local! {
    /// Is called before this thread waits for a lock. It is set during a fork, in whose child the
    /// lock's holder may not exist.
    pub(crate) static BEFORE_WAITING: Cell<Option<fn()>> = const { Cell::new(None) };
}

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
        self.mutex().try_lock().unwrap_or_else(|failure| match failure {
            TryLockError::Poisoned(poisoned) => poisoned.into_inner(),
            TryLockError::WouldBlock => self.wait(),
        })
    }

    #[cold]
    fn wait(&self) -> MutexGuard<'_, T> {
        if let Some(before_waiting) = BEFORE_WAITING.get() {
            before_waiting();
        }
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

/// The value of a static cell, which `make` gives the first time. Two threads may both call that.
///
/// [`OnceLock::get_or_init`] would run it under a lock, which a fork meanwhile would leave held for good.
#[inline]
pub fn once<T>(cell: &OnceLock<T>, make: impl FnOnce() -> T) -> &T {
    cell.get().unwrap_or_else(|| {
        let value = make();
        cell.get_or_init(|| value)
    })
}
