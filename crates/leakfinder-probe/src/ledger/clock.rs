//! The process's time, counted in iterations.

use std::sync::atomic::AtomicU64;

/// The time of birth of what is allocated now on threads that run no loop. The finder that answers
/// for the whole process moves it on.
pub(super) static CLOCK: AtomicU64 = AtomicU64::new(0);
