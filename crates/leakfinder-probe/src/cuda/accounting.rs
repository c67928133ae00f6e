//! Enters device allocations in the ledger.

use std::sync::atomic::Ordering::Relaxed;

use leakfinder_recording::Memory;

use super::{CALLED, FAILURES, Failure, LAST_FAILURE};
use crate::book::DeviceBook;
use crate::registry::DEVICE;
use crate::slot::{self, SHARED, Slot};
use crate::tag::Tag;
use crate::{Address, Amount, LiveBlock, OwnMemory, capture, lock, os, stack};

pub(super) fn allocated(device: u16, address: u64, size: usize, pooled: bool) {
    if os::switched_off() || os::forked() {
        return;
    }
    let _own = OwnMemory::enter();
    let index = slot::home();
    let slot = Slot::at(index);
    let tag = if index == SHARED { Tag::of_slot(SHARED) } else { slot.tag() };
    let mut block = LiveBlock::new(address as usize, size, Memory::Cuda(device), tag);
    block.pooled = pooled;
    block.stack = capture::covers(slot).then(stack::current).flatten();
    let Ok(stale) = DEVICE.insert(block) else { return };
    // The address was still listed if its free went past the hook.
    if let Some(stale) = stale {
        count(&stale, -Amount::block(stale.size));
    }
    CALLED.store(true, Relaxed);
    count(&block, Amount::block(size));
}

/// Must come before the free: afterwards another thread may be given the address.
pub(super) fn freeing(address: u64) {
    if os::forked() {
        return;
    }
    let _own = OwnMemory::enter();
    let Some(block) = DEVICE.remove(Address::new(address as usize)) else { return };
    count(&block, -Amount::block(block.size));
    if let Some(slot) =
        slot::exclusive_home().filter(|s| block.stack.is_none() && capture::covers(s))
    {
        capture::count_release(slot, block.size);
    }
}

fn count(block: &LiveBlock, amount: Amount) {
    let Memory::Cuda(device) = block.memory else { return };
    let slot = Slot::at(block.tag.slot());
    let mut books = lock(&slot.devices);
    let book =
        books.entry(device).or_insert_with(|| DeviceBook { device, ..DeviceBook::default() });
    *book.account(slot.account(block.tag)) += amount;
    book.live += amount;
    book.pooled += if block.pooled { amount.bytes } else { 0 };
    book.fresh += amount.bytes.max(0) as u64;
    book.peak = book.peak.max(book.live.bytes);
}

pub(super) fn failed(device: u16, requested: usize) {
    if os::switched_off() || os::forked() {
        return;
    }
    let _own = OwnMemory::enter();
    let mut live = Vec::new();
    DEVICE.for_each(|block| live.extend((block.memory == Memory::Cuda(device)).then_some(*block)));
    let failure = Failure { device, requested: requested as u64, stack: stack::current(), live };
    *lock(&LAST_FAILURE) = Some(failure);
    FAILURES.fetch_add(1, Relaxed);
}
