//! What is asked of every system.

use std::ops::Range;

pub(crate) const THREAD_NAME_LEN: usize = 16;

/// The size of the address space, whether resident or not.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct AddressSpace {
    /// All mappings.
    pub total: u64,
    /// The private, writable ones: heaps, stacks and anonymous mappings.
    pub private: u64,
}

/// The sizes of the mappings that only the list of mappings tells apart.
#[derive(Clone, Copy, Debug, Default)]
pub struct SharedMappings {
    /// Those that can hold memory: writable ones, and those of files that exist only in memory.
    pub memory: u64,
    /// Read-only views of files, whose pages the kernel can drop.
    pub read_only_files: u64,
    /// Not shared: the stacks of threads, known by the guard page below each.
    pub stacks: u64,
}

/// A mapping that has resident pages which no file backs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct ResidentMapping {
    pub(crate) range: Range<usize>,
    /// The size of those pages.
    pub(crate) bytes: u64,
    pub(crate) purpose: Purpose,
}

/// What a mapping is for, as far as the kernel's list shows that.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(not(target_os = "linux"), allow(dead_code))]
pub(crate) enum Purpose {
    /// An allocator's heap.
    Heap,
    /// A stack, or the statics of an executable or a library.
    Fixed,
    /// The finder's own memory.
    Own,
    Unknown,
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

/// A loaded executable or library.
#[derive(Clone, Debug, Default)]
pub struct Binary {
    /// Where its code lies.
    pub span: Range<usize>,
    /// What was added to the addresses in its file.
    pub bias: usize,
    /// Its file.
    pub path: std::path::PathBuf,
    /// The id that the linker gave it, if any.
    pub build_id: Option<Vec<u8>>,
}
