//! Turns the meter's readings into one sample per iteration.
//!
//! An iteration evicts the finder's code from the processor's caches, so each run of that code
//! costs more than its instructions. Readings are therefore only noted, and sorted in batches.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use leakfinder_probe::Amount;
use leakfinder_recording::{
    Account, Aged, Flow, Gauges, Level, Memory, Room, Sample, StepId, Visit,
};
use rustc_hash::FxHashMap;

use super::spare_changes::SpareChanges;

/// The most readings that wait, not counting those of the latest checkpoint.
const MAX_WAITING: usize = 512;

/// The gauges and the rooms, if they were read.
pub(super) type Context = Option<Box<(Option<Gauges>, Vec<Room>)>>;

pub(super) enum Reading {
    /// The flows that follow are this step's.
    StepEnded(StepId, Instant),
    /// A request's, whose time is its own.
    Visit(Visit),
    /// `count` requests have ended since the last reading, and `in_flight` are still running.
    Requests {
        count: u64,
        in_flight: u32,
    },
    Flow(Flow),
    Field(usize, f64),
    Ledger(Account, leakfinder_probe::Reading),
    /// What some of the account's buffers have to spare.
    Spare(Account, i64),
    IterationEnded(Context),
    /// The time since the last step was the finder's own.
    Resumed(Instant),
}

pub(super) struct Sampler {
    waiting: VecDeque<Reading>,
    accounts: Vec<Account>,
    indices: FxHashMap<Account, usize>,
    /// The level of each age class of each account, and where it was last put in a sample.
    aged: FxHashMap<(usize, u32), (Amount, usize)>,
    spare: SpareChanges,
    /// By account, the bytes at its last reading.
    last_levels: Vec<i64>,
    /// What has been sorted of the oldest iteration that waits.
    sample: Sample,
    /// By step, where its visit and its flows were last put in a sample. That spares a search among
    /// thousands of steps. A position is left over from an earlier sample if another step is there.
    visit_positions: Vec<usize>,
    flow_positions: Vec<(Memory, Vec<usize>)>,
    start: Instant,
    step_start: Instant,
}

impl Sampler {
    pub(super) fn new(start: Instant) -> Self {
        Self {
            waiting: VecDeque::with_capacity(MAX_WAITING + MAX_WAITING / 8),
            accounts: Vec::new(),
            indices: FxHashMap::default(),
            aged: FxHashMap::default(),
            spare: SpareChanges::default(),
            last_levels: Vec::new(),
            sample: Sample { count: 1, ..Sample::default() },
            visit_positions: Vec::new(),
            flow_positions: Vec::new(),
            start,
            step_start: start,
        }
    }

    #[inline]
    pub(super) fn note(&mut self, reading: Reading) {
        self.waiting.push_back(reading);
    }

    #[inline]
    pub(super) fn is_full(&self) -> bool {
        self.waiting.len() >= MAX_WAITING
    }

    pub(super) fn accounts(&self) -> &[Account] {
        &self.accounts
    }

    pub(super) fn running_fields(&self) -> &[Option<f64>] {
        &self.sample.fields
    }

    /// The time since the meter was started.
    pub(super) fn elapsed(&self) -> Duration {
        self.start.elapsed()
    }

    /// Adds live memory to an account's level in a sample that is not one of this sampler's own.
    pub(super) fn add_to(&mut self, sample: &mut Sample, account: Account, amount: Amount) {
        let account = self.index_of(account);
        add_amount(&mut sample.levels, account, amount);
    }

    /// Gives a level of zero to the ledger's accounts that have none, since it leaves out empty ones.
    pub(super) fn add_empty_accounts(&self, sample: &mut Sample) {
        sample.levels.resize(self.accounts.len(), None);
        for (level, account) in sample.levels.iter_mut().zip(&self.accounts) {
            if account.step.is_some() {
                level.get_or_insert_default();
            }
        }
    }

    /// Sorts readings until an iteration is complete, or none is left.
    pub(super) fn next_sample(&mut self) -> Option<Sample> {
        loop {
            match self.waiting.pop_front()? {
                Reading::StepEnded(step, at) => {
                    let nanos = (at - self.step_start).as_nanos() as u64;
                    self.step_start = at;
                    self.add_visit(Visit { step, runs: 1, nanos });
                }
                Reading::Visit(visit) => self.add_visit(visit),
                Reading::Requests { count, in_flight } => {
                    (self.sample.count, self.sample.in_flight) = (count, Some(in_flight));
                }
                Reading::Flow(flow) => self.add_flow(flow),
                Reading::Field(index, value) => {
                    let fields = &mut self.sample.fields;
                    fields.resize(fields.len().max(index + 1), None);
                    fields[index] = Some(value).filter(|value| value.is_finite());
                }
                Reading::Ledger(account, reading) => self.add_level(account, reading),
                Reading::Spare(account, bytes) => {
                    let account = self.index_of(account);
                    self.spare.add(account, bytes);
                }
                Reading::Resumed(at) => self.step_start = at,
                Reading::IterationEnded(context) => {
                    (self.sample.gauges, self.sample.rooms) =
                        context.map(|c| *c).unwrap_or_default();
                    return Some(self.complete());
                }
            }
        }
    }

