//! Systems other than Linux, where only the ledger exists.

use std::alloc::{GlobalAlloc, Layout, System};
use std::ffi::{CStr, c_void};
use std::io;
use std::ops::Range;
use std::ptr::NonNull;
use std::time::Instant;

use leakfinder_recording::Room;

use super::types::{
    AddressSpace, Binary, Malloc, Resident, ResidentMapping, SharedMappings, THREAD_NAME_LEN,
};

fn unsupported<T>() -> io::Result<T> {
    Err(io::Error::new(io::ErrorKind::Unsupported, "this needs Linux"))
}

/// A reader of the size of the address space, which cannot be opened here.
#[derive(Debug)]
pub enum Statm {}

impl Statm {
    /// Always fails.
    pub fn open() -> io::Result<Self> {
        unsupported()
    }

    /// Cannot be called.
    pub fn read(&self) -> io::Result<AddressSpace> {
        match *self {}
    }
}

/// Always fails.
pub fn resident() -> io::Result<Resident> {
    unsupported()
}

/// Always fails.
pub fn shared_mappings() -> io::Result<SharedMappings> {
    unsupported()
}

/// Always unknown.
pub fn malloc() -> Option<Malloc> {
    None
}

/// Always `false`.
pub fn c_uses_malloc() -> bool {
    false
}

/// The limits on host memory, of which none is known here.
#[derive(Debug)]
pub struct Limits;

impl Limits {
    /// Finds none.
    pub fn find() -> Self {
        Self
    }

    /// Always unknown.
    pub fn room(&self, _resident: Option<u64>, _reserved: u64) -> Option<Room> {
        None
    }

    /// Always unknown.
    pub fn left_to_map(&self) -> Option<u64> {
        None
    }
}

/// Always unknown.
pub fn binary() -> Option<Binary> {
    None
}

/// Zeroed memory from the system's allocator, which is never given back.
pub(crate) struct Mapping {
    start: NonNull<u8>,
    len: usize,
}

// SAFETY: it owns its bytes, which belong to no thread.
unsafe impl Send for Mapping {}

impl Mapping {
    pub(crate) fn new(len: usize) -> Option<Self> {
        let layout = Layout::from_size_align(len.max(1), align_of::<u64>()).ok()?;
        // SAFETY: the layout is not empty.
        let start = NonNull::new(unsafe { System.alloc_zeroed(layout) })?;
        Some(Self { start, len })
    }

    pub(crate) fn start(&self) -> *mut u8 {
        self.start.as_ptr()
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }
}

/// The finder maps nothing here.
pub fn own_mappings() -> u64 {
    0
}

/// A stack for the finder's work, which runs on the caller's here.
#[derive(Debug, Default)]
pub struct SpareStack(());

impl SpareStack {
    /// Runs `work`, and returns `true`.
    pub fn run(&mut self, work: &mut dyn FnMut()) -> bool {
        work();
        true
    }
}

pub(crate) fn stack_bounds() -> Option<Range<usize>> {
    None
}

pub(crate) fn stack_left() -> Option<usize> {
    None
}

pub(crate) fn space_limit() -> Option<u64> {
    None
}

pub(crate) enum Reader {}

impl Reader {
    pub(crate) fn open() -> io::Result<Self> {
        unsupported()
    }

    pub(crate) fn buffer_span(&self) -> Range<usize> {
        match *self {}
    }

    pub(crate) fn words(
        &mut self,
        _: Range<usize>,
        _: Option<Instant>,
        _: impl FnMut(usize, usize),
    ) -> bool {
        match *self {}
    }
}

pub(crate) fn copy_from(_: usize, _: &mut [u8]) -> io::Result<usize> {
    unsupported()
}

pub(crate) fn private_mappings() -> io::Result<Vec<Range<usize>>> {
    unsupported()
}

pub(crate) fn resident_mappings() -> io::Result<Vec<ResidentMapping>> {
    unsupported()
}

pub(crate) fn resident_parts(range: Range<usize>) -> impl Iterator<Item = Range<usize>> {
    std::iter::once(range)
}

/// Forks are not noticed here.
pub(crate) fn around_each_fork(_: [unsafe extern "C" fn(); 3]) {}

/// The environment cannot be read from within the allocator here, and no stacks are taken anyway.
pub(crate) fn switched_off() -> bool {
    false
}

pub(crate) fn thread_name() -> [u8; THREAD_NAME_LEN] {
    [0; THREAD_NAME_LEN]
}

/// Does nothing, since no total of `malloc` is read.
pub fn fill_thread_cache() {}

/// Always fails.
pub fn main_stack() -> io::Result<u64> {
    unsupported()
}

pub(crate) fn exported_at(_: usize) -> Option<(String, Option<String>)> {
    None
}

pub(crate) fn with_loader<T>(calls: impl FnOnce() -> T) -> Option<T> {
    Some(calls())
}

pub(crate) enum Library {}

impl Library {
    pub(crate) fn loaded(_: &CStr) -> Option<Self> {
        None
    }

    pub(crate) fn load(_: &CStr) -> Option<Self> {
        None
    }

    pub(crate) fn symbol(&self, _: &CStr) -> Option<NonNull<c_void>> {
        match *self {}
    }
}

/// Always unknown.
pub fn terminal_columns() -> Option<usize> {
    None
}
