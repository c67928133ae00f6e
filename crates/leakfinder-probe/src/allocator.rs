//! The global allocator: a tag for each block, and arithmetic on the thread's slot.

use std::alloc::{GlobalAlloc, Layout, System};
use std::ptr::NonNull;

use crate::novelty::{self, Event};
use crate::slot::{self, OWN};
use crate::tag::Tag;
use crate::{OwnMemory, accounting, arena, capture, large};

/// Wraps an allocator and counts live bytes by the step and thread in which they were born.
///
/// Each block under 64 KiB grows by 8 bytes. The common path takes no lock and no stack.
///
/// ```
/// # use leakfinder_probe as leakfinder;
/// #[global_allocator]
/// static ALLOC: leakfinder::Allocator = leakfinder::Allocator::system();
/// ```
#[derive(Debug, Default)]
pub struct Allocator<A = System> {
    inner: A,
}

impl Allocator {
    /// Wraps the system's allocator.
    pub const fn system() -> Self {
        Self::new(System)
    }
}

impl<A> Allocator<A> {
    /// Wraps another allocator, such as jemalloc or mimalloc.
    pub const fn new(inner: A) -> Self {
        Self { inner }
    }
}

// SAFETY: every block comes from `inner` or the arena with the caller's alignment and room for a
// tag, and goes back there with that layout. The caller never sees the tag. Nothing here unwinds.
unsafe impl<A: GlobalAlloc> GlobalAlloc for Allocator<A> {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        self.allocate(layout, Contents::Any)
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        self.allocate(layout, Contents::Zeroes)
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        let slot = slot::active_or_shut();
        // SAFETY: the caller passes a live block of ours with its layout, so it has a tag. No slot
        // counts a block of the arena.
        unsafe {
            let size = layout.size();
            if size >= large::SIZE
                || !slot.gate.is_open()
                || !slot.count_own_free(Tag::of(block, size), size)
            {
                return self.dealloc_slowly(block, layout);
            }
            self.inner.dealloc(block, padded(layout));
        }
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        // SAFETY: as in `dealloc` for the old block and in `allocate` for the new one. The caller
        // vouches for `new_size`.
        unsafe {
            let new_layout = Layout::from_size_align_unchecked(new_size, layout.align());
            if arena::contains(block.addr()) {
                return self.move_from_arena(block, layout, new_layout);
            }
            let tag = Tag::of(block, layout.size());
            // Forgotten first: once it has moved, another thread may be given its address.
            if tag.is_traced() {
                capture::forget(block);
            }
            let moved = self.inner.realloc(block, padded(layout), padded(new_layout).size());
            if !moved.is_null() {
                accounting::count_free(tag, layout.size());
                let outlived_its_step = slot::active().is_some_and(|slot| slot.tag() != tag);
                let event = if outlived_its_step { Event::Regrown } else { Event::Fresh };
                accounting::admit(moved, new_layout, layout.size().min(new_size), event);
            }
            moved
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Contents {
    Any,
    Zeroes,
}

// The slow paths do the whole job, so that the quick ones have few registers to save.
impl<A: GlobalAlloc> Allocator<A> {
    #[inline]
    fn allocate(&self, layout: Layout, contents: Contents) -> *mut u8 {
        let slot = slot::active_or_shut();
        if layout.size() >= large::SIZE || !slot.gate.admits(novelty::weight(layout, Event::Fresh))
        {
            return self.allocate_slowly(layout, contents);
        }
        let block = self.ask_inner(layout, contents);
        if !block.is_null() {
            slot.count_allocation(layout.size());
            // SAFETY: the block is new, and has room for a tag.
            unsafe { slot.tag().give_to(block, layout.size()) };
        }
        block
    }

    #[cold]
    #[inline(never)]
    fn allocate_slowly(&self, layout: Layout, contents: Contents) -> *mut u8 {
        let filled = if contents == Contents::Zeroes { layout.size() } else { 0 };
        let in_arena = OwnMemory::is_entered().then(|| padded(layout)).and_then(arena::allocate);
        // SAFETY: either block is new, and has room for a tag.
        unsafe {
            if let Some(block) = in_arena.map(NonNull::as_ptr) {
                block.write_bytes(0, filled);
                Tag::of_slot(OWN).give_to(block, layout.size());
                return block;
            }
            let block = self.ask_inner(layout, contents);
            if !block.is_null() {
                accounting::admit(block, layout, filled, Event::Fresh);
            }
            block
        }
    }

    #[inline]
    fn ask_inner(&self, layout: Layout, contents: Contents) -> *mut u8 {
        let padded = padded(layout);
        // SAFETY: `padded` is not empty.
        unsafe {
            match contents {
                Contents::Any => self.inner.alloc(padded),
                Contents::Zeroes => self.inner.alloc_zeroed(padded),
            }
        }
    }

    /// # Safety
    /// As for [`GlobalAlloc::dealloc`].
    #[cold]
    #[inline(never)]
    unsafe fn dealloc_slowly(&self, block: *mut u8, layout: Layout) {
        // SAFETY: as in `dealloc`.
        unsafe {
            if arena::contains(block.addr()) {
                return arena::free(block, padded(layout));
            }
            accounting::dismiss(block, layout);
            self.inner.dealloc(block, padded(layout));
        }
    }

    /// # Safety
    /// As for [`GlobalAlloc::realloc`].
    #[cold]
    #[inline(never)]
    unsafe fn move_from_arena(
        &self,
        block: *mut u8,
        layout: Layout,
        new_layout: Layout,
    ) -> *mut u8 {
        let moved = self.allocate_slowly(new_layout, Contents::Any);
        if !moved.is_null() {
            // SAFETY: both blocks are live and large enough, and the caller gives up the old one.
            unsafe {
                moved.copy_from_nonoverlapping(block, layout.size().min(new_layout.size()));
                self.dealloc_slowly(block, layout);
            }
        }
        moved
    }
}

#[inline]
fn padded(layout: Layout) -> Layout {
    let size = layout.size() + Tag::room(layout.size());
    // SAFETY: the alignment is a layout's. Only small sizes grow, and those round up to at most half
    // of `isize`'s range: no layout that is not empty has a greater alignment.
    unsafe { Layout::from_size_align_unchecked(size, layout.align()) }
}
