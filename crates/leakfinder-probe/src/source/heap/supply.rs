//! Where the allocator's blocks come from: the thread's [bins](crate::bins), or the wrapped allocator.

use std::alloc::{GlobalAlloc, Layout, System};

use crate::bins::{self, Class};
use crate::bypass::unhooked;

#[derive(Debug, Default)]
pub(super) struct Supply<A> {
    wrapped: A,
    /// Only the system's blocks go into bins, so any thread's bins can be emptied into it.
    uses_bins: bool,
}

impl Supply<System> {
    pub(super) const fn with_bins() -> Self {
        Self { wrapped: System, uses_bins: true }
    }
}

impl<A> Supply<A> {
    pub(super) const fn new(wrapped: A) -> Self {
        Self { wrapped, uses_bins: false }
    }

    #[inline]
    fn class(&self, layout: Layout) -> Option<Class> {
        self.uses_bins.then(|| Class::of(layout))?
    }

    /// A block that is at hand, without a call that could fail.
    #[inline]
    pub(super) fn at_hand(&self, layout: Layout) -> Option<*mut u8> {
        Some(bins::take(self.class(layout)?)?.as_ptr())
    }
}

// SAFETY: a request that has a class is always made, and given back, with the layout of that class,
// which is no smaller and no less aligned. Any other is passed on as it is.
unsafe impl<A: GlobalAlloc> GlobalAlloc for Supply<A> {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        self.at_hand(layout).unwrap_or_else(|| {
            let layout = self.class(layout).map_or(layout, Class::layout);
            // SAFETY: the layout is not empty.
            unhooked(|| unsafe { self.wrapped.alloc(layout) })
        })
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        if let Some(block) = self.at_hand(layout) {
            // SAFETY: the block is nobody's yet, and large enough.
            unsafe { block.write_bytes(0, layout.size()) };
            return block;
        }
        let layout = self.class(layout).map_or(layout, Class::layout);
        // SAFETY: the layout is not empty.
        unhooked(|| unsafe { self.wrapped.alloc_zeroed(layout) })
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller gives up a block that we gave for `layout`.
        unsafe {
            match self.class(layout) {
                Some(class) if bins::keep(block, class) => {}
                class => self.wrapped.dealloc(block, class.map_or(layout, Class::layout)),
            }
        }
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        // SAFETY: as in `dealloc`. The caller vouches for `new_size`, and a new block is apart from
        // the old one.
        unsafe {
            let new_layout = Layout::from_size_align_unchecked(new_size, layout.align());
            match (self.class(layout), self.class(new_layout)) {
                (None, None) => unhooked(|| self.wrapped.realloc(block, layout, new_size)),
                (old, new) if old == new => block,
                _ => {
                    let moved = self.alloc(new_layout);
                    if !moved.is_null() {
                        moved.copy_from_nonoverlapping(block, layout.size().min(new_size));
                        self.dealloc(block, layout);
                    }
                    moved
                }
            }
        }
    }
}
