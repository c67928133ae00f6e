//! The measurements of one iteration, or of several merged.

use std::ops::Range;

use serde::Serialize;

use crate::{Arrange, Memory, Room, Served, StepId};

/// The measurements of `count` consecutive iterations.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[cfg_attr(feature = "read", derive(serde::Deserialize))]
pub struct Sample {
    /// The first iteration, counted from 0.
    pub first: u64,
    /// How many iterations it covers: 1 unless it is merged.
    pub count: u64,
    /// Nanoseconds from the start of the loop to the end of the last iteration.
    pub nanos: u64,
    /// By account. `None`, or a shorter list, means that the account was not read.
    pub levels: Vec<Option<Level>>,
    /// The age classes whose level has changed since it was last read. In a recording they are in
    /// the order of their accounts.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub aged: Vec<Aged>,
    /// Accounts, and the bytes of their regrown buffers that have never been written, where those
    /// have changed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub spare: Vec<(usize, i64)>,
    /// The steps that ran, in the order of their first end.
    pub visits: Vec<Visit>,
    /// What happened to each kind of memory while each step ran.
    pub flows: Vec<Flow>,
    /// The last finite value of each of the user's fields.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub fields: Vec<Option<f64>>,
    /// The last reading of the process's counters, if they were read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gauges: Option<Gauges>,
    /// The last reading of what is left on the host and on each device.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub rooms: Vec<Room>,
    /// How many requests were in flight at its end, if the iterations are requests.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub in_flight: Option<u32>,
    /// How far the traffic had come at its end, if it is one of a server's ticks.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub served: Option<Served>,
}

/// The live bytes of an account that are over an age. It is written as `[account, age, bytes, blocks]`.
///
/// A class is read whenever the count of iterations is a multiple of its [`period`](Self::period).
/// It holds 0 until it is first given.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "read", derive(serde::Deserialize))]
#[serde(from = "(usize, u32, i64, i64)", into = "(usize, u32, i64, i64)")]
pub struct Aged {
    /// An index into the recording's accounts.
    pub account: usize,
    /// The age in iterations: 16, 32, 64 and so on.
    pub age: u32,
    /// The bytes born before that.
    pub bytes: i64,
    /// The blocks that they are in.
    pub blocks: i64,
}

impl Aged {
    /// The age of the first class.
    pub const YOUNGEST: u32 = 16;
    /// How many times a class is read while a block grows into it.
    pub const READINGS: u32 = 4;

    /// The iterations between two readings of the class of this age.
    pub fn period(age: u32) -> u64 {
        u64::from(age / Self::READINGS).max(1)
    }
}

impl From<(usize, u32, i64, i64)> for Aged {
    fn from((account, age, bytes, blocks): (usize, u32, i64, i64)) -> Self {
        Self { account, age, bytes, blocks }
    }
}

impl From<Aged> for (usize, u32, i64, i64) {
    fn from(aged: Aged) -> Self {
        (aged.account, aged.age, aged.bytes, aged.blocks)
    }
}

/// An account's live bytes at the ends of a sample's iterations.
///
/// It is written as `[floor, high, last, blocks]`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "read", derive(serde::Deserialize))]
#[serde(from = "[i64; 4]", into = "[i64; 4]")]
pub struct Level {
    /// The lowest reading.
    pub floor: i64,
    /// The highest reading.
    pub high: i64,
    /// The last reading.
    pub last: i64,
    /// The live blocks at the last reading; 0 for a counter.
    pub blocks: i64,
}

/// How often and how long a step ran. It is written as `[step, runs, nanos]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "read", derive(serde::Deserialize))]
#[serde(from = "(StepId, u64, u64)", into = "(StepId, u64, u64)")]
pub struct Visit {
    /// The step.
    pub step: StepId,
    /// How many times it ended.
    pub runs: u64,
    /// The time that it took in all.
    pub nanos: u64,
}

/// What happened to one kind of memory while one step ran.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "read", derive(serde::Deserialize))]
pub struct Flow {
    /// The step.
    pub step: StepId,
    /// The kind of memory.
    pub memory: Memory,
    /// The raw change: bytes allocated less bytes freed, whenever those were born.
    pub delta: i64,
    /// The bytes allocated, where a ledger counts them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub allocated: Option<u64>,
    /// The most live bytes at any moment of the step, where a ledger counts them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub peak: Option<i64>,
}

/// Counters that give context to a verdict.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "read", derive(serde::Deserialize))]
pub struct Gauges {
    /// Resident anonymous memory.
    pub anonymous: Option<u64>,
    /// Resident shared memory.
    pub shared: Option<u64>,
    /// Resident pages of files.
    pub file: Option<u64>,
    /// Freed memory that `malloc` has not given back to the system.
    pub malloc_free: Option<u64>,
    /// The finder's own memory, where the allocator counts it.
    pub own: Option<u64>,
    /// What the live blocks take up on the host. Unlike a level, it includes the requests in flight.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub blocks: Option<u64>,
    /// How many threads beside the loop's have allocated much.
    #[serde(default)]
    pub busy_threads: Option<u64>,
    /// The address space that the stacks of threads take.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stacks: Option<u64>,
    /// The CUDA memory pools.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pools: Vec<Pool>,
}

impl Gauges {
    /// The resident memory that no file backs, which is what meets a limit.
    pub fn resident(&self) -> Option<u64> {
        self.anonymous?.checked_add(self.shared?)
    }
}

/// The counters of one device's memory pool.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "read", derive(serde::Deserialize))]
pub struct Pool {
    /// The device's ordinal.
    pub device: u16,
    /// The bytes that this process has in use.
    pub used: u64,
    /// The bytes that the pool has taken from the device.
    pub reserved: u64,
}

