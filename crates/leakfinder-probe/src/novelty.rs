//! Picks the rare allocations that may be a collection being reserved or regrown.
//!
//! A steady loop repeats its sizes, while a growing collection asks for one that is new to its
//! step. So these stacks cost next to nothing, and are there when a search needs them.
//!
//! A collection's first buffer has a common size, but is asked for at a new depth of the stack.
//! Looking for that costs more, and is done only in iterations that could leak enough to matter
//! before the collection is regrown.

use std::alloc::Layout;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use crate::os;
use crate::table::Table;

/// The smallest block that may be a collection worth knowing.
pub(crate) const NOTABLE_SIZE: usize = 320;
/// Room for four pointers, as a vector has at first.
pub(crate) const SMALLEST_COLLECTION: usize = 32;
/// If a step keeps so many new bytes, a few of its runs are a leak worth a line.
pub(crate) const LARGE_STEP: i64 = 1 << 20;
/// A block of this size from before the loop may be filled slowly, whatever it holds.
pub const RESERVATION: usize = 4 << 20;
/// Spreads keys evenly.
const GOLDEN: u64 = 0x9e37_79b9_7f4a_7c15;
const PLACES: usize = 2048;
/// How often the same size in the same step counts as new.
const SIGHTINGS: u32 = 7;
/// A stack costs this much credit, and each candidate earns 1.
const STACK_PRICE: u32 = 256;
/// Enough for a thousand stacks in a row, as when a model is loaded.
const MAX_DEBT: u32 = 1024 * STACK_PRICE;

/// How a block came to be.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Event {
    Fresh,
    /// It was reallocated after the step of its birth: the mark of a long-lived collection.
    Regrown,
}

/// Tensor data is aligned to 4 bytes or less, and holds no pointers.
#[inline]
pub(crate) fn may_hold_pointers(layout: Layout) -> bool {
    layout.align() >= align_of::<usize>()
}

/// How large a collection a block may be. A regrown one may be a collection at any size.
#[inline]
pub(crate) fn weight(layout: Layout, event: Event) -> usize {
    match event {
        Event::Regrown => usize::MAX,
        Event::Fresh if may_hold_pointers(layout) => layout.size(),
        Event::Fresh => 0,
    }
}

/// The sizes that one thread has asked for lately.
pub(crate) struct Novelty {
    context: AtomicU32,
    debt: AtomicU32,
    /// A hash in the high bits, and how often it was seen in the low three.
    seen: [AtomicU32; 512],
    /// A bit for each step, size and stack pointer at which a small block has been asked for.
    places: Table<AtomicU32, PLACES, 1>,
}

impl Novelty {
    pub(crate) const fn new() -> Self {
        Self {
            context: AtomicU32::new(0),
            debt: AtomicU32::new(0),
            seen: [const { AtomicU32::new(0) }; 512],
            places: Table::new(),
        }
    }

    #[inline]
    pub(crate) fn set_context(&self, step: usize) {
        self.context.store(step as u32, Relaxed);
    }

    pub(crate) fn context(&self) -> usize {
        self.context.load(Relaxed) as usize
    }

    /// Whether the block deserves a stack.
    #[inline]
    pub(crate) fn is_notable(&self, layout: Layout, event: Event, in_loop: bool) -> bool {
        let is_reservation = !in_loop && layout.size() >= RESERVATION;
        let weight = if is_reservation { layout.size() } else { weight(layout, event) };
        if weight < NOTABLE_SIZE {
            return in_loop && weight >= SMALLEST_COLLECTION && self.is_new_place(weight);
        }
        self.debt.store(self.debt.load(Relaxed).saturating_sub(1), Relaxed);
        let context = u64::from(self.context.load(Relaxed)) << 1 | event as u64;
        let hash = (layout.size() as u64 ^ context << 44).wrapping_mul(GOLDEN);
        let (cell, key) = (&self.seen[(hash >> 55) as usize], (hash >> 23) as u32 & !SIGHTINGS);
        cell.load(Relaxed) != key | SIGHTINGS && self.buy_stack(cell, key, event)
    }

    #[inline]
    fn is_new_place(&self, size: usize) -> bool {
        let (depth, context) =
            (std::ptr::from_ref(&size).addr() as u64, self.context.load(Relaxed));
        let key = depth ^ (size as u64) << 40 ^ u64::from(context) << 50;
        let bit = (key.wrapping_mul(GOLDEN) >> 40) as usize % (32 * PLACES);
        let Some(word) = self.places.get_or_make(bit / 32) else { return false };
        let (seen, bit) = (word.load(Relaxed), 1 << (bit % 32));
        word.store(seen | bit, Relaxed);
        seen & bit == 0
    }

    #[cold]
    fn buy_stack(&self, cell: &AtomicU32, key: u32, event: Event) -> bool {
        let (debt, last) = (self.debt.load(Relaxed), cell.load(Relaxed));
        // Regrowth is the surer sign, so it may go deeper into debt.
        let limit = if event == Event::Regrown { 2 * MAX_DEBT } else { MAX_DEBT };
        if debt >= limit || os::switched_off() {
            return false;
        }
        cell.store(if last & !SIGHTINGS == key { last + 1 } else { key + 1 }, Relaxed);
        self.debt.store(debt + STACK_PRICE, Relaxed);
        true
    }
}
