//! The global allocator: a tag after each block, and arithmetic on the thread's slot.

use std::alloc::{GlobalAlloc, Layout, System};
use std::hint::black_box;
use std::ptr;

use crate::novelty::{self, Event};
use crate::slot::{self, OWN, SHARED, Slot};
use crate::tag::Tag;
use crate::{Amount, OwnMemory, capture, own};

/// Larger blocks are fresh pages as a rule, and not worth clearing.
const MAX_CLEARED: usize = 64 * 1024;

/// Wraps an allocator and counts live bytes by the step and thread in which they were born.
///
/// Each block grows by 8 bytes. The common path takes no lock and no stack.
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

// SAFETY: every block comes from `inner` with the caller's alignment and 8 more bytes, and goes
// back with that same layout. The caller never sees those 8 bytes. Nothing here unwinds.
unsafe impl<A: GlobalAlloc> GlobalAlloc for Allocator<A> {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let Some(padded) = padded(layout.size(), layout) else { return ptr::null_mut() };
        // SAFETY: `padded` is not empty, and the block that it gives has room for a tag.
        unsafe { admit(self.inner.alloc(padded), layout, 0, Event::Fresh) }
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        let Some(padded) = padded(layout.size(), layout) else { return ptr::null_mut() };
        // SAFETY: as in `alloc`.
        unsafe { admit(self.inner.alloc_zeroed(padded), layout, layout.size(), Event::Fresh) }
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller passes a live block of ours with its layout, so a tag follows it, and
        // its padded layout was valid when it was allocated.
        unsafe {
            let tag = tag_of(block, layout.size()).read_unaligned();
            let slot = slot::active_or_shut();
            if !slot.gate.is_open() || !slot.count_own_free(tag, layout.size()) {
                return self.dealloc_slowly(block, layout);
            }
            self.inner.dealloc(block, padded_again(layout));
        }
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        let Some(new_padded) = padded(new_size, layout) else { return ptr::null_mut() };
        // SAFETY: as in `dealloc` for the old block and in `alloc` for the new one. The caller
        // vouches for `new_size`.
        unsafe {
            let tag = tag_of(block, layout.size()).read_unaligned();
            // Forgotten first: once it has moved, another thread may be given its address.
            if tag.is_traced() {
                capture::forget(block);
            }
            let moved = self.inner.realloc(block, padded_again(layout), new_padded.size());
            if moved.is_null() {
                return moved;
            }
            count_free(tag.untraced(), layout.size());
            let outlived_its_step = slot::active().is_some_and(|slot| slot.tag() != tag);
            let event = if outlived_its_step { Event::Regrown } else { Event::Fresh };
            let new_layout = Layout::from_size_align_unchecked(new_size, layout.align());
            admit(moved, new_layout, layout.size().min(new_size), event)
        }
    }
}

impl<A: GlobalAlloc> Allocator<A> {
    /// It frees the block too, so that the quick path has no registers to save.
    ///
    /// # Safety
    /// As for [`GlobalAlloc::dealloc`].
    #[cold]
    #[inline(never)]
    unsafe fn dealloc_slowly(&self, block: *mut u8, layout: Layout) {
        // SAFETY: as in `dealloc`.
        unsafe {
            dismiss(block, layout);
            self.inner.dealloc(block, padded_again(layout));
        }
    }
}

#[inline]
fn padded(size: usize, layout: Layout) -> Option<Layout> {
    // A valid size is at most `isize::MAX` when it is rounded up, so the sums cannot wrap.
    let (size, align) = (size + size_of::<Tag>(), layout.align());
    // SAFETY: the alignment is a layout's, and rounding the size up to it stays within `isize`.
    (size + (align - 1) <= isize::MAX as usize)
        .then(|| unsafe { Layout::from_size_align_unchecked(size, align) })
}

/// # Safety
/// [`padded`] must have accepted `layout` before.
#[inline]
unsafe fn padded_again(layout: Layout) -> Layout {
    // SAFETY: passed on to the caller.
    unsafe { Layout::from_size_align_unchecked(layout.size() + size_of::<Tag>(), layout.align()) }
}

/// The tag follows the block, so the inner allocator's alignment is kept at no cost.
#[inline]
fn tag_of(block: *mut u8, size: usize) -> *mut Tag {
    block.wrapping_add(size).cast()
}

