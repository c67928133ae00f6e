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
    /// The bytes below `start` that are mapped with no access.
    guard: usize,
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
        // SAFETY: these are the new pages, whose contents the advice does not change. It keeps the
        // kernel from merging them with the program's mappings, so that they can be told apart.
        unsafe { libc::madvise(NonNull::<u8>::as_ptr(start).cast(), len, libc::MADV_DONTDUMP) };
        MAPPED.fetch_add(len, Relaxed);
        Some(Self { start, len, guard: 0 })
    }

    /// Like [`new`](Self::new), but any access to the `guard` bytes below the start faults.
    #[allow(dead_code, reason = "only the targets that can switch stacks use it")]
    pub(crate) fn with_guard(len: usize, guard: usize) -> Option<Self> {
        let guard = guard.next_multiple_of(super::counters::page_size());
        let mut mapping = Self::new(len.checked_add(guard)?)?;
        // SAFETY: the guard is the first part of the new mapping, which nothing uses yet.
        unsafe {
            if unhooked(|| libc::mprotect(mapping.start().cast(), guard, libc::PROT_NONE)) != 0 {
                return None;
            }
            mapping.start = mapping.start.add(guard);
        }
        mapping.len -= guard;
        mapping.guard = guard;
        // The finder's share is subtracted from the writable mappings, and the guard is not one.
        MAPPED.fetch_sub(guard, Relaxed);
        Some(mapping)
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
        unhooked(|| unsafe {
            libc::munmap(self.start().sub(self.guard).cast(), self.guard + self.len)
        });
        MAPPED.fetch_sub(self.len, Relaxed);
    }
}
