//! The scope of the threads beside a loop's: one account for each.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{AcqRel, Relaxed, Release};

use leakfinder_recording::Memory;

use super::origin::{Origin, Scope, ThreadId};

use crate::blocks::tag::Tag;
use crate::ledger::ages::Ages;
use crate::ledger::amount::Amount;
use crate::ledger::clock::CLOCK;
use crate::ledger::slot::{self, BASE, Slot};
use crate::own::OwnMemory;

/// Only one loop's iterations can be the other threads' time.
static CLOCK_IS_TAKEN: AtomicBool = AtomicBool::new(false);

pub(crate) struct Threads {
    /// The slot of the loop's thread.
    except: u32,
    keeps_time: bool,
    /// The slots up to a number that are not lanes, of which a server has many.
    known: Vec<&'static Slot>,
    known_up_to: u32,
}

impl Threads {
    pub(crate) fn beside(slot: Option<&Slot>) -> Self {
        Self {
            except: slot.map_or(0, Slot::number),
            keeps_time: !CLOCK_IS_TAKEN.swap(true, AcqRel),
            known: Vec::new(),
            known_up_to: 0,
        }
    }

    pub(crate) fn keeps_time(&self) -> bool {
        self.keeps_time
    }

    /// Lets a forked child's loop keep the time.
    pub(crate) fn free_clock() {
        CLOCK_IS_TAKEN.store(false, Release);
    }

    #[inline]
    fn slots(&self) -> impl Iterator<Item = &'static Slot> {
        let slots = self.known.iter().copied().chain(Slot::after(self.known_up_to));
        slots.filter(|slot| slot.number() != self.except && !slot.is_lane.load(Relaxed))
    }

    #[inline]
    fn take_note_of_new_slots(&mut self) {
        while let Some(slot) = Slot::following(self.known_up_to) {
            let _own = OwnMemory::enter();
            self.known.extend((!slot.is_lane.load(Relaxed)).then_some(slot));
            self.known_up_to += 1;
        }
    }
}

impl Scope for Threads {
    #[inline]
    fn set_time(&mut self, now: u64) {
        self.take_note_of_new_slots();
        if self.keeps_time {
            CLOCK.store(now, Relaxed);
            let tick = |tag| (!Tag(tag).is_in_loop()).then_some(Tag(tag).born_at(now).0);
            for slot in self.slots() {
                _ = slot.tag.fetch_update(Relaxed, Relaxed, tick);
            }
        }
    }

    #[inline]
    fn read(&self, memory: Memory, mut each: impl FnMut(Origin, Amount, Option<&Ages>)) {
        // A thread with a loop of its own has a finder of its own.
        for slot in self.slots().filter(|slot| !slot.tag().is_in_loop()) {
            let base = slot.account(BASE).filter(|_| self.keeps_time);
            let ages = base.and_then(|base| Some(&base.balances.get_or_make(memory)?.ages));
            each(Origin::Thread(ThreadId(slot.number())), slot.live(memory), ages);
        }
    }
}

impl Drop for Threads {
    fn drop(&mut self) {
        if self.keeps_time {
            Self::free_clock();
        }
    }
}

/// How many other threads have allocated enough to fill a good part of their cache in `malloc`.
pub fn busy_threads() -> u64 {
    let this = slot::home().map(Slot::number);
    let is_busy = |slot: &Slot| {
        let sources = [Memory::Heap, Memory::Native].map(|memory| slot.running.get(memory));
        slot.has_served.load(Relaxed)
            || sources.iter().flatten().any(|running| running.allocated.load(Relaxed) >= 1 << 16)
    };
    let threads =
        Slot::all().filter(|slot| Some(slot.number()) != this && !slot.is_lane.load(Relaxed));
    threads.filter(|slot| is_busy(slot)).count() as u64
}