    fn add_visit(&mut self, visit: Visit) {
        let position = position_of(&mut self.visit_positions, visit.step);
        match self.sample.visits.get_mut(*position) {
            Some(seen) if seen.step == visit.step => seen.absorb(visit),
            _ => {
                *position = self.sample.visits.len();
                self.sample.visits.push(visit);
            }
        }
    }

    fn add_flow(&mut self, flow: Flow) {
        let known = self.flow_positions.iter().position(|(memory, _)| *memory == flow.memory);
        let index = known.unwrap_or_else(|| {
            self.flow_positions.push((flow.memory, Vec::new()));
            self.flow_positions.len() - 1
        });
        let position = position_of(&mut self.flow_positions[index].1, flow.step);
        match self.sample.flows.get_mut(*position) {
            Some(seen) if seen.step == flow.step && seen.memory == flow.memory => seen.absorb(flow),
            _ => {
                *position = self.sample.flows.len();
                self.sample.flows.push(flow);
            }
        }
    }

    pub(super) fn index_of(&mut self, account: Account) -> usize {
        *self.indices.entry(account).or_insert_with(|| {
            self.accounts.push(account);
            self.accounts.len() - 1
        })
    }

    /// Several threads may share an account, so their readings add up.
    fn add_level(&mut self, account: Account, reading: leakfinder_probe::Reading) {
        let account = self.index_of(account);
        let Sample { levels, aged, .. } = &mut self.sample;
        match reading {
            leakfinder_probe::Reading::Live(amount) => add_amount(levels, account, amount),
            leakfinder_probe::Reading::Aged { age, change } => {
                let (level, position) = self.aged.entry((account, age)).or_default();
                *level += change;
                let reading = Aged { account, age, bytes: level.bytes, blocks: level.blocks };
                match aged.get_mut(*position) {
                    Some(old) if old.account == account && old.age == age => *old = reading,
                    _ => {
                        *position = aged.len();
                        aged.push(reading);
                    }
                }
            }
        }
    }

    fn complete(&mut self) -> Sample {
        let sample = &mut self.sample;
        sample.levels.resize(self.accounts.len(), None);
        self.last_levels.resize(self.accounts.len(), 0);
        let accounts = self.accounts.iter().zip(&mut self.last_levels);
        for (level, (account, last_level)) in sample.levels.iter_mut().zip(accounts) {
            if account.step.is_none() {
                continue;
            }
            // The ledger is always read, and leaves out only its empty accounts.
            let level = level.get_or_insert_default();
            let before = std::mem::replace(last_level, level.last);
            // Of several requests, only the levels before the first and after the last are known.
            if sample.count > 1 {
                (level.floor, level.high) = (level.floor.min(before), level.high.max(before));
            }
        }
        sample.spare = self.spare.take();
        sample.nanos = (self.step_start - self.start).as_nanos() as u64;
        let next = Sample {
            first: sample.end(),
            count: 1,
            levels: Vec::with_capacity(sample.levels.len()),
            visits: Vec::with_capacity(sample.visits.len()),
            flows: Vec::with_capacity(sample.flows.len()),
            fields: Vec::with_capacity(sample.fields.len()),
            ..Sample::default()
        };
        std::mem::replace(sample, next)
    }
}

fn add_amount(levels: &mut Vec<Option<Level>>, account: usize, amount: Amount) {
    levels.resize(levels.len().max(account + 1), None);
    let level = levels[account].get_or_insert_default();
    *level = Level::new(level.last + amount.bytes, level.blocks + amount.blocks);
}

fn position_of(positions: &mut Vec<usize>, step: StepId) -> &mut usize {
    if step >= positions.len() {
        positions.resize(step + 1, 0);
    }
    &mut positions[step]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sample_of_several_requests_reaches_from_the_level_before_them_to_the_one_after() {
        let mut sampler = Sampler::new(Instant::now());
        let mut sample_of = |count, bytes| {
            let live = leakfinder_probe::Reading::Live(Amount { bytes, blocks: 1 });
            sampler.note(Reading::Ledger(Account { memory: Memory::Heap, step: Some(0) }, live));
            sampler.note(Reading::Requests { count, in_flight: 0 });
            sampler.note(Reading::IterationEnded(None));
            let sample = sampler.next_sample().unwrap();
            (sample.first..sample.end(), <[i64; 4]>::from(sample.level(0).unwrap()))
        };
        assert_eq!(sample_of(1, 100), (0..1, [100, 100, 100, 1]));
        assert_eq!(sample_of(8, 900), (1..9, [100, 900, 900, 1]));
        assert_eq!(sample_of(1, 1000), (9..10, [1000, 1000, 1000, 1]));
    }
}
