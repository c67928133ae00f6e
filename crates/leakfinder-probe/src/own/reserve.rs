//! Address space that is set aside, so that a snapshot can be taken when an allocation has failed.
//!
//! It is never touched, so it takes no memory. It is given up before any allocation fails for good.

use crate::os::Mapping;
use crate::os::lock::Lock;

static RESERVE: Lock<Option<Mapping>> = Lock::new(None);

/// Sets `bytes` aside, unless some are already, or there is no room.
pub fn keep(bytes: u64) {
    let mut reserve = RESERVE.lock();
    if reserve.is_none() {
        *reserve = usize::try_from(bytes).ok().and_then(Mapping::new);
    }
}

/// The bytes that are set aside.
pub fn size() -> u64 {
    RESERVE.lock().as_ref().map_or(0, |mapping| mapping.len() as u64)
}

/// Gives them back.
pub fn release() {
    *RESERVE.lock() = None;
}

/// # Safety
/// As for [`Lock::recover`].
pub(crate) unsafe fn recover() {
    // SAFETY: passed on to the caller.
    unsafe { RESERVE.recover(None) };
}
