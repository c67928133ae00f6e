//! Lists blocks with their stacks: all of them during a capture, and a notable few otherwise.

use std::alloc::Layout;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use leakfinder_recording::Memory;

use crate::novelty::{NOTABLE_SIZE, may_hold_pointers};
use crate::registry::{self, Address, HOST};
use crate::slot::Slot;
use crate::tag::Tag;
use crate::{Ledger, LiveBlock, OwnMemory, os, stack};

static RUNNING: AtomicUsize = AtomicUsize::new(0);
static RUNNING_ON_ALL_THREADS: AtomicUsize = AtomicUsize::new(0);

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
        capture.counter().fetch_add(1, SeqCst);
        RUNNING.fetch_add(1, Relaxed);
        match thread {
            Some(slot) => slot.gate.shut(),
            None => Slot::used().for_each(|(_, slot)| slot.gate.shut()),
        }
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
    slot.captures.load(SeqCst) != 0 || RUNNING_ON_ALL_THREADS.load(SeqCst) != 0
}

/// Lets the owner of `slot` take the quick path again, and returns `false` if a capture forbids it.
pub(crate) fn open_gate(slot: &Slot) -> bool {
    if covers(slot) {
        return false;
    }
    slot.gate.open();
    // A capture that began meanwhile may have shut it just before.
    let is_open = !covers(slot);
    if !is_open {
        slot.gate.shut();
    }
    is_open
}

/// Keeps a thread off the allocator's quick path, so that path need not ask about captures.
///
/// It holds the weight from which a block has to be looked at: none at all while it is shut.
pub(crate) struct Gate(AtomicUsize);

impl Gate {
    pub(crate) const fn shut_at_first() -> Self {
        Self(AtomicUsize::new(0))
    }

    #[inline]
    pub(crate) fn admits(&self, weight: usize) -> bool {
        weight < self.0.load(Relaxed)
    }

    #[inline]
    pub(crate) fn is_open(&self) -> bool {
        self.admits(0)
    }

    fn open(&self) {
        self.0.store(NOTABLE_SIZE, SeqCst);
    }

    fn shut(&self) {
        self.0.store(0, SeqCst);
    }
}

/// Lists a block with the current stack, and returns the tag that it should carry.
#[inline(never)]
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
