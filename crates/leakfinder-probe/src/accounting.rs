//! Enters and removes the heap blocks that the allocator's quick path leaves over.

use std::alloc::Layout;
use std::hint::black_box;

use crate::novelty::{self, Event};
use crate::slot::{self, OWN, SHARED, Slot};
use crate::tag::Tag;
use crate::{Amount, OwnMemory, capture, own};

/// Larger blocks are fresh pages as a rule, and not worth clearing.
const MAX_CLEARED: usize = 64 * 1024;

/// Counts and tags a new block, whose first `filled` bytes already have their value.
///
/// # Safety
/// `block` is unshared, and has `layout` and room for its tag.
#[inline]
pub(crate) unsafe fn admit(block: *mut u8, layout: Layout, filled: usize, event: Event) {
    let slot = slot::active_or_shut();
    // SAFETY: passed on to the caller.
    unsafe {
        let tag = if slot.gate.is_open() {
            enter(slot, block, layout, event)
        } else {
            enter_past_shut_gate(block, layout, filled, event)
        };
        tag.give_to(block, layout.size());
    }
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
/// As for [`admit`].
#[cold]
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
/// `block` was admitted with `layout`, and is being given up by its owner.
pub(crate) unsafe fn dismiss(block: *mut u8, layout: Layout) {
    // SAFETY: passed on to the caller.
    let tag = unsafe { Tag::of(block, layout.size()) };
    if tag.is_traced() {
        capture::forget(block);
    }
    if let Some(slot) = slot::active().filter(|slot| !slot.gate.is_open() && capture::covers(slot))
    {
        if !tag.is_traced() && tag.slot() != OWN {
            capture::count_release(slot, layout.size());
        }
        // SAFETY: nobody may read the block any more.
        unsafe { clear(block, layout, 0) };
    }
    count_free(tag, layout.size());
}

#[inline]
pub(crate) fn count_free(tag: Tag, size: usize) {
    let tag = tag.untraced();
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
