//! Device memory: each allocation through a hook, and the driver's counters.
//!
//! Nothing here synchronises, creates a context, allocates on a device or needs a toolkit.

#[cfg(all(feature = "cuda", target_os = "linux"))]
mod accounting;
mod driver;
#[cfg(all(feature = "cuda", target_os = "linux"))]
mod hook;

use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use leakfinder_recording::Memory;

pub use driver::{active_devices, describe, pool};

use crate::slot::Slot;
use crate::{LiveBlock, OwnMemory, StackId, lock, threads};

/// Whether this build sees each device allocation.
pub const HOOKED: bool = cfg!(all(feature = "cuda", target_os = "linux"));

const MAX_DEVICES: usize = 64;

static CALLED: AtomicBool = AtomicBool::new(false);
static FAILURES: AtomicU64 = AtomicU64::new(0);
static LAST_FAILURE: Mutex<Option<Failure>> = Mutex::new(None);

/// A device allocation that failed for want of memory.
#[derive(Clone, Debug)]
pub struct Failure {
    /// The device.
    pub device: u16,
    /// The bytes asked for.
    pub requested: u64,
    /// The call that asked.
    pub stack: Option<StackId>,
    /// The blocks that were live on the device.
    pub live: Vec<LiveBlock>,
}

/// Whether any device allocation has come through the hook.
#[inline]
pub fn hook_was_called() -> bool {
    CALLED.load(Relaxed)
}

/// The live bytes that the hook has seen on a device.
pub fn live_bytes(device: u16) -> u64 {
    let mut total = 0;
    threads(|_, memory, live| {
        if memory == Memory::Cuda(device) {
            total += live.bytes;
        }
    });
    total.max(0) as u64
}

/// The part of [`live_bytes`] that came from the device's pool.
pub fn pooled_bytes(device: u16) -> u64 {
    let of_thread =
        |(_, slot): (usize, &Slot)| lock(&slot.devices).get(&device).map(|book| book.pooled);
    Slot::used().filter_map(of_thread).sum::<i64>().max(0) as u64
}

/// How many device allocations have failed for want of memory.
#[inline]
pub fn failures() -> u64 {
    FAILURES.load(Relaxed)
}

/// Takes the latest of [`failures`], unless it has been taken.
pub fn take_failure() -> Option<Failure> {
    let _own = OwnMemory::enter();
    lock(&LAST_FAILURE).take()
}
