//! Address space that the finder maps for itself.

use std::ptr::{self, NonNull};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crate::os::bypass::unhooked;

static MAPPED: AtomicUsize = AtomicUsize::new(0);

/// The address space that the finder has mapped for itself.
pub fn own_mappings() -> u64 {
    MAPPED.load(Relaxed) as u64
}

/// Private, writable pages of zeroes.
#[derive(Debug)]
pub(crate) struct Mapping {
    start: NonNull<u8>,
    len: usize,
}

// SAFETY: it owns its pages, which belong to no thread.
unsafe impl Send for Mapping {}

impl Mapping {
    pub(crate) fn new(len: usize) -> Option<Self> {
        let len = len.checked_next_multiple_of(super::counters::page_size())?;
        let (access, flags) =
            (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        // SAFETY: the kernel chooses the address, so nothing is replaced.
        let start = unhooked(|| unsafe { libc::mmap(ptr::null_mut(), len, access, flags, -1, 0) });
        let start = NonNull::new(start.cast()).filter(|_| start != libc::MAP_FAILED)?;
        MAPPED.fetch_add(len, Relaxed);
        Some(Self { start, len })
    }

    pub(crate) fn start(&self) -> *mut u8 {
        self.start.as_ptr()
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: these are the pages that `new` mapped, and their owner is done with them.
        unhooked(|| unsafe { libc::munmap(self.start().cast(), self.len) });
        MAPPED.fetch_sub(self.len, Relaxed);
    }
}
