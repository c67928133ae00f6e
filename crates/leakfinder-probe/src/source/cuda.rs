//! Device memory: each allocation through a hook, and the driver's counters.
//!
//! Nothing here synchronises, creates a context, allocates on a device or needs a toolkit.

#[cfg_attr(not(all(feature = "cuda", target_os = "linux")), allow(dead_code))]
mod blocks;
mod driver;
#[cfg(all(feature = "cuda", target_os = "linux"))]
mod hook;

pub use blocks::{hook_was_called, pooled_bytes};
pub use driver::{active_devices, describe, free_bytes, pool};

/// Whether this build sees each device allocation.
pub const HOOKED: bool = cfg!(all(feature = "cuda", target_os = "linux"));
