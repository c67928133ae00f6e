//! The safe face of the accounts: end steps and iterations, and read what is live by origin and age.

pub(crate) mod account;
mod ages;
pub(crate) mod amount;
mod clock;
mod displaced;
pub(crate) mod peak;
mod request;
pub(crate) mod scope;
pub(crate) mod slot;
pub(crate) mod thread;

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use leakfinder_recording::{Flow, Memory};
use rustc_hash::FxHashMap;

use self::account::{Account, Entry, other_sources};
use self::ages::{Ages, OLDEST, SHORTEST_PERIOD};
use self::amount::Amount;
use self::peak::PeakPart;
use self::scope::{
    Forecast, Hub, Lane, OpenRequests, Origin, Scope, StepOrigins, Steps, ThreadId, Threads,
};
use self::slot::Slot;
use crate::blocks::LiveBlock;
use crate::blocks::tag::Tag;
use crate::own::table;
use crate::own::{OwnMemory, allocator_installed};

/// No ledger that has been dropped gave a later time of birth than this.
static LATEST: AtomicU64 = AtomicU64::new(0);

/// When a request ends, only this many lanes are read, so that the cost does not grow with the load.
const LANES_PER_REQUEST: usize = 8;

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
    /// That of the thread which began the loop. A server has none.
    steps: Option<Steps>,
    hub: Option<Hub>,
    open_requests: Option<OpenRequests>,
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
        Self::beside(Some(thread::slot()?), with_other_threads)
    }

    /// Opens one whose iterations are all requests.
    pub fn for_requests(with_threads: bool) -> Option<Self> {
        Self::beside(None, with_threads)
    }

    fn beside(slot: Option<&'static Slot>, with_other_threads: bool) -> Option<Self> {
        let _own = OwnMemory::enter();
        let latest = LATEST.load(Relaxed).max(slot.map_or(0, |slot| slot.tag().birth()));
        let start = (latest + OLDEST).next_multiple_of(OLDEST);
        let mut ledger = Self {
            steps: match slot {
                Some(slot) => Some(Steps::open(slot, start)?),
                None => None,
            },
            hub: None,
            open_requests: None,
            threads: with_other_threads.then(|| Threads::beside(slot)),
            has_heap: allocator_installed(),
            start,
            iterations: 0,
            levels: Vec::new(),
        };
        ledger.advance(|_, _, live, ages| {
            if let Some(ages) = ages {
                ages.reset(start, live);
            }
        });
        Some(ledger)
    }

    /// Answers for what requests leave in `hub` too.
    pub fn attach(&mut self, mut hub: Hub) {
        hub.set_time(self.start + self.iterations);
        self.hub = Some(hub);
        self.open_requests = Some(OpenRequests::new(hub));
    }

    #[inline]
    fn sources(&self) -> impl Iterator<Item = Memory> + use<> {
        // What `malloc` and `mmap` give belongs to a finder that answers for the whole process.
        let has_native = self.threads.is_some();
        let others = other_sources().filter(move |memory| has_native || memory.has_peak());
        self.has_heap.then_some(Memory::Heap).into_iter().chain(others)
    }

    #[inline]
    fn read_scopes(&self, memory: Memory, mut each: impl FnMut(Origin, Amount, Option<&Ages>)) {
        if let Some(steps) = &self.steps {
            steps.read(memory, &mut each);
        }
        if let Some(hub) = &self.hub {
            hub.read(memory, &mut each);
        }
        if let Some(threads) = &self.threads {
            threads.read(memory, &mut each);
        }
    }

    /// Whether this thread began the loop, so that its steps can be ended.
    #[inline]
    pub fn is_running_here(&self) -> bool {
        self.steps.as_ref().is_some_and(Steps::is_running_here)
    }

    /// Names the running step, reports its flows and begins the next. On another thread, or once
    /// another ledger has taken over, it does nothing.
    #[inline]
    pub fn end_step(&mut self, step: usize, next: Option<Forecast>, mut each: impl FnMut(Flow)) {
        let sources = self.sources();
        let Some(steps) = self.steps.as_mut().filter(|steps| steps.is_running_here()) else {
            return;
        };
        let _own = OwnMemory::enter();
        for memory in sources {
            let level = level_of(&mut self.levels, memory);
            if let Some(flow) =
                steps.slot().running.get(memory).and_then(|r| r.flow(step, memory, *level))
            {
                *level += flow.delta;
                each(flow);
            }
        }
        steps.end_step(step, next);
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
        if self.hub.is_some() {
            // A loop's iterations may be as rare as the ticks of a clock.
            let lanes = if self.steps.is_some() { usize::MAX } else { LANES_PER_REQUEST };
            self.read_requests_in_flight(lanes, each);
        }
    }

    /// Calls `each` with the levels that [`Self::end_iteration`] would give, and ends no iteration.
    pub fn read_levels(&mut self, mut each: impl FnMut(Origin, Memory, Reading)) {
        for memory in self.sources() {
            self.read_scopes(memory, |origin, live, _| {
                if live != Amount::default() {
                    each(origin, memory, Reading::Live(live));
                }
            });
        }
        self.read_requests_in_flight(usize::MAX, each);
    }

    /// Call this after closing `lane`. Its bytes then stop counting as an open request's.
    pub fn request_ended(&mut self, lane: &Lane) {
        if let Some(open_requests) = &mut self.open_requests {
            open_requests.request_ended(lane.number());
        }
    }

    /// Reads every open request afresh. The end of a request reads only a few of them.
    pub fn update_open_requests(&mut self) {
        if let Some(open_requests) = &mut self.open_requests {
            open_requests.update(self.start + self.iterations, usize::MAX);
        }
    }

    /// Calls `each` with the memory in flight that counts, after bringing some `lanes` up to date.
    fn read_requests_in_flight(
        &mut self,
        lanes: usize,
        mut each: impl FnMut(Origin, Memory, Reading),
    ) {
        let sources = self.sources();
        let Some(open_requests) = &mut self.open_requests else { return };
        open_requests.update(self.start + self.iterations, lanes);
        for memory in sources {
            for (origin, amount) in open_requests.read(memory) {
                each(origin, memory, Reading::Live(amount));
            }
            for (origin, bytes) in Hub::being_replaced(memory) {
                if bytes > 0 {
                    each(origin, memory, Reading::Live(Amount { bytes, blocks: 0 }));
                }
            }
        }
    }

    /// Sets the clock to the running iteration, and takes the levels afresh.
    #[inline]
    fn advance(&mut self, mut each: impl FnMut(Origin, Memory, Amount, Option<&Ages>)) {
        let now = self.start + self.iterations;
        if let Some(steps) = &mut self.steps {
            steps.set_time(now);
        }
        if let Some(hub) = &mut self.hub {
            hub.set_time(now);
        }
        if let Some(threads) = &mut self.threads {
            threads.set_time(now);
        }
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

    /// The same for one source.
    pub fn level_of(&self, memory: Memory) -> i64 {
        self.levels.iter().find(|level| level.0 == memory).map_or(0, |level| level.1)
    }

    /// What is live right now, with all that requests in flight hold.
    pub fn live(&self) -> Vec<(Origin, Memory, Amount)> {
        let mut all = Vec::new();
        for memory in self.sources() {
            self.read_scopes(memory, |origin, live, _| all.push((origin, memory, live)));
            // Lanes do not say whose they are, so they count for the ledger of the whole process.
            if self.hub.is_some() && self.threads.is_some() {
                Hub::read_in_flight(memory, |_, origin, live| all.push((origin, memory, live)));
            }
        }
        all.retain(|(.., live)| *live != Amount::default());
        all
    }

    /// Tells where and when blocks were born, without the ledger at hand.
    pub fn births(&self) -> Births {
        Births {
            steps: self.steps.as_ref().map(Steps::origins),
            hub: self.hub,
            threads_are_timed: self.threads.as_ref().map(Threads::keeps_time),
            start: self.start,
            iterations: self.iterations,
        }
    }

    /// True if entries have run out, so that some blocks were put in the likeliest step.
    pub fn has_guessed(&self) -> bool {
        self.steps.as_ref().is_some_and(Steps::has_guessed)
    }
}

