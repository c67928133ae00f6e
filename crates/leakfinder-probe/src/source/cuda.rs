//! Device memory: each allocation through a hook, and the driver's counters.
//!
//! Nothing here synchronises, creates a context, allocates on a device or needs a toolkit.

#[cfg(all(has_hooks, feature = "cuda"))]
mod allocations;
#[cfg(all(has_hooks, feature = "cuda"))]
mod contexts;
mod driver;
#[cfg(all(has_hooks, feature = "cuda"))]
mod launches;
#[cfg(all(has_hooks, feature = "cuda"))]
mod lookups;
mod nvml;
#[cfg(all(has_hooks, feature = "cuda"))]
mod physical;
pub(crate) mod pools;

pub use driver::{active_devices, describe, free_bytes, has_had_managed_memory, hook_was_called};
pub use nvml::ProcessCount;
pub use pools::pool;

use super::foreign::backed_bytes;
use crate::blocks::foreign::Backing;

/// Whether this build sees each device allocation.
pub const HOOKED: bool = cfg!(all(has_hooks, feature = "cuda"));

/// The live bytes that the hooks have seen come from a device's pools.
pub fn pooled_bytes(device: u16) -> u64 {
    backed_bytes(device, Backing::Pooled)
}

/// The bytes of a device that live blocks outside any pool take, large ones in whole pages.
pub fn unpooled_bytes(device: u16) -> u64 {
    backed_bytes(device, Backing::Plain) + backed_bytes(device, Backing::Virtual)
}

/// Hooks the libraries that were loaded since this was last done.
pub fn hook_new_libraries() {
    #[cfg(all(has_hooks, feature = "cuda"))]
    lookups::hook_new_libraries();
}
