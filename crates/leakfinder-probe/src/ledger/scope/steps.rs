//! The scope of a loop: one account for each step, and one for what its thread allocated before.

use std::sync::atomic::Ordering::Relaxed;

use leakfinder_recording::Memory;

use super::origin::{Origin, Scope, ThreadId};
use super::ring::Ring;
use crate::blocks::tag::Tag;
use crate::ledger::account::Entry;
use crate::ledger::ages::Ages;
use crate::ledger::amount::Amount;
use crate::ledger::slot::{self, BASE, FIRST_STEP, OPEN, Slot};
use crate::ledger::thread;

/// The most steps that a [`Ledger`](crate::Ledger) tells apart.
pub const MAX_STEPS: usize = 4096 + 80;

/// Up to this many entries, every run gets its own. The rest are saved for steps hard to foresee.
const PLENTY: usize = 1 << 14;

/// The step that will probably end next.
#[derive(Clone, Copy, Debug)]
pub struct Forecast {
    /// Its number.
    pub step: usize,
    /// Whether no other has ever ended at this point of the loop.
    pub certain: bool,
}

pub(crate) struct Steps {
    slot: &'static Slot,
    generation: u64,
    ring: Ring,
    /// Whether iterations now end on other threads, so that the running step may never end.
    is_left: bool,
    has_guessed: bool,
}

impl Steps {
    /// Begins the first step on the calling thread's `slot`, and ends any earlier loop there.
    pub(crate) fn open(slot: &'static Slot, now: u64) -> Option<Self> {
        let ring = Ring { slot, open: slot.open_account(OPEN)? };
        fold_into_base(ring);
        slot.open_account(OPEN);
        let (generation, entry) =
            (slot.generation.load(Relaxed), ring.unused_entry().or_else(|| ring.new_entry())?);
        slot.set_tag(Tag::new(entry, now).in_loop());
        Some(Self { slot, generation, ring, is_left: false, has_guessed: false })
    }

    pub(crate) fn slot(&self) -> &'static Slot {
        self.slot
    }

    /// Whether this is the loop's thread, and no other loop has taken it over.
    #[inline]
    pub(crate) fn is_running_here(&self) -> bool {
        slot::home().is_some_and(|slot| std::ptr::eq(slot, self.slot))
            && self.slot.generation.load(Relaxed) == self.generation
    }

    /// Whether blocks were put in the likeliest step, for want of an entry.
    pub(crate) fn has_guessed(&self) -> bool {
        self.has_guessed
    }

    /// Names the running step and begins the next.
    #[inline]
    pub(crate) fn end_step(&mut self, step: usize, next: Option<Forecast>) {
        let (slot, tag) = (self.slot, self.slot.tag());
        let Some(entry) = Entry::at(tag.entry()) else { return };
        // A step begun on a forecast stays in the forecast's account, where its frees will go.
        if let Some(account) = self.ring.name(entry, account_of(step)) {
            account.latest.store(tag.entry() as u32, Relaxed);
        }
        self.is_left = false;
        slot.settle();
        let number = if entry.is_unused() {
            entry.point_at(self.ring.open);
            tag.entry()
        } else {
            self.entry_for(next).unwrap_or(tag.entry())
        };
        slot.set_tag(Tag::new(number, tag.birth()).in_loop());
    }

    fn entry_for(&mut self, next: Option<Forecast>) -> Option<usize> {
        self.ring.unused_entry().or_else(|| {
            let likeliest = next.and_then(|next| self.latest_entry_of(next.step));
            if self.ring.len() >= PLENTY && next.is_some_and(|next| next.certain) {
                return likeliest.or_else(|| self.ring.new_entry());
            }
            let new = self.ring.new_entry();
            self.has_guessed |= new.is_none();
            new.or(likeliest)
        })
    }

    fn latest_entry_of(&self, step: usize) -> Option<usize> {
        let account = self.slot.account(account_of(step))?;
        let number = account.latest.load(Relaxed) as usize;
        std::ptr::eq(Entry::at(number)?.account()?, account).then_some(number)
    }

    /// What each of its accounts stands for.
    pub(crate) fn origins(&self) -> StepOrigins {
        StepOrigins { slot: self.slot.number(), is_left: self.is_left }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct StepOrigins {
    pub(crate) slot: u32,
    is_left: bool,
}

impl StepOrigins {
    #[inline]
    pub(crate) fn of(self, account: usize) -> Origin {
        match account {
            BASE => Origin::BeforeLoop,
            OPEN if self.is_left => Origin::Thread(ThreadId(self.slot)),
            OPEN => Origin::RunningStep,
            _ => Origin::Step(account - FIRST_STEP),
        }
    }
}

impl Scope for Steps {
    #[inline]
    fn set_time(&mut self, now: u64) {
        if self.is_running_here() {
            self.slot.set_tag(self.slot.tag().born_at(now));
        } else {
            self.is_left = true;
        }
    }

    #[inline]
    fn read(&self, memory: Memory, mut each: impl FnMut(Origin, Amount, Option<&Ages>)) {
        let origins = self.origins();
        for (index, account) in self.slot.accounts() {
            if index == OPEN {
                each(origins.of(index), account.live(memory) + self.slot.survivors(memory), None);
            } else if let Some(balance) = account.balances.get(memory) {
                each(origins.of(index), balance.live(), Some(&balance.ages));
            }
        }
    }
}

impl Drop for Steps {
    fn drop(&mut self) {
        // From another thread the accounts stay as they are, since only the owner may write them.
        if self.is_running_here() {
            fold_into_base(self.ring);
        } else if self.slot.generation.load(Relaxed) == self.generation {
            // Or the next finder would leave the thread out, as one that has a loop of its own.
            _ = self.slot.tag.fetch_update(Relaxed, Relaxed, |tag| Some(Tag(tag).out_of_loop().0));
        }
    }
}

/// Ends any loop on the calling thread's `slot`, and makes all its blocks the thread's own again.
fn fold_into_base(ring: Ring) {
    let slot = ring.slot;
    thread::leave_loop(slot);
    let Some(base) = slot.account(BASE) else { return };
    let _closing = slot.closing.lock();
    let is_here =
        |entry: &&Entry| entry.account().is_some_and(|a| a.slot.load(Relaxed) == slot.number());
    ring.entries().filter(is_here).for_each(|entry| entry.point_at(base));
    for (_, account) in slot.accounts().filter(|&(index, _)| index != BASE) {
        account.move_to(base);
        account.forget_ages();
    }
    slot.accounts_in_use.store(1, Relaxed);
}

#[inline]
pub(super) fn account_of(step: usize) -> usize {
    FIRST_STEP + step.min(MAX_STEPS - 1)
}
