//! The allocator of a build with the feature `off`.

use std::alloc::{GlobalAlloc, Layout, System};

/// Is the allocator that it wraps: each of its functions is inlined away.
#[derive(Debug, Default)]
pub struct Forwarder<A = System>(A);

impl Forwarder {
    /// Wraps the system's allocator.
    #[inline(always)]
    pub const fn system() -> Self {
        Self(System)
    }
}

impl<A> Forwarder<A> {
    /// Wraps another allocator.
    #[inline(always)]
    pub const fn new(inner: A) -> Self {
        Self(inner)
    }
}

// SAFETY: every call is passed on unchanged.
unsafe impl<A: GlobalAlloc> GlobalAlloc for Forwarder<A> {
    #[inline(always)]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: passed on to the caller.
        unsafe { self.0.alloc(layout) }
    }

    #[inline(always)]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: passed on to the caller.
        unsafe { self.0.alloc_zeroed(layout) }
    }

    #[inline(always)]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: passed on to the caller.
        unsafe { self.0.dealloc(block, layout) }
    }

    #[inline(always)]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        // SAFETY: passed on to the caller.
        unsafe { self.0.realloc(block, layout, new_size) }
    }
}
