//! Device memory: each allocation through a hook, and the driver's counters.
//!
//! Nothing here synchronises, creates a context, allocates on a device or needs a toolkit.

#[cfg(all(has_hooks, feature = "cuda"))]
mod allocations;
mod driver;
#[cfg(all(has_hooks, feature = "cuda"))]
mod lookups;
mod nvml;
#[cfg(all(has_hooks, feature = "cuda"))]
mod physical;

pub use driver::{active_devices, describe, free_bytes, hook_was_called, pool};
pub use nvml::ProcessCount;

use super::foreign::backed_bytes;
use crate::blocks::foreign::Backing;

/// Whether this build sees each device allocation.
pub const HOOKED: bool = cfg!(all(has_hooks, feature = "cuda"));

/// The live bytes that the hooks have seen come from a device's pool.
pub fn pooled_bytes(device: u16) -> u64 {
    backed_bytes(device, Backing::Pooled)
}

/// Those that they have seen taken from the device itself.
pub fn unpooled_bytes(device: u16) -> u64 {
    backed_bytes(device, Backing::Plain)
}

/// Whether any managed memory of a device is live.
pub fn has_managed_memory(device: u16) -> bool {
    backed_bytes(device, Backing::Managed) > 0
}

/// Hooks the libraries that were loaded since this was last done.
pub fn hook_new_libraries() {
    #[cfg(all(has_hooks, feature = "cuda"))]
    lookups::hook_new_libraries();
}
