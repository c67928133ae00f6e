//! Reads figures off a recording's samples.

use leakfinder_recording::{Gauges, Level, Memory, Place, Recording, Room, Sample};
use rustc_hash::FxHashMap;

/// The levels of one account, or of the sum of several, over a run or a part of it.
///
/// The analysis reads accounts only through this type.
#[derive(Clone)]
pub(crate) struct Levels<'a> {
    samples: &'a [Sample],
    /// In ascending order.
    accounts: Vec<usize>,
    has_counter: bool,
}

impl<'a> Levels<'a> {
    pub(crate) fn of(recording: &'a Recording, account: usize) -> Self {
        Self::of_sum(recording, vec![account])
    }

    /// The sum of `accounts`, which are in ascending order.
    pub(crate) fn of_sum(recording: &'a Recording, accounts: Vec<usize>) -> Self {
        let has_counter = accounts.iter().any(|&index| recording.accounts[index].step.is_none());
        Self { samples: &recording.samples, accounts, has_counter }
    }

    /// All that the ledger holds of the chosen memories. Counters are no part of that.
    pub(crate) fn of_ledger(recording: &'a Recording, is_chosen: impl Fn(Memory) -> bool) -> Self {
        Self::of_sum(recording, ledger_accounts(recording, is_chosen))
    }

    /// The part from the sample that has `iteration` to the end.
    pub(crate) fn since(&self, iteration: u64) -> Self {
        let start = self.samples.partition_point(|sample| sample.end() <= iteration);
        Self { samples: &self.samples[start..], ..self.clone() }
    }

    /// The part that had ended when `iteration` began.
    pub(crate) fn before(&self, iteration: u64) -> Self {
        let end = self.samples.partition_point(|sample| sample.end() <= iteration);
        Self { samples: &self.samples[..end], ..self.clone() }
    }

    /// The level in one sample, or `None` if none of the accounts was read in it.
    pub(crate) fn at(&self, sample: &Sample) -> Option<Level> {
        let levels = self.accounts.iter().filter_map(|&account| sample.level(account));
        levels.reduce(|a, b| Level {
            floor: a.floor.saturating_add(b.floor),
            high: a.high.saturating_add(b.high),
            last: a.last.saturating_add(b.last),
            blocks: a.blocks.saturating_add(b.blocks),
        })
    }

    /// The level in one sample, with 0 for no reading. That is right for the ledger, which opens an
    /// account when it first holds something.
    pub(crate) fn at_or_empty(&self, sample: &Sample) -> Level {
        self.at(sample).unwrap_or_default()
    }

    /// The levels that were read, oldest first.
    pub(crate) fn readings(&self) -> impl DoubleEndedIterator<Item = Level> {
        self.samples.iter().filter_map(|sample| self.at(sample))
    }

    /// The bytes of the first reading and of the last.
    pub(crate) fn first_and_last(&self) -> Option<(i64, i64)> {
        Some((self.readings().next()?.last, self.readings().next_back()?.last))
    }

    /// The levels by iteration, less the spare capacity of buffers: a vector doubles now and then,
    /// but is filled evenly. A counter has a level only where it was read.
    pub(crate) fn in_use(&self) -> Vec<(u64, Level)> {
        let mut in_use = Vec::with_capacity(self.samples.len());
        let mut spare_by_account = FxHashMap::default();
        let mut spare = 0;
        for sample in self.samples {
            let earlier_spare = spare;
            if !sample.spare.is_empty() {
                for &(account, bytes) in &sample.spare {
                    if self.accounts.binary_search(&account).is_ok() {
                        spare_by_account.insert(account, bytes);
                    }
                }
                spare = spare_by_account.values().copied().fold(0, i64::saturating_add);
            }
            let level = match self.at(sample) {
                Some(level) => level,
                None if self.has_counter => continue,
                None => Level::default(),
            };
            // Within a merged sample, the spare capacity lay between its two ends.
            let at_start = if sample.count == 1 { spare } else { earlier_spare };
            let last = level.last.saturating_sub(spare);
            let floor = level.floor.saturating_sub(at_start.min(spare)).min(last);
            let high = level.high.saturating_sub(at_start.max(spare)).max(last);
            in_use.push((sample.first, Level { floor, high, last, blocks: level.blocks }));
        }
        in_use
    }
}

/// The ledger's accounts of the chosen memories, in ascending order.
pub(crate) fn ledger_accounts(
    recording: &Recording,
    is_chosen: impl Fn(Memory) -> bool,
) -> Vec<usize> {
    let mut chosen = Vec::new();
    for (index, account) in recording.accounts.iter().enumerate() {
        if account.step.is_some() && is_chosen(account.memory) {
            chosen.push(index);
        }
    }
    chosen
}

pub(crate) fn samples_since(recording: &Recording, iteration: u64) -> &[Sample] {
    &recording.samples[recording.samples.partition_point(|sample| sample.end() <= iteration)..]
}

pub(crate) fn last_gauges(recording: &Recording) -> Option<(&Sample, &Gauges)> {
    recording.samples.iter().rev().find_map(|sample| Some((sample, sample.gauges.as_ref()?)))
}

pub(crate) fn last_room(recording: &Recording, place: Place) -> Option<(&Sample, Room)> {
    let room = |sample: &Sample| sample.rooms.iter().copied().find(|room| room.place == place);
    recording.samples.iter().rev().find_map(|sample| Some((sample, room(sample)?)))
}

/// The change of resident memory that no file backs, from the end of an iteration on.
pub(crate) fn resident_change(recording: &Recording, since: u64) -> Option<f64> {
    let gauges = samples_since(recording, since).iter().filter_map(|s| s.gauges.as_ref());
    let mut resident =
        gauges.filter_map(|g| Some(g.resident()? as f64 - g.own.unwrap_or(0) as f64));
    let first = resident.next()?;
    Some(resident.next_back()? - first)
}
