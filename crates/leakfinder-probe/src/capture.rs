//! Decides which blocks get a stack: all of them during a capture, and a notable few otherwise.

use std::alloc::Layout;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicUsize};

use leakfinder_recording::Memory;

use crate::registry::{self, Address, HOST};
use crate::slot::Slot;
use crate::tag::Tag;
use crate::{Ledger, LiveBlock, OwnMemory, os, stack};

/// The smallest block that may be a collection worth knowing.
const NOTABLE_SIZE: usize = 320;
/// How often the same size in the same step counts as new.
const SIGHTINGS: u32 = 7;
/// A stack costs this much credit, and each candidate earns 1.
const STACK_PRICE: u32 = 256;
/// Enough for a thousand stacks in a row, as when a model is loaded.
const MAX_DEBT: u32 = 1024 * STACK_PRICE;

static RUNNING: AtomicUsize = AtomicUsize::new(0);
static RUNNING_ON_ALL_THREADS: AtomicUsize = AtomicUsize::new(0);

/// How a block came to be.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Event {
    Fresh,
    /// It was reallocated after the step of its birth: the mark of a long-lived collection.
    Regrown,
}

/// While it lives, every new block is listed with its stack.
pub struct Capture {
    thread: Option<&'static Slot>,
    first_serial: u64,
}

impl Capture {
    /// Captures what any thread allocates.
    pub fn on_all_threads() -> Self {
        Self::start(None)
    }

    /// Captures what the thread of `ledger` allocates.
    pub fn on_thread_of(ledger: &Ledger) -> Self {
        Self::start(Some(ledger.slot()))
    }

    fn start(thread: Option<&'static Slot>) -> Self {
        let capture = Self { thread, first_serial: Self::serial() };
        capture.counter().fetch_add(1, Relaxed);
        RUNNING.fetch_add(1, Relaxed);
        capture
    }

    /// The serial that the next listed block will get.
    pub fn serial() -> u64 {
        registry::next_serial()
    }

    /// Whether so many blocks are listed that new ones are left out.
    pub fn is_full() -> bool {
        HOST.is_full()
    }

    /// Ends the capture and unlists its blocks, but for `witnesses` and likely collections.
    pub fn finish(self, witnesses: &[LiveBlock]) {
        let (first_serial, thread) = (self.first_serial, self.thread);
        drop(self);
        // Another capture may be counting on the same blocks.
        if RUNNING_ON_ALL_THREADS.load(Relaxed) > 0 || (thread.is_none() && any_running()) {
            return;
        }
        HOST.retain(|block| {
            block.serial < first_serial
                || thread.is_some_and(|slot| slot.tag().slot() != block.tag.slot())
                || (block.may_hold_pointers && block.size >= NOTABLE_SIZE)
                || witnesses.iter().any(|witness| witness.serial == block.serial)
        });
    }

    fn counter(&self) -> &'static AtomicUsize {
        self.thread.map_or(&RUNNING_ON_ALL_THREADS, |slot| &slot.captures)
    }
}

impl Drop for Capture {
    fn drop(&mut self) {
        self.counter().fetch_sub(1, Relaxed);
        RUNNING.fetch_sub(1, Relaxed);
    }
}

#[inline]
pub(crate) fn any_running() -> bool {
    RUNNING.load(Relaxed) != 0
}

pub(crate) fn covers(slot: &Slot) -> bool {
    slot.captures.load(Relaxed) != 0 || RUNNING_ON_ALL_THREADS.load(Relaxed) != 0
}

/// Tensor data is aligned to 4 bytes or less, and holds no pointers.
#[inline]
pub(crate) fn may_hold_pointers(layout: Layout) -> bool {
    layout.align() >= align_of::<usize>()
}

#[inline]
fn may_be_a_collection(layout: Layout, event: Event) -> bool {
    (layout.size() >= NOTABLE_SIZE && may_hold_pointers(layout)) || event == Event::Regrown
}

#[inline]
pub(crate) fn deserves_a_look(layout: Layout, event: Event) -> bool {
    may_be_a_collection(layout, event) || any_running()
}

/// Lists a block with the current stack, and returns the tag that it should carry.
pub(crate) fn trace(block: *mut u8, layout: Layout, tag: Tag) -> Tag {
    if os::forked() || HOST.is_full() {
        return tag;
    }
    let _own = OwnMemory::enter();
    let mut listed = LiveBlock::new(block.addr(), layout.size(), Memory::Heap, tag);
    listed.may_hold_pointers = may_hold_pointers(layout);
    listed.stack = stack::current();
    HOST.insert(listed).map_or(tag, |_| tag.traced())
}

pub(crate) fn forget(block: *mut u8) {
    if !os::forked() {
        let _own = OwnMemory::enter();
        HOST.remove(Address::new(block.addr()));
    }
}

pub(crate) fn count_release(slot: &Slot, size: usize) {
    slot.released.fetch_add(size as u64, Relaxed);
}

/// Picks the rare allocations that may be a collection being reserved or regrown.
///
/// A steady loop repeats its sizes, while a growing collection asks for one that is new to its
/// step. So these stacks cost next to nothing, and are there when a search needs them.
pub(crate) struct Novelty {
    context: AtomicU32,
    debt: AtomicU32,
    /// A hash in the high bits, and how often it was seen in the low three.
    seen: [AtomicU32; 512],
}

impl Novelty {
    pub(crate) const fn new() -> Self {
        Self {
            context: AtomicU32::new(0),
            debt: AtomicU32::new(0),
            seen: [const { AtomicU32::new(0) }; 512],
        }
    }

    pub(crate) fn set_context(&self, step: usize) {
        self.context.store(step as u32, Relaxed);
    }

    pub(crate) fn is_notable(&self, layout: Layout, event: Event) -> bool {
        if !may_be_a_collection(layout, event) {
            return false;
        }
        let debt = self.debt.load(Relaxed).saturating_sub(1);
        self.debt.store(debt, Relaxed);

        let context = u64::from(self.context.load(Relaxed)) << 1 | event as u64;
        let hash = (layout.size() as u64 ^ context << 44).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let cell = &self.seen[(hash >> 55) as usize];
        let (key, last) = ((hash >> 23) as u32 & !SIGHTINGS, cell.load(Relaxed));
        let sightings = if last & !SIGHTINGS == key { last & SIGHTINGS } else { 0 };
        // Regrowth is the surer sign, so it may go deeper into debt.
        let limit = if event == Event::Regrown { 2 * MAX_DEBT } else { MAX_DEBT };
        if sightings == SIGHTINGS || debt >= limit || os::switched_off() {
            return false;
        }
        cell.store(key | (sightings + 1), Relaxed);
        self.debt.store(debt + STACK_PRICE, Relaxed);
        true
    }
}