/// Where and when the blocks of one [`Ledger`] were born.
#[derive(Clone, Copy)]
pub struct Births {
    steps: Option<StepOrigins>,
    hub: Option<Hub>,
    /// `None` unless it answers for other threads.
    threads_are_timed: Option<bool>,
    start: u64,
    /// How many moments have passed, which in a loop are its iterations. Later blocks count as
    /// those of the running one.
    pub iterations: u64,
}

impl Births {
    /// Where a block was born, and in which iteration, unless it is none of this ledger's.
    #[inline]
    pub fn of(&self, block: &LiveBlock) -> Option<(Origin, Option<u64>)> {
        let is_counted = block.memory.has_peak() || self.threads_are_timed.is_some();
        self.within(Entry::at(block.tag.entry()).filter(|_| is_counted)?.account()?, block.tag)
    }

    /// The same for a part of a peak. The step that is running is then the peak's, and any earlier
    /// iteration is given as the one just before the peak's.
    pub fn at_peak(&self, part: &PeakPart) -> Option<(Origin, Option<u64>)> {
        self.within(part.account, Tag::UNCOUNTED.born_at(part.birth))
    }

    fn within(&self, account: &Account, tag: Tag) -> Option<(Origin, Option<u64>)> {
        let iteration = |birth: u64| Some(birth.checked_sub(self.start)?.min(self.iterations));
        let slot = account.slot.load(Relaxed);
        if let Some(steps) = self.steps.filter(|steps| steps.slot == slot) {
            return Some((steps.of(account.index.load(Relaxed) as usize), iteration(tag.birth())));
        }
        if Slot::numbered(slot)?.is_lane.load(Relaxed) {
            let (origin, birth) = self.hub?.origin(account, tag)?;
            return Some((origin, birth.map_or(Some(self.iterations), iteration)));
        }
        let is_timed = self.threads_are_timed? && !tag.is_in_loop();
        Some((Origin::Thread(ThreadId(slot)), iteration(tag.birth()).filter(|_| is_timed)))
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

/// The bytes that each request in flight holds of one source, if it holds any.
pub fn held_by_requests(memory: Memory) -> Vec<u64> {
    let mut by_lane = FxHashMap::<u32, i64>::default();
    Hub::read_in_flight(memory, |lane, _, live| *by_lane.entry(lane).or_default() += live.bytes);
    by_lane.into_values().filter(|&bytes| bytes > 0).map(|bytes| bytes as u64).collect()
}

/// What the ledgers' tables take up in `malloc`.
pub fn ledger_tables() -> i64 {
    table::bytes() as i64
}
