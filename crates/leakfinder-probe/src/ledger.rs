//! The safe face of the accounts: end steps and iterations, and read what is live by origin and age.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use leakfinder_recording::{Flow, Memory};

use crate::account::{Account, Entry, other_sources};
use crate::ages::{Ages, OLDEST, SHORTEST_PERIOD};
use crate::amount::Amount;
use crate::own::{OwnMemory, allocator_installed};
use crate::peak::PeakBlock;
use crate::registry::LiveBlock;
use crate::scope::{Forecast, Origin, Scope, Steps, Threads};
use crate::slot::Slot;
use crate::tag::Tag;
use crate::{fork, large, table, thread};

/// No ledger that has been dropped gave a later time of birth than this.
static LATEST: AtomicU64 = AtomicU64::new(0);

/// What the ledger has to say of one origin at the end of an iteration.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reading {
    /// All that is live.
    Live(Amount),
    /// By how much the blocks over an age have changed since they were last read.
    Aged {
        /// The age, in iterations.
        age: u32,
        /// The change.
        change: Amount,
    },
}

/// Live memory by where and when it was born, for one loop.
///
/// A thread has one at a time: opening another makes all of this one's blocks old.
pub struct Ledger {
    steps: Steps,
    threads: Option<Threads>,
    has_heap: bool,
    /// The time of birth of the first iteration's blocks.
    start: u64,
    iterations: u64,
    /// The live bytes of each source when the running step began.
    levels: Vec<(Memory, i64)>,
}

impl Ledger {
    /// Opens a ledger on this thread and begins its first step.
    ///
    /// Returns `None` if memory is out, or the thread is ending.
    pub fn open(with_other_threads: bool) -> Option<Self> {
        let _own = OwnMemory::enter();
        fork::watch();
        let slot = thread::slot()?;
        let start =
            (LATEST.load(Relaxed).max(slot.tag().birth()) + OLDEST).next_multiple_of(OLDEST);
        let mut ledger = Self {
            steps: Steps::open(slot, start)?,
            threads: with_other_threads.then(|| Threads::beside(slot)),
            has_heap: allocator_installed(),
            start,
            iterations: 0,
            levels: Vec::new(),
        };
        ledger.advance(|_, _, live, ages| ages.into_iter().for_each(|a| a.reset(start, live)));
        Some(ledger)
    }

    #[inline]
    fn sources(&self) -> impl Iterator<Item = Memory> + use<> {
        self.has_heap.then_some(Memory::Heap).into_iter().chain(other_sources())
    }

    #[inline]
    fn read_scopes(&self, memory: Memory, mut each: impl FnMut(Origin, Amount, Option<&Ages>)) {
        self.steps.read(memory, &mut each);
        self.threads.iter().for_each(|threads| threads.read(memory, &mut each));
    }

    /// Names the running step, reports its flows and begins the next. On another thread, or once
    /// another ledger has taken over, it does nothing.
    #[inline]
    pub fn end_step(&mut self, step: usize, next: Option<Forecast>, mut each: impl FnMut(Flow)) {
        if !self.steps.is_running_here() {
            return;
        }
        let _own = OwnMemory::enter();
        for memory in self.sources() {
            let Some(running) = self.steps.slot().running.get(memory) else { continue };
            let released = running.released.load(Relaxed);
            let delta = running.survivors.get().bytes - released;
            let level = level_of(&mut self.levels, memory);
            let peak = Some(*level + running.peak.load(Relaxed) - released);
            let allocated = Some(running.allocated.load(Relaxed) as u64);
            *level += delta;
            each(Flow { step, memory, delta, allocated, peak });
        }
        self.steps.end_step(step, next);
    }

    /// Ends an iteration, and calls `each` for the origins that hold anything or have aged.
    #[inline]
    pub fn end_iteration(&mut self, mut each: impl FnMut(Origin, Memory, Reading)) {
        self.iterations += 1;
        let now = self.start + self.iterations;
        self.advance(|origin, memory, live, ages| {
            if live != Amount::default() {
                each(origin, memory, Reading::Live(live));
            }
            if let Some(ages) = ages.filter(|_| now.is_multiple_of(SHORTEST_PERIOD)) {
                let tell = |age, change| each(origin, memory, Reading::Aged { age, change });
                ages.advance(now, live, tell);
            }
        });
    }

    /// Sets the clock to the running iteration, and takes the levels afresh.
    #[inline]
    fn advance(&mut self, mut each: impl FnMut(Origin, Memory, Amount, Option<&Ages>)) {
        let now = self.start + self.iterations;
        if self.steps.is_running_here() {
            self.steps.tick(now);
        }
        self.threads.iter_mut().for_each(|threads| threads.tick(now));
        for memory in self.sources() {
            let mut level = 0;
            self.read_scopes(memory, |origin, live, ages| {
                level += live.bytes;
                each(origin, memory, live, ages);
            });
            *level_of(&mut self.levels, memory) = level;
        }
    }

    /// The live bytes of all sources, as they were when the running step began.
    #[inline]
    pub fn level(&self) -> i64 {
        self.levels.iter().map(|&(_, level)| level).sum()
    }

    /// What is live right now.
    pub fn live(&self) -> Vec<(Origin, Memory, Amount)> {
        let mut all = Vec::new();
        for memory in self.sources() {
            self.read_scopes(memory, |origin, live, _| all.push((origin, memory, live)));
        }
        all.retain(|(.., live)| *live != Amount::default());
        all
    }

    /// Where a block was born, and in which iteration, unless it is none of this ledger's.
    pub fn birth(&self, block: &LiveBlock) -> Option<(Origin, Option<u64>)> {
        self.birth_in(Entry::at(block.tag.entry())?.account()?, block.tag)
    }

    /// The same for a block of a peak. The step that is running is then the peak's.
    pub fn birth_at_peak(&self, block: &PeakBlock) -> Option<(Origin, Option<u64>)> {
        self.birth_in(block.account()?, block.tag)
    }

    fn birth_in(&self, account: &Account, tag: Tag) -> Option<(Origin, Option<u64>)> {
        let iteration = tag.birth().checked_sub(self.start).filter(|&i| i <= self.iterations);
        self.steps.origin(account).map(|origin| (origin, iteration)).or_else(|| {
            let threads = self.threads.as_ref()?;
            let is_timed = threads.keeps_time() && !tag.is_in_loop();
            Some((threads.origin(account)?, iteration.filter(|_| is_timed)))
        })
    }

    /// Whether so many runs of steps have live blocks that some were put in the likeliest step.
    pub fn has_guessed(&self) -> bool {
        self.steps.has_guessed()
    }
}

impl Drop for Ledger {
    fn drop(&mut self) {
        LATEST.fetch_max(self.start + self.iterations, Relaxed);
    }
}

#[inline]
fn level_of(levels: &mut Vec<(Memory, i64)>, memory: Memory) -> &mut i64 {
    let known = levels.iter().position(|level| level.0 == memory);
    let index = known.unwrap_or(levels.len());
    levels.extend(known.is_none().then_some((memory, 0)));
    &mut levels[index].1
}

/// All that is live of one source, on all threads.
pub fn live(memory: Memory) -> Amount {
    Slot::all().map(|slot| slot.live(memory)).sum()
}

/// What the ledgers' tables take up in `malloc`.
pub fn ledger_tables() -> i64 {
    (table::bytes() + large::table_size()) as i64
}
