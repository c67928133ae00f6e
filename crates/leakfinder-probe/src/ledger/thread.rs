//! Gives each thread a slot, and takes it back when the thread ends or names itself.

use std::cell::Cell;
use std::sync::OnceLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Relaxed, Release};

use leakfinder_recording::Memory;

use super::amount::Amount;
use super::clock::CLOCK;
use super::peak;
use super::slot::{self, BASE, Slot};
use crate::blocks::small;
use crate::blocks::tag::Tag;
use crate::os::lock::once;
use crate::os::{self, THREAD_NAME_LEN};
use crate::own::OwnMemory;
use crate::own::list::List;

/// Threads of further names count as nameless, or a name for each job would take a slot for each.
const MAX_NAMES: usize = 64;
/// A thread that has only freed blocks claims a slot after this many. Its first frees may come
/// before it has been given its name.
const FREES_WITHOUT_A_SLOT: u32 = 16;

type Name = [u8; THREAD_NAME_LEN];

/// Shared by threads that are ending, or that found no slot.
static SHARED: OnceLock<Option<&'static Slot>> = OnceLock::new();
static NAMES: List<Name> = List::new();
/// How many slots of threads are vacant. While none is, a new thread need not look for one.
static VACANT: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static HAS_ASKED: Cell<bool> = const { Cell::new(false) };
    static FREES: Cell<u32> = const { Cell::new(0) };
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
    once(&SHARED, || Slot::make(0, false));
    LEASE.try_with(|_| ()).ok()?;
    let name = name_for_slot();
    // A successor of the same name carries on its figures, so a thread per batch is one account.
    let slot = take_vacant(|slot| slot.name() == name)
        .or_else(|| Slot::make(CLOCK.load(Relaxed), false))
        .or_else(|| take_vacant(|_| true))?;
    for (to, byte) in slot.name.iter().zip(name) {
        to.store(byte, Relaxed);
    }
    slot::set_home(Some(slot));
    Some(slot)
}

fn name_for_slot() -> Name {
    let name = os::thread_name();
    let is_known = NAMES.iter().any(|known| *known == name);
    if is_known || (NAMES.iter().count() < MAX_NAMES && NAMES.push(name).is_some()) {
        name
    } else {
        Name::default()
    }
}

fn take_vacant(fits: impl Fn(&Slot) -> bool) -> Option<&'static Slot> {
    if VACANT.load(Relaxed) == 0 {
        return None;
    }
    let mut vacant = Slot::all().filter(|slot| slot.vacant.load(Relaxed));
    let slot = vacant.find(|slot| fits(slot) && slot.take_if_vacant(false))?;
    VACANT.fetch_sub(1, Relaxed);
    Some(slot)
}

/// Counts a block for a thread that has no slot, and returns its tag.
pub(crate) fn count_homeless(memory: Memory, size: usize) -> Tag {
    let counted = SHARED.get().copied().flatten().and_then(|slot| {
        let balance = slot.account(BASE)?.balances.get_or_make(memory)?;
        balance.remote.add_from_any_thread(Amount::block(size));
        Some(slot.tag())
    });
    counted.unwrap_or(Tag::UNCOUNTED)
}

/// Follows a free on a thread that has no slot, and so would not hand in its state when it ends.
#[cold]
pub(crate) fn after_homeless_free() {
    FREES.set(FREES.get().saturating_add(1));
    if FREES.get() < FREES_WITHOUT_A_SLOT || claim().is_none() {
        hand_in_state();
    }
}

/// Gives up the free records and the counts that this thread keeps for itself.
pub(crate) fn hand_in_state() {
    small::give_up_free_records();
    peak::leave_thread();
}

/// Ends the loop that runs on the calling thread's `slot`, if any.
pub(crate) fn leave_loop(slot: &Slot) {
    slot.settle();
    slot.generation.fetch_add(1, Relaxed);
    slot.set_tag(Tag::new(slot.base_entry.load(Relaxed), slot.tag().birth()));
}

/// Lets the calling thread claim another slot, now that it has named itself.
///
/// A thread starts with its parent's name, under which its first blocks are counted. A thread that
/// runs a loop or has served requests keeps its slot, which a ledger or a lane points to.
#[cfg(has_hooks)]
pub(crate) fn release_slot_if_renamed() {
    let Some(slot) = slot::home() else { return };
    let is_in_use =
        slot.is_lane.load(Relaxed) || slot.has_served.load(Relaxed) || slot.tag().is_in_loop();
    if !is_in_use && slot.name() != os::thread_name() {
        vacate(slot);
        HAS_ASKED.set(false);
    }
}

/// Gives up the calling thread's `slot`.
fn vacate(slot: &Slot) {
    slot::set_home(None);
    if slot.tag().is_in_loop() {
        leave_loop(slot);
    }
    VACANT.fetch_add(1, Relaxed);
    slot.vacant.store(true, Release);
}

struct Lease;

impl Drop for Lease {
    fn drop(&mut self) {
        hand_in_state();
        if let Some(slot) = slot::home().filter(|slot| !slot.is_lane.load(Relaxed)) {
            vacate(slot);
        }
    }
}
