//! Counts and lists device blocks. The list holds their tags, as there is no room beside them.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI64};

use leakfinder_recording::Memory;

use crate::account::PerSource;
use crate::own::OwnMemory;
use crate::registry::{Address, DEVICE, LiveBlock};
use crate::source::book;
use crate::{capture, os, peak};

static CALLED: AtomicBool = AtomicBool::new(false);
static POOLED: PerSource<AtomicI64> = PerSource::new(AtomicI64::new(0));

/// Whether any device allocation has come through the hook.
#[inline]
pub fn hook_was_called() -> bool {
    CALLED.load(Relaxed)
}

/// The live bytes that the hook has seen come from a device's pool.
pub fn pooled_bytes(device: u16) -> u64 {
    POOLED.get(Memory::Cuda(device)).map_or(0, |bytes| bytes.load(Relaxed).max(0) as u64)
}

pub(super) fn allocated(device: u16, address: u64, size: usize, pooled: bool) {
    if os::switched_off() {
        return;
    }
    let (memory, slot) = (Memory::Cuda(device), book::slot());
    let _own = OwnMemory::enter();
    let tag = book::count_birth(slot, memory, size);
    let mut block = LiveBlock::new(address as usize, size, memory, tag);
    block.pooled = pooled;
    count_pooled(&block, 1);
    if let Some(slot) = slot.filter(|slot| capture::covers(slot)) {
        capture::take_stack(&mut block, slot);
    }
    // An address is still listed if its free went past the hook.
    DEVICE.remove(block.address).iter().for_each(count_death);
    if peak::wants(memory, size) && peak::born(memory, address as usize, size, tag, block.stack) {
        block.tag = tag.listed();
    }
    // The free of a block that is not listed is not seen.
    if DEVICE.insert(block).is_err() {
        count_death(&block);
    }
    CALLED.store(true, Relaxed);
}

/// Must come before the free: afterwards another thread may be given the address.
pub(super) fn freeing(address: u64) {
    if hook_was_called() {
        let _own = OwnMemory::enter();
        DEVICE.remove(Address::new(address as usize)).iter().for_each(count_death);
    }
}

fn count_death(block: &LiveBlock) {
    if block.tag.is_listed() {
        peak::dying(block.memory, block.address);
    }
    count_pooled(block, -1);
    book::count_death(block.memory, block.tag, block.size);
}

fn count_pooled(block: &LiveBlock, blocks: i64) {
    if let Some(pooled) = POOLED.get_or_make(block.memory).filter(|_| block.pooled) {
        pooled.fetch_add(blocks * block.size as i64, Relaxed);
    }
}
