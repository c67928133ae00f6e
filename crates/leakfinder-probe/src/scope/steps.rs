//! The scope of a loop: one account for each step, and one for what its thread allocated before.

use std::sync::atomic::Ordering::Relaxed;

use leakfinder_recording::Memory;

use super::origin::{Origin, Scope};
use crate::account::{Account, Entry};
use crate::ages::Ages;
use crate::amount::Amount;
use crate::slot::{self, BASE, OPEN, Slot};
use crate::tag::Tag;
use crate::thread;

/// The most steps that a [`Ledger`](crate::Ledger) tells apart.
pub const MAX_STEPS: usize = 4096 + 80;

const FIRST_STEP: usize = OPEN + 1;
/// Up to so many entries, every run gets its own. The rest are saved for steps hard to foresee.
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
    open: &'static Account,
    /// How many entries the slot's ring has.
    entries: usize,
    has_guessed: bool,
}

impl Steps {
    /// Begins the first step on the calling thread's `slot`, and ends any earlier loop there.
    pub(crate) fn open(slot: &'static Slot, now: u64) -> Option<Self> {
        let entries = fold_into_base(slot);
        let open = slot.open_account(OPEN)?;
        let generation = slot.generation.load(Relaxed);
        let mut steps = Self { slot, generation, open, entries, has_guessed: false };
        let entry = steps.unused_entry().or_else(|| steps.new_entry())?;
        slot.set_tag(Tag::new(entry, now).in_loop());
        Some(steps)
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
        if entry.account().is_some_and(|account| std::ptr::eq(account, self.open))
            && let Some(account) = slot.open_account(account_of(step))
        {
            let _closing = slot.closing.lock();
            entry.point_at(account);
            account.latest.store(tag.entry() as u32, Relaxed);
            self.open.move_to(account);
        }
        slot.settle();
        let number = if entry.is_unused() {
            entry.point_at(self.open);
            tag.entry()
        } else {
            self.entry_for(next).unwrap_or(tag.entry())
        };
        slot.set_tag(Tag::new(number, tag.birth()).in_loop());
        slot.novelty.set_context(next.map_or(0, |forecast| forecast.step + 1));
    }

    fn entry_for(&mut self, next: Option<Forecast>) -> Option<usize> {
        self.unused_entry().or_else(|| {
            let likeliest = next.and_then(|next| self.latest_entry_of(next.step));
            if self.entries >= PLENTY && next.is_some_and(|next| next.certain) {
                return likeliest.or_else(|| self.new_entry());
            }
            let new = self.new_entry();
            self.has_guessed |= new.is_none();
            new.or(likeliest)
        })
    }

    fn latest_entry_of(&self, step: usize) -> Option<usize> {
        let account = self.slot.account(account_of(step))?;
        let number = account.latest.load(Relaxed) as usize;
        std::ptr::eq(Entry::at(number)?.account()?, account).then_some(number)
    }

    /// Looks at the next few of the ring, which is enough to keep a good part of it in use.
    #[inline]
    fn unused_entry(&self) -> Option<usize> {
        (0..3).find_map(|_| {
            let number = Entry::at(self.slot.ring.load(Relaxed))?.next.load(Relaxed) as usize;
            let entry = Entry::at(number).filter(|_| self.entries > 0)?;
            self.slot.ring.store(number, Relaxed);
            entry.is_unused().then(|| entry.point_at(self.open)).map(|()| number)
        })
    }

    #[cold]
    fn new_entry(&mut self) -> Option<usize> {
        let (number, entry) = Entry::make(self.open)?;
        let previous = Entry::at(self.slot.ring.load(Relaxed)).filter(|_| self.entries > 0);
        let next = previous.map(|previous| previous.next.swap(number as u32, Relaxed));
        entry.next.store(next.unwrap_or(number as u32), Relaxed);
        self.slot.ring.store(number, Relaxed);
        self.entries += 1;
        Some(number)
    }
}

impl Scope for Steps {
    #[inline]
    fn tick(&mut self, now: u64) {
        self.slot.set_tag(self.slot.tag().born_at(now));
        self.slot.gate.narrow(false);
    }

    #[inline]
    fn read(&self, memory: Memory, mut each: impl FnMut(Origin, Amount, Option<&Ages>)) {
        for (index, account) in self.slot.accounts() {
            if index == OPEN {
                each(Origin::RunningStep, account.live(memory) + self.slot.survivors(memory), None);
            } else if let Some(balance) = account.balances.get(memory) {
                each(origin_of(index), balance.live(), Some(&balance.ages));
            }
        }
    }

    fn origin(&self, account: &Account) -> Option<Origin> {
        let is_ours = account.slot.load(Relaxed) == self.slot.number();
        is_ours.then(|| origin_of(account.index.load(Relaxed) as usize))
    }
}

impl Drop for Steps {
    fn drop(&mut self) {
        // From another thread the accounts stay as they are, since only the owner may write them.
        if self.is_running_here() {
            fold_into_base(self.slot);
        }
    }
}

/// Ends any loop on the calling thread's `slot`, and makes all its blocks the thread's own again.
/// Returns how many entries the ring has.
fn fold_into_base(slot: &Slot) -> usize {
    thread::leave_loop(slot);
    let Some(base) = slot.account(BASE) else { return 0 };
    let _closing = slot.closing.lock();
    let first = Some(slot.ring.load(Relaxed)).filter(|&number| number >= Tag::FIRST_ENTRY);
    let following = |&number: &usize| {
        Some(Entry::at(number)?.next.load(Relaxed) as usize).filter(|&next| Some(next) != first)
    };
    let ring = std::iter::successors(first, following).filter_map(Entry::at);
    let entries = ring.inspect(|entry| entry.point_at(base)).count();
    for (_, account) in slot.accounts().filter(|&(index, _)| index != BASE) {
        account.move_to(base);
        account.forget_ages();
    }
    slot.accounts_in_use.store(1, Relaxed);
    entries
}

#[inline]
fn account_of(step: usize) -> usize {
    FIRST_STEP + step.min(MAX_STEPS - 1)
}

#[inline]
fn origin_of(account: usize) -> Origin {
    match account {
        BASE => Origin::BeforeLoop,
        OPEN => Origin::RunningStep,
        _ => Origin::Step(account - FIRST_STEP),
    }
}
