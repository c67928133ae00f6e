//! Enters a block of any source in the ledger and the peak, and takes it out again.

use std::sync::atomic::Ordering::Relaxed;

use leakfinder_recording::Memory;

use crate::blocks::Record;
use crate::ledger::slot::{self, Slot};
use crate::ledger::{peak, thread};
use crate::scan::tripwire;
use crate::stack::SiteId;

/// Counts a new block, and returns the record that is to be stored for it.
#[inline(always)]
pub(super) fn count_birth(
    slot: Option<&Slot>,
    memory: Memory,
    size: usize,
    site: SiteId,
    may_hold_pointers: bool,
) -> Record {
    let tag = match slot.and_then(|slot| Some((slot, slot.running.get_or_make(memory)?))) {
        Some((slot, running)) => {
            running.count_allocation(size);
            if slot.has_tripwires.load(Relaxed) {
                tripwire::allocating(slot, site);
            }
            slot.tag()
        }
        None => thread::count_homeless(memory, size),
    };
    let record = Record { size, tag, site, epoch: peak::epoch(memory), may_hold_pointers };
    peak::born(memory, &record);
    record
}

#[inline(always)]
pub(super) fn count_death(memory: Memory, record: &Record) {
    peak::dying(memory, record);
    let Record { tag, size, .. } = *record;
    // Most blocks are temporaries, which no account ever hears of.
    match slot::home().filter(|slot| slot.tag() == tag).and_then(|slot| slot.running.get(memory)) {
        Some(running) => running.count_free(size),
        None => slot::count_older_free(memory, tag, size),
    }
}