/// Counts and tags a new block, whose first `filled` bytes already have their value.
///
/// # Safety
/// `block` is null, or unshared and 8 bytes larger than `layout`.
#[inline]
unsafe fn admit(block: *mut u8, layout: Layout, filled: usize, event: Event) -> *mut u8 {
    let slot = slot::active_or_shut();
    if block.is_null() || !slot.gate.admits(novelty::weight(layout, event)) {
        // SAFETY: passed on to the caller.
        return unsafe { admit_after_a_look(block, layout, filled, event) };
    }
    slot.count_allocation(layout.size());
    // SAFETY: the caller vouches for the room.
    unsafe { tag_of(block, layout.size()).write_unaligned(slot.tag()) };
    block
}

/// # Safety
/// As for [`admit`].
#[cold]
#[inline(never)]
unsafe fn admit_after_a_look(block: *mut u8, layout: Layout, filled: usize, event: Event) -> *mut u8 {
    if block.is_null() {
        return block;
    }
    let slot = slot::active_or_shut();
    let tag = if slot.gate.is_open() {
        enter(slot, block, layout, event)
    } else {
        // SAFETY: passed on to the caller.
        unsafe { enter_past_shut_gate(block, layout, filled, event) }
    };
    // SAFETY: the caller vouches for the room.
    unsafe { tag_of(block, layout.size()).write_unaligned(tag) };
    block
}

/// Counts a block in this thread's slot, and returns its tag.
#[inline]
fn enter(slot: &Slot, block: *mut u8, layout: Layout, event: Event) -> Tag {
    slot.count_allocation(layout.size());
    if slot.novelty.is_notable(layout, event) {
        capture::trace(block, layout, slot.tag())
    } else {
        slot.tag()
    }
}

/// # Safety
/// As for [`admit`], and `block` is not null.
#[inline(never)]
unsafe fn enter_past_shut_gate(block: *mut u8, layout: Layout, filled: usize, event: Event) -> Tag {
    let index = if OwnMemory::is_entered() { OWN } else { slot::home() };
    let slot = Slot::at(index);
    if index == OWN || index == SHARED {
        let size = if index == OWN { own::footprint(layout.size()) } else { layout.size() };
        slot.remote.0.add_from_any_thread(Amount::block(size));
        return Tag::of_slot(index);
    }
    if capture::open_gate(slot) {
        return enter(slot, block, layout, event);
    }
    slot.count_allocation(layout.size());
    // SAFETY: these bytes are the new block's, and the caller has not been given them yet.
    unsafe { clear(block, layout, filled) };
    capture::trace(block, layout, slot.tag())
}

/// Takes a block off the list and out of its account.
///
/// # Safety
/// `block` is a live one of ours, has `layout`, and is being given up by its owner.
unsafe fn dismiss(block: *mut u8, layout: Layout) {
    // SAFETY: a tag follows each of our blocks.
    let tag = unsafe { tag_of(block, layout.size()).read_unaligned() };
    if tag.is_traced() {
        capture::forget(block);
    }
    if let Some(slot) = slot::active().filter(|slot| capture::covers(slot)) {
        if !tag.is_traced() && tag.slot() != OWN {
            capture::count_release(slot, layout.size());
        }
        // SAFETY: nobody may read the block any more.
        unsafe { clear(block, layout, 0) };
    }
    count_free(tag.untraced(), layout.size());
}

#[inline]
fn count_free(tag: Tag, size: usize) {
    if !slot::active().is_some_and(|slot| slot.count_own_free(tag, size)) {
        let size = if tag.slot() == OWN { own::footprint(size) } else { size };
        Slot::at(tag.slot()).count_free(tag, size);
    }
}

/// Zeroes a block from `start` on, since a scan would take stale pointers in it for real ones.
///
/// # Safety
/// `block` has `layout`, and nobody relies on its bytes from `start` on.
unsafe fn clear(block: *mut u8, layout: Layout, start: usize) {
    if novelty::may_hold_pointers(layout) {
        let len = (layout.size() - start).min(MAX_CLEARED);
        // SAFETY: the range lies within the block.
        unsafe { block.add(start).write_bytes(0, len) };
        // Or the compiler drops a write that only a free follows.
        black_box(block);
    }
}
