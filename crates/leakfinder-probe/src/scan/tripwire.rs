//! Finds the allocations between which a pointer is stored into a collection.
//!
//! Storing allocates nothing unless the collection is full, so that line has no stack of its own.
//! The stacks on either side of it are the nearest that can be had.

use std::sync::atomic::Ordering::Relaxed;

use super::index::{WORD, looks_like_a_pointer};
use crate::blocks::{Address, LiveBlock};
use crate::ledger::slot::{self, Slot};
use crate::os;
use crate::os::lock::Lock;
use crate::own::OwnMemory;
use crate::stack::SiteId;

/// The bytes around a collection's newest item that are watched.
const SPAN: usize = 16 * 1024;
/// Each look takes a few microseconds. After this many, only the ends of steps are looked at.
const MAX_LOOKS: u32 = 20_000;
/// More stores in one step would tell nothing new.
const MAX_STORES: usize = 256;

static WIRES: Lock<Vec<Wire>> = Lock::new(Vec::new());

/// A pointer that has appeared in a collection.
#[derive(Clone, Copy, Debug)]
pub struct Store {
    /// Where it points.
    pub target: Address,
    /// The allocations before and after it. `None` stands for the beginning or the end of a step.
    pub between: [Option<SiteId>; 2],
}

/// Its copies lie in the finder's arena, where no sweep takes their words for owners.
struct Wire {
    block: LiveBlock,
    slot: u32,
    start: Address,
    before: Vec<u8>,
    now: Vec<u8>,
    latest_site: Option<SiteId>,
    looks_left: u32,
    stores: Vec<Store>,
}

impl Wire {
    fn look(&mut self, site: Option<SiteId>) {
        let between = [std::mem::replace(&mut self.latest_site, site), site];
        // Once the block is freed, the writes are those of whoever gets its address.
        if !self.block.is_live() || os::copy_from(self.start.get(), &mut self.now).is_err() {
            return;
        }
        if self.now == self.before {
            return;
        }
        let (now, before) = (self.now.as_chunks::<WORD>().0, self.before.as_chunks::<WORD>().0);
        for (word, _) in now.iter().zip(before).filter(|(now, before)| now != before) {
            let pointer = usize::from_ne_bytes(*word);
            // A heap or a sorted list moves its older items about.
            let is_new = || !before.contains(word);
            if looks_like_a_pointer(pointer) && self.stores.len() < MAX_STORES && is_new() {
                self.stores.push(Store { target: Address::new(pointer), between });
            }
        }
        std::mem::swap(&mut self.before, &mut self.now);
    }
}

/// Watches a part of a block, at each allocation of the thread that set it.
pub struct Tripwire {
    block: LiveBlock,
    slot: &'static Slot,
}

impl Tripwire {
    /// Watches the bytes of `block` around `offset`, unless they are watched already.
    pub fn new(block: &LiveBlock, offset: usize) -> Option<Self> {
        let (_own, slot) = (OwnMemory::enter(), slot::home()?);
        let len = block.size.min(SPAN) / WORD * WORD;
        let offset = offset.saturating_sub(SPAN / 2).min(block.size - len) / WORD * WORD;
        let (start, mut before) = (block.address.offset(offset), vec![0; len]);
        os::copy_from(start.get(), &mut before).ok()?;
        let wire = Wire {
            block: *block,
            slot: slot.number(),
            start,
            before,
            now: vec![0; len],
            latest_site: None,
            looks_left: MAX_LOOKS,
            stores: Vec::with_capacity(MAX_STORES),
        };
        let mut wires = WIRES.lock();
        if wires.iter().any(|known| known.block == *block) {
            return None;
        }
        wires.push(wire);
        slot.has_tripwires.store(true, Relaxed);
        Some(Self { block: *block, slot })
    }

    /// Returns the stores of the step that has just ended, in order.
    pub fn step_ended(&self) -> Vec<Store> {
        let (_own, mut wires) = (OwnMemory::enter(), WIRES.lock());
        let Some(wire) = wires.iter_mut().find(|wire| wire.block == self.block) else {
            return Vec::new();
        };
        wire.look(None);
        wire.stores.drain(..).collect()
    }
}

impl Drop for Tripwire {
    fn drop(&mut self) {
        let (_own, mut wires) = (OwnMemory::enter(), WIRES.lock());
        wires.retain(|wire| wire.block != self.block);
        let has_others = wires.iter().any(|wire| wire.slot == self.slot.number());
        self.slot.has_tripwires.store(has_others, Relaxed);
    }
}

/// Looks at the wires of a thread that is allocating at `site`.
#[cold]
#[inline(never)]
pub(crate) fn allocating(slot: &Slot, site: SiteId) {
    let (_own, mut wires) = (OwnMemory::enter(), WIRES.lock());
    for wire in wires.iter_mut().filter(|wire| wire.slot == slot.number() && wire.looks_left > 0) {
        wire.looks_left -= 1;
        wire.look(Some(site));
    }
}

/// # Safety
/// As for [`Lock::recover`].
pub(crate) unsafe fn recover() {
    // SAFETY: passed on to the caller.
    unsafe { WIRES.recover(Vec::new()) };
    for slot in Slot::all() {
        slot.has_tripwires.store(false, Relaxed);
    }
}
