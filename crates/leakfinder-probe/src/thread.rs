//! Gives each thread a slot, and takes it back when the thread ends.

use std::cell::Cell;
use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, Release};

use leakfinder_recording::Memory;

use crate::amount::Amount;
use crate::lock::once;
use crate::own::OwnMemory;
use crate::slot::{self, BASE, Slot};
use crate::tag::Tag;
use crate::{bins, os};

/// The time of birth of what is allocated now on threads that run no loop.
pub(crate) static CLOCK: AtomicU64 = AtomicU64::new(0);
/// Shared by threads that are ending, or that found no slot.
static SHARED: OnceLock<Option<&'static Slot>> = OnceLock::new();

thread_local! {
    static HAS_ASKED: Cell<bool> = const { Cell::new(false) };
    static LEASE: Lease = const { Lease };
}

/// This thread's slot, which is claimed at the first call. An ending thread has none.
#[inline]
pub(crate) fn slot() -> Option<&'static Slot> {
    slot::home().or_else(claim)
}

#[cold]
fn claim() -> Option<&'static Slot> {
    if HAS_ASKED.replace(true) {
        return None;
    }
    // Registering the destructor may allocate.
    let _own = OwnMemory::enter();
    once(&SHARED, || Slot::make(0));
    LEASE.try_with(|_| ()).ok()?;
    let name = os::thread_name();
    let take = |slot: &&Slot| slot.take_if_vacant(false);
    // A successor of the same name carries on its figures, so a thread per batch is one account.
    let namesake = Slot::all().filter(|slot| slot.name() == name).find(take);
    let slot =
        namesake.or_else(|| Slot::make(CLOCK.load(Relaxed))).or_else(|| Slot::all().find(take))?;
    slot.name.iter().zip(name).for_each(|(to, byte)| to.store(byte, Relaxed));
    if !os::switched_off() {
        // SAFETY: the slot is new, or its last thread shut them before it left it vacant.
        unsafe { slot.bins.open() };
    }
    slot::set_home(Some(slot));
    Some(slot)
}

/// Counts a block for a thread that has no slot, and returns its tag.
pub(crate) fn count_homeless(memory: Memory, size: usize) -> Tag {
    let counted = SHARED.get().copied().flatten().and_then(|slot| {
        let balance = slot.account(BASE)?.balances.get_or_make(memory)?;
        balance.remote.add_from_any_thread(Amount::block(size));
        slot::carry(memory, size as i64);
        Some(slot.tag())
    });
    counted.unwrap_or(Tag::UNCOUNTED)
}

/// Ends the loop that runs on the calling thread's `slot`, if any.
pub(crate) fn leave_loop(slot: &Slot) {
    slot.settle();
    slot.generation.fetch_add(1, Relaxed);
    slot.set_tag(Tag::new(slot.base_entry.load(Relaxed), slot.tag().birth()));
}

struct Lease;

impl Drop for Lease {
    fn drop(&mut self) {
        bins::shut();
        let Some(slot) = slot::home().filter(|slot| !slot.is_lane.load(Relaxed)) else { return };
        slot::set_active(None);
        slot::set_home(None);
        if slot.tag().is_in_loop() {
            leave_loop(slot);
        }
        slot.vacant.store(true, Release);
    }
}
