//! What the operating system and its C library can tell. Off Linux, most of it is unknown.

#[cfg(target_os = "linux")]
mod counters;
#[cfg(target_os = "linux")]
mod limit;
#[cfg(target_os = "linux")]
mod mappings;
#[cfg(not(target_os = "linux"))]
mod other;
#[cfg(target_os = "linux")]
mod process;
#[cfg(target_os = "linux")]
mod reader;

#[cfg(target_os = "linux")]
pub use self::{
    counters::{Statm, fill_thread_cache, main_stack, malloc, resident},
    limit::limit,
    mappings::shared_mappings,
    process::forked,
};
#[cfg(target_os = "linux")]
pub(crate) use self::{
    mappings::{private_mappings, resident_parts},
    process::{is_in_c_library, switched_off, thread_name, thread_token},
    reader::Reader,
};
#[cfg(not(target_os = "linux"))]
pub(crate) use other::{
    Reader, is_in_c_library, private_mappings, resident_parts, switched_off, thread_name,
    thread_token,
};
#[cfg(not(target_os = "linux"))]
pub use other::{
    Statm, fill_thread_cache, forked, limit, main_stack, malloc, resident, shared_mappings,
};

use std::hint::black_box;
use std::sync::OnceLock;

use crate::OwnMemory;

pub(crate) const THREAD_NAME_LEN: usize = 16;

/// The size of the address space, whether resident or not.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct AddressSpace {
    /// All mappings.
    pub total: u64,
    /// The private, writable ones: heaps, stacks and anonymous mappings.
    pub private: u64,
}

/// Resident memory by what backs it.
#[derive(Clone, Copy, Debug)]
pub struct Resident {
    /// Anonymous memory.
    pub anonymous: u64,
    /// Shared memory.
    pub shared: u64,
    /// Pages of files.
    pub file: u64,
}

/// The totals of the C library's allocator.
#[derive(Clone, Copy, Debug)]
pub struct Malloc {
    /// What it has given out, with its overhead.
    pub in_use: u64,
    /// What it holds for reuse.
    pub free: u64,
    /// Moves with the address space that it takes, but for what threads' arenas have reserved.
    pub extent: u64,
}

/// Whether Rust's blocks come from the `malloc` that [`malloc`] counts.
pub fn rust_uses_malloc() -> bool {
    // Larger than our arena and the blocks that glibc adapts its thresholds to. It is never touched.
    const PROBE: usize = 33 << 20;
    static ANSWER: OnceLock<bool> = OnceLock::new();
    *ANSWER.get_or_init(|| {
        let _own = OwnMemory::enter();
        let Some(before) = malloc() else { return false };
        let mut probe = Vec::<u8>::new();
        let refused = probe.try_reserve_exact(PROBE).is_err();
        black_box(&probe);
        refused || malloc().is_some_and(|now| now.in_use > before.in_use + PROBE as u64 / 2)
    })
}
