//! Keeps a thread off the allocator's quick path, so that path need not ask about captures.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use crate::atomic::AtomicUsize;
use crate::novelty::{NOTABLE_SIZE, SMALLEST_COLLECTION};

/// The weight from which a block has to be looked at: none at all while it is shut, as at first.
#[derive(Default)]
pub(crate) struct Gate(AtomicUsize);

impl Gate {
    pub(crate) const fn new() -> Self {
        Self(AtomicUsize::new(0))
    }

    #[inline]
    pub(crate) fn admits(&self, weight: usize) -> bool {
        weight < self.0.load(Relaxed)
    }

    #[inline]
    pub(crate) fn is_open(&self) -> bool {
        self.admits(0)
    }

    /// Opens it unless that `is_forbidden`. Whoever forbids it must do so first, and then
    /// [`shut`](Self::shut) it.
    pub(crate) fn open_unless(&self, is_forbidden: impl Fn() -> bool) {
        if !is_forbidden() {
            self.0.store(NOTABLE_SIZE, SeqCst);
            // It may have been forbidden and shut just before.
            if is_forbidden() {
                self.shut();
            }
        }
    }

    /// Makes an open gate stop the smallest collections too, or only notable ones again.
    #[inline]
    pub(crate) fn narrow(&self, is_narrow: bool) {
        let [from, to] = match is_narrow {
            true => [NOTABLE_SIZE, SMALLEST_COLLECTION],
            false => [SMALLEST_COLLECTION, NOTABLE_SIZE],
        };
        if self.0.load(Relaxed) == from {
            _ = self.0.compare_exchange(from, to, SeqCst, Relaxed);
        }
    }

    pub(crate) fn shut(&self) {
        self.0.store(0, SeqCst);
    }
}
