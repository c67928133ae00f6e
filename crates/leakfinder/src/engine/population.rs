//! How many finders of the process have begun a loop.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize};

use leakfinder_probe::forks;

static ALIVE: AtomicUsize = AtomicUsize::new(0);
static MADE: AtomicU64 = AtomicU64::new(0);
/// The process whose finders are counted. Those of a parent do not run in its child.
static COUNTED_AFTER_FORKS: AtomicU32 = AtomicU32::new(0);
static STRAY_CHECKPOINT: AtomicBool = AtomicBool::new(false);

pub(crate) fn join() {
    if COUNTED_AFTER_FORKS.swap(forks(), Relaxed) != forks() {
        ALIVE.store(0, Relaxed);
    }
    ALIVE.fetch_add(1, Relaxed);
    MADE.fetch_add(1, Relaxed);
}

pub(crate) fn leave() {
    ALIVE.fetch_sub(1, Relaxed);
}

/// True if no finder of this process has a running loop.
pub(crate) fn is_empty() -> bool {
    ALIVE.load(Relaxed) == 0 || COUNTED_AFTER_FORKS.load(Relaxed) != forks()
}

#[inline]
pub(crate) fn is_alone() -> bool {
    ALIVE.load(Relaxed) <= 1
}

#[inline]
pub(crate) fn ever_made() -> u64 {
    MADE.load(Relaxed)
}

/// Notes that a checkpoint has run on a thread without a finder.
pub(crate) fn note_stray_checkpoint() {
    if !STRAY_CHECKPOINT.load(Relaxed) {
        STRAY_CHECKPOINT.store(true, Relaxed);
    }
}

/// True if a checkpoint has run on a thread without a finder since the last call.
#[inline]
pub(crate) fn take_stray_checkpoint() -> bool {
    STRAY_CHECKPOINT.load(Relaxed) && STRAY_CHECKPOINT.swap(false, Relaxed)
}
