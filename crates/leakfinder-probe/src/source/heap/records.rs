//! Gives a block of the heap its record, and takes it away.

use std::alloc::Layout;

use leakfinder_recording::Memory;

use crate::blocks::tag::Tag;
use crate::blocks::{Address, Record, large, small};
use crate::ledger::slot::{self, Slot};
use crate::ledger::thread;
use crate::os;
use crate::own::{self, OwnMemory};
use crate::scan::WIPED;
use crate::source::{book, foreign};
use crate::stack::{self, SiteId};

#[inline(always)]
fn padded_size(size: usize) -> usize {
    if size < large::SIZE { size + small::TRAILER_SIZE } else { size }
}

#[inline(always)]
pub(super) fn padded(layout: Layout) -> Layout {
    // SAFETY: only sizes under 64 KiB are padded. A layout that is not empty has an alignment of at
    // most half of `isize`'s range, so the padded size still fits in `isize` when rounded up to that.
    unsafe { Layout::from_size_align_unchecked(padded_size(layout.size()), layout.align()) }
}

#[inline(always)]
fn may_hold_pointers(layout: Layout) -> bool {
    layout.align() >= align_of::<usize>()
}

/// # Safety
/// `block` has `layout`, and nobody relies on its bytes from `start` on.
#[inline(always)]
pub(super) unsafe fn wipe(block: *mut u8, layout: Layout, start: usize) {
    if may_hold_pointers(layout) {
        // SAFETY: the range lies within the block.
        unsafe { block.add(start).write_bytes(0, (layout.size() - start).min(WIPED)) };
    }
}

/// Counts and records a new block of the program's.
///
/// # Safety
/// `block` is unshared, and has `layout` and room for its trailer.
#[inline(always)]
pub(super) unsafe fn admit(block: *mut u8, layout: Layout, slot: Option<&Slot>, site: SiteId) {
    let record =
        book::count_birth(slot, Memory::Heap, layout.size(), site, may_hold_pointers(layout));
    // SAFETY: passed on to the caller.
    unsafe { store_record(block, record) };
}

/// The same for a block that may be the finder's own. Its first `filled` bytes have their values.
///
/// # Safety
/// As for [`admit`].
#[inline(never)]
pub(super) unsafe fn admit_on_any_thread(block: *mut u8, layout: Layout, filled: usize) {
    let size = layout.size();
    // SAFETY: passed on to the caller.
    unsafe {
        if OwnMemory::is_entered() {
            own::count_in_allocator(1, padded_size(size));
            return store_record(block, Record::of_own_block(size));
        }
        // With `LEAKFINDER=off` no thread gets a slot, so all allocations come this way.
        if os::switched_off() {
            return mark_unrecorded(block, size, small::NO_RECORD);
        }
        let slot = thread::slot();
        wipe(block, layout, filled);
        admit(block, layout, slot, stack::current_site());
        if slot.is_none() {
            thread::hand_in_state();
        }
    }
}

/// # Safety
/// `block` is unshared, and has `size` bytes and room for its trailer.
pub(super) unsafe fn mark_unrecorded(block: *mut u8, size: usize, trailer: u32) {
    if size < large::SIZE {
        // SAFETY: passed on to the caller.
        unsafe { small::set_trailer(block, size, trailer) };
    }
}

/// # Safety
/// As for [`mark_unrecorded`].
#[inline(always)]
pub(super) unsafe fn store_record(block: *mut u8, record: Record) {
    // SAFETY: passed on to the caller.
    let is_stored = unsafe {
        match record.size {
            large::SIZE.. => large::insert(Address::new(block.addr()), record),
            size if record.tag == Tag::OWN => {
                return mark_unrecorded(block, size, small::OWN_BLOCK);
            }
            _ => small::insert(block, record),
        }
    };
    if !is_stored {
        give_up_counting(record);
    }
}

/// Without a record a block's free would go unseen, and it would look like a leak.
#[cold]
fn give_up_counting(record: Record) {
    own::note_lost_record();
    count_death_on_any_thread(&record);
}

/// Takes the record of a block that is being freed or moved.
///
/// # Safety
/// `block` is live and has `size` bytes. Four more can be read, unless it is large.
#[inline]
pub(super) unsafe fn take_record(block: *mut u8, size: usize) -> Option<Record> {
    // SAFETY: passed on to the caller.
    let record = unsafe {
        match size {
            large::SIZE.. => large::remove(Address::new(block.addr())),
            _ if small::trailer(block, size) == small::OWN_BLOCK => {
                Some(Record::of_own_block(size))
            }
            _ => small::remove(block, size),
        }
    };
    // Rust's default allocator lets a program free what C has allocated, so programs do.
    if record.is_none() && !os::switched_off() && !OwnMemory::is_entered() {
        foreign::dying(block.addr());
    }
    record
}

pub(super) fn count_death_on_any_thread(record: &Record) {
    if record.tag == Tag::OWN {
        return own::count_in_allocator(-1, padded_size(record.size));
    }
    book::count_death(Memory::Heap, record);
    if slot::home().is_none() {
        thread::after_homeless_free();
    }
}