impl Pool {
    /// The bytes that it has taken from the device and not given out.
    pub fn slack(&self) -> u64 {
        self.reserved.saturating_sub(self.used)
    }
}

impl Sample {
    /// One past the last iteration.
    pub fn end(&self) -> u64 {
        self.first.saturating_add(self.count)
    }

    /// The level of an account, if it was read.
    pub fn level(&self, account: usize) -> Option<Level> {
        self.levels.get(account).copied().flatten()
    }

    /// The age classes of the accounts in this range, found without a pass over those of all others.
    pub fn aged_of(&self, accounts: Range<usize>) -> &[Aged] {
        let position = |account| self.aged.partition_point(|aged| aged.account < account);
        self.aged.get(position(accounts.start)..position(accounts.end)).unwrap_or_default()
    }

    /// Adds a run of a step to those already counted.
    pub fn add_visit(&mut self, visit: Visit) {
        self.add_visit_from(0, visit);
    }

    fn add_visit_from(&mut self, likely: usize, visit: Visit) {
        match find_from(&mut self.visits, likely, |seen| seen.step == visit.step) {
            Some(seen) => seen.absorb(visit),
            None => self.visits.push(visit),
        }
    }

    /// Adds a flow to the one of the same step and memory.
    pub fn add_flow(&mut self, flow: Flow) {
        self.add_flow_from(0, flow);
    }

    fn add_flow_from(&mut self, likely: usize, flow: Flow) {
        let same = |seen: &Flow| seen.step == flow.step && seen.memory == flow.memory;
        match find_from(&mut self.flows, likely, same) {
            Some(seen) => seen.absorb(flow),
            None => self.flows.push(flow),
        }
    }

    /// Takes in the sample that follows. This is associative, so the order of thinning is free.
    pub(crate) fn absorb(&mut self, later: &mut Sample) {
        self.count = later.end().saturating_sub(self.first);
        (self.nanos, self.in_flight, self.served) = (later.nanos, later.in_flight, later.served);
        combine_all(&mut self.levels, &later.levels, |old, new| Level {
            floor: old.floor.min(new.floor),
            high: old.high.max(new.high),
            ..new
        });
        combine_all(&mut self.fields, &later.fields, |_, new| new);
        // Iterations mostly run their steps in one order, which spares a search among thousands.
        for (index, &visit) in later.visits.iter().enumerate() {
            self.add_visit_from(index, visit);
        }
        for (index, &flow) in later.flows.iter().enumerate() {
            self.add_flow_from(index, flow);
        }
        if later.gauges.is_some() {
            self.gauges = later.gauges.take();
        }
        if !later.rooms.is_empty() {
            self.rooms = std::mem::take(&mut later.rooms);
        }
        supersede(&mut self.aged, &mut later.aged, |aged| (aged.account, aged.age));
        supersede(&mut self.spare, &mut later.spare, |spare| spare.0);
    }
}

/// Adds later readings, each in place of any earlier one with its key.
fn supersede<T, K: Ord>(readings: &mut Vec<T>, later: &mut Vec<T>, key: impl Fn(&T) -> K) {
    if !later.is_empty() {
        // The sort is stable, so the later reading comes first, and stays.
        readings.splice(0..0, later.drain(..));
        readings.arrange_by_key(&key);
        readings.dedup_by_key(|reading| key(reading));
    }
}

fn find_from<T>(items: &mut [T], likely: usize, is_it: impl Fn(&T) -> bool) -> Option<&mut T> {
    let (before, rest) = items.split_at_mut(likely.min(items.len()));
    rest.iter_mut().chain(before).find(|item| is_it(item))
}

fn combine<T>(old: Option<T>, new: Option<T>, both: impl Fn(T, T) -> T) -> Option<T> {
    match (old, new) {
        (Some(old), Some(new)) => Some(both(old, new)),
        (old, new) => old.or(new),
    }
}

fn combine_all<T: Copy>(old: &mut Vec<Option<T>>, new: &[Option<T>], both: impl Fn(T, T) -> T) {
    old.resize(old.len().max(new.len()), None);
    for (old, &new) in old.iter_mut().zip(new) {
        *old = combine(*old, new, &both);
    }
}

impl Visit {
    /// Adds further runs of the same step.
    pub fn absorb(&mut self, later: Self) {
        self.runs = self.runs.saturating_add(later.runs);
        self.nanos = self.nanos.saturating_add(later.nanos);
    }
}

impl Flow {
    /// Adds a further flow of the same step and memory.
    pub fn absorb(&mut self, later: Self) {
        self.delta = self.delta.saturating_add(later.delta);
        self.allocated = combine(self.allocated, later.allocated, u64::saturating_add);
        self.peak = self.peak.max(later.peak);
    }
}

impl Level {
    /// A single reading.
    pub fn new(bytes: i64, blocks: i64) -> Self {
        Self::from([bytes, bytes, bytes, blocks])
    }
}

impl From<[i64; 4]> for Level {
    fn from([floor, high, last, blocks]: [i64; 4]) -> Self {
        Self { floor, high, last, blocks }
    }
}

impl From<Level> for [i64; 4] {
    fn from(level: Level) -> Self {
        [level.floor, level.high, level.last, level.blocks]
    }
}

impl From<(StepId, u64, u64)> for Visit {
    fn from((step, runs, nanos): (StepId, u64, u64)) -> Self {
        Self { step, runs, nanos }
    }
}

impl From<Visit> for (StepId, u64, u64) {
    fn from(visit: Visit) -> Self {
        (visit.step, visit.runs, visit.nanos)
    }
}
