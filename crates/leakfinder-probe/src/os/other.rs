//! Systems other than Linux, where only the ledger exists.

use std::io;
use std::ops::Range;
use std::time::Instant;

use leakfinder_recording::Limit;

use super::{AddressSpace, Malloc, Resident, THREAD_NAME_LEN};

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
pub fn shared_mappings() -> io::Result<u64> {
    unsupported()
}

/// Always unknown.
pub fn malloc() -> Option<Malloc> {
    None
}

/// Always unknown.
pub fn limit() -> Option<Limit> {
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

pub(crate) fn private_mappings() -> io::Result<Vec<Range<usize>>> {
    unsupported()
}

pub(crate) fn resident_parts(range: Range<usize>) -> impl Iterator<Item = Range<usize>> {
    std::iter::once(range)
}

/// Forks are not noticed here.
pub fn forked() -> bool {
    false
}

/// Without a scan, stacks taken ahead of a search have no use.
pub(crate) fn switched_off() -> bool {
    true
}

pub(crate) fn thread_name() -> [u8; THREAD_NAME_LEN] {
    [0; THREAD_NAME_LEN]
}

pub(crate) fn thread_token() -> Option<usize> {
    None
}

/// Does nothing, since no total of `malloc` is read.
pub fn fill_thread_cache() {}

/// Unknown here.
pub fn main_stack() -> Option<u64> {
    None
}

pub(crate) fn is_in_c_library(_: usize) -> bool {
    false
}
