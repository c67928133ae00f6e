//! What a request has freed of other requests' blocks, and may be replacing.
//!
//! A request that replaces a shared value frees the old one at once, and leaves the new one only when
//! it ends. Under load the value is then always in flight, and in no account that is read. So the old
//! one is taken to last until the request ends.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI64, AtomicU32, AtomicUsize};

/// How many of them have anything, which spares most readings a walk through every lane.
static IN_USE: AtomicUsize = AtomicUsize::new(0);

pub(crate) fn is_any() -> bool {
    IN_USE.load(Relaxed) > 0
}

/// The account that displaced blocks were in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Whence {
    /// The hub's, of this index.
    Hub(u32),
    /// A step's in the lane of a request that had not ended.
    Lane(u32),
}

#[derive(Default)]
pub(crate) struct Displaced {
    bytes: AtomicI64,
    /// Twice the account's index, and one more for a lane's. No such account has the index 0.
    whence: AtomicU32,
}

impl Displaced {
    pub(crate) const fn new() -> Self {
        Self { bytes: AtomicI64::new(0), whence: AtomicU32::new(0) }
    }

    /// All of it is put down to the account of the largest block.
    pub(crate) fn add(&self, whence: Whence, bytes: i64) {
        if bytes >= self.bytes.fetch_add(bytes, Relaxed) {
            let word = match whence {
                Whence::Hub(index) => 2 * index,
                Whence::Lane(index) => 2 * index + 1,
            };
            if self.whence.swap(word, Relaxed) == 0 {
                IN_USE.fetch_add(1, Relaxed);
            }
        }
    }

    /// Another request has displaced the replacement in turn. What is left is the old size less the
    /// new, so that each request's gain shows when that request ends.
    pub(crate) fn hand_on(&self, bytes: i64) {
        if self.get().is_some() {
            self.bytes.fetch_sub(bytes, Relaxed);
        }
    }

    pub(crate) fn get(&self) -> Option<(Whence, i64)> {
        let word = Some(self.whence.load(Relaxed)).filter(|&word| word > 0)?;
        let whence = if word % 2 == 0 { Whence::Hub } else { Whence::Lane };
        Some((whence(word / 2), self.bytes.load(Relaxed)))
    }

    pub(crate) fn clear(&self) {
        if self.whence.swap(0, Relaxed) != 0 {
            IN_USE.fetch_sub(1, Relaxed);
        }
        self.bytes.store(0, Relaxed);
    }
}
