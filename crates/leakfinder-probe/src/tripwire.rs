//! Finds the allocations between which a stretch of memory is written to.
//!
//! A collection that was reserved ahead allocates nothing when it is stored into, so that line has
//! no stack of its own. The stacks on either side of it are the nearest that can be had.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use crate::lock::Lock;
use crate::os;
use crate::own::OwnMemory;
use crate::registry::{Address, LiveBlock};
use crate::slot::{self, Slot};
use crate::stack::StackId;

/// So many bytes around a collection's newest item are watched.
const SPAN: usize = 2048;
/// Each look takes a microsecond or two.
const MAX_LOOKS: u32 = 100_000;
/// Smaller words are counts and flags, which a channel's receiver sets beside the items.
const LOWEST_ADDRESS: usize = 1 << 16;

static WIRES: Lock<Vec<Wire>> = Lock::new(Vec::new());

/// The allocations before and after a write. `None` stands for the beginning or the end of a step.
pub type Bracket = [Option<StackId>; 2];

struct Wire {
    serial: u64,
    slot: u32,
    start: Address,
    len: usize,
    fingerprint: Option<u64>,
    latest: Option<StackId>,
    looks_left: u32,
    tripped: Option<Bracket>,
}

impl Wire {
    fn look(&mut self, now: Option<StackId>) {
        let Some(looks_left) = self.looks_left.checked_sub(1) else { return };
        let fingerprint = fingerprint(self.start.get()..self.start.get() + self.len);
        if std::mem::replace(&mut self.fingerprint, fingerprint) != fingerprint {
            self.tripped = Some([self.latest, now]);
        }
        (self.latest, self.looks_left) = (now, looks_left);
    }
}

fn fingerprint(range: Range<usize>) -> Option<u64> {
    let mut bytes = [0; SPAN];
    let len = os::copy_from(range.start, &mut bytes[..range.len()]).ok()?;
    let words = bytes[..len].as_chunks().0.iter().map(|word| usize::from_ne_bytes(*word));
    let fingerprint = words.fold(0, mix);
    // A later scan would take the copied pointers for owners.
    std::hint::black_box(&mut bytes).fill(0);
    std::hint::black_box(&bytes);
    Some(fingerprint)
}

/// Adds a word to a hash of the pointers in some memory.
pub(crate) fn mix(hash: u64, word: usize) -> u64 {
    let pointer = if word < LOWEST_ADDRESS { 0 } else { word as u64 };
    (hash.rotate_left(5) ^ pointer).wrapping_mul(0x517c_c1b7_2722_0a95)
}

/// Watches a part of a block, at each allocation that a capture sees on the thread that made it.
pub struct Tripwire {
    serial: u64,
    slot: &'static Slot,
}

impl Tripwire {
    /// Watches the bytes of `block` around `offset`, unless they are watched already.
    pub fn new(block: &LiveBlock, offset: usize) -> Option<Self> {
        let (_own, slot) = (OwnMemory::enter(), slot::home()?);
        let offset = offset.saturating_sub(SPAN / 2);
        let mut wire = Wire {
            serial: block.serial,
            slot: slot.number(),
            start: block.address.offset(offset),
            len: (block.size - offset).min(SPAN),
            fingerprint: None,
            latest: None,
            looks_left: MAX_LOOKS,
            tripped: None,
        };
        wire.look(None);
        let mut wires = WIRES.lock();
        wires.iter().all(|known| known.serial != block.serial).then(|| {
            wires.push(Wire { tripped: None, ..wire });
            slot.tripwires.fetch_add(1, Relaxed);
            Self { serial: block.serial, slot }
        })
    }

    /// Returns where the last write of the step that has just ended lies, if it made one.
    pub fn step_ended(&self) -> Option<Bracket> {
        let mut wires = WIRES.lock();
        let wire = wires.iter_mut().find(|wire| wire.serial == self.serial)?;
        wire.look(None);
        wire.tripped.take()
    }
}

impl Drop for Tripwire {
    fn drop(&mut self) {
        self.slot.tripwires.fetch_sub(1, Relaxed);
        WIRES.lock().retain(|wire| wire.serial != self.serial);
    }
}

/// Looks at the wires of a thread that is allocating.
#[inline]
pub(crate) fn allocating(slot: &Slot, stack: Option<StackId>) {
    if slot.tripwires.load(Relaxed) > 0 && stack.is_some() {
        let mut wires = WIRES.lock();
        wires
            .iter_mut()
            .filter(|wire| wire.slot == slot.number())
            .for_each(|wire| wire.look(stack));
    }
}

/// # Safety
/// As for [`Lock::recover`].
pub(crate) unsafe fn recover() {
    // SAFETY: passed on to the caller.
    unsafe { WIRES.recover(Vec::new()) };
}
