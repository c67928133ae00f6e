//! Counts and records the blocks that hooks see.

#![cfg_attr(not(all(has_hooks, feature = "cuda")), allow(dead_code))]

use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;

use leakfinder_recording::{DEVICE_PAGE, Memory};

use super::{book, dying_tensor};
use crate::blocks::foreign::{self as table, Backing, ForeignRecord};
use crate::blocks::{Address, Record};
use crate::ledger::account::PerSource;
use crate::ledger::thread;
use crate::source::fork;
use crate::{own, stack};

/// Larger blocks of C's are taken for data, and a scan does not read them.
const LARGEST_HOLDER: usize = 128 * 1024;

/// What the live blocks of each device take of it, by backing.
static BACKED: PerSource<[AtomicI64; 5]> = PerSource::new([const { AtomicI64::new(0) }; 5]);

pub(crate) fn backed_bytes(device: u16, backing: Backing) -> u64 {
    BACKED
        .get(Memory::Cuda(device))
        .map_or(0, |bytes| bytes[backing as usize].load(Relaxed).max(0) as u64)
}

/// Counts a new block, and returns whether a scan may read it.
#[inline(never)]
pub(super) fn born(memory: Memory, address: usize, size: usize, backing: Backing) -> bool {
    fork::watch_forks();
    let may_hold_pointers = memory == Memory::Native && size <= LARGEST_HOLDER;
    let record =
        book::count_birth(thread::slot(), memory, size, stack::current_site(), may_hold_pointers);
    let new = ForeignRecord { memory, backing, record };
    count_backed(&new, 1);
    match table::insert(Address::new(address), new) {
        // An address still has a record if its free went past the hook.
        Ok(Some(old)) => count_death(&old),
        Ok(None) => {}
        Err(_) => {
            own::note_lost_record();
            count_death(&new);
        }
    }
    may_hold_pointers
}

/// Must come before the free: afterwards another thread may be given the address.
#[inline(never)]
pub(super) fn dying(address: usize) -> Option<Record> {
    let old = table::remove(Address::new(address))?;
    count_death(&old);
    if !old.memory.is_host() {
        dying_tensor::buffer_freed(old.memory, Address::new(address), &old.record);
    }
    Some(old.record)
}

fn count_death(block: &ForeignRecord) {
    count_backed(block, -1);
    book::count_death(block.memory, &block.record);
}

fn count_backed(block: &ForeignRecord, blocks: i64) {
    if !block.memory.is_host()
        && let Some(backed) = BACKED.get_or_make(block.memory)
    {
        let size = block.record.size;
        // Only blocks of up to half a page share one.
        let has_own_pages = block.backing == Backing::Plain && size > DEVICE_PAGE / 2;
        let taken = if has_own_pages { size.next_multiple_of(DEVICE_PAGE) } else { size };
        backed[block.backing as usize].fetch_add(blocks * taken as i64, Relaxed);
    }
}
