//! Enters and removes a block of any source.

use leakfinder_recording::Memory;

use crate::novelty::LARGE_STEP;
use crate::slot::{self, Slot};
use crate::tag::Tag;
use crate::{fork, own, thread};

/// This thread's slot, once it is safe to take the probe's locks.
#[inline]
pub(super) fn slot() -> Option<&'static Slot> {
    fork::watch();
    thread::slot()
}

/// Counts a new block, and returns its tag.
#[inline]
pub(super) fn count_birth(slot: Option<&Slot>, memory: Memory, size: usize) -> Tag {
    match slot.and_then(|slot| Some((slot, slot.running.get_or_make(memory)?))) {
        Some((slot, running)) => {
            running.count_allocation(size);
            if running.survivors.get().bytes >= LARGE_STEP && slot.tag().is_in_loop() {
                slot.gate.narrow(true);
            }
            slot.tag()
        }
        None => thread::count_homeless(memory, size),
    }
}

#[inline]
pub(super) fn count_death(memory: Memory, tag: Tag, size: usize) {
    let tag = tag.unlisted();
    if tag == Tag::OWN {
        own::count_in_allocator(-1, size);
    } else if !slot::home().is_some_and(|slot| slot.count_own_free(memory, tag, size)) {
        slot::count_free_elsewhere(memory, tag, size);
    }
}
