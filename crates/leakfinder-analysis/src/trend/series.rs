//! Reads accounts as series: all their bytes, and those over each age.

use leakfinder_recording::{Aged, Level, Recording, Sample, in_key_order};
use rustc_hash::FxHashMap;

use super::floor::Floor;
use super::lasting::Lasting;
use super::pace::{Pace, Trend};
use crate::levels::Levels;

/// The floors of one account, or of the sum of several.
#[derive(Debug)]
pub(crate) struct Series {
    pub(crate) all: Class,
    /// Youngest first. One that is too old to have seen half of the run's births is left out.
    pub(crate) older: Vec<Class>,
}

/// The blocks over an age. Its iterations are those of their birth.
#[derive(Debug)]
pub(crate) struct Class {
    pub(crate) age: u64,
    pub(crate) bytes: Floor,
    pub(crate) blocks: Floor,
}

/// The readings of age classes, each with its sample.
type Readings<'a> = Vec<(&'a Sample, &'a Aged)>;

impl Series {
    /// The sum of `accounts`, which are in order.
    pub(crate) fn of(recording: &Recording, accounts: &[usize]) -> Self {
        let range = match (accounts.first(), accounts.last()) {
            (Some(&first), Some(&last)) => first..last + 1,
            _ => 0..0,
        };
        let mut readings = Readings::new();
        for sample in &recording.samples {
            for aged in sample.aged_of(range.clone()) {
                if accounts.binary_search(&aged.account).is_ok() {
                    readings.push((sample, aged));
                }
            }
        }
        Self::new(recording, accounts, readings)
    }

    /// Any figure, by iteration.
    pub(crate) fn of_readings(readings: &[(u64, Level)]) -> Self {
        Self { all: Class::new(0, readings, false), older: Vec::new() }
    }

    fn new(recording: &Recording, accounts: &[usize], aged: Readings<'_>) -> Self {
        let end = recording.sampled_iterations();
        let counts_blocks = accounts.iter().all(|&index| recording.accounts[index].step.is_some());
        let mut latest = FxHashMap::default();
        let mut classes = FxHashMap::<u32, Vec<(u64, Level)>>::default();
        for (sample, aged) in aged.into_iter().filter(|(_, aged)| u64::from(aged.age) <= end / 2) {
            let readings = classes.entry(aged.age).or_default();
            let old = latest
                .insert((aged.account, aged.age), *aged)
                .map_or((0, 0), |a| (a.bytes, a.blocks));
            let before = readings.last().map_or(Level::default(), |reading| reading.1);
            let bytes = before.last.saturating_add(aged.bytes - old.0);
            let now = Level::new(bytes, before.blocks.saturating_add(aged.blocks - old.1));
            // Only changes are recorded, so it stood still until the reading before.
            let at = born_by(aged.age, sample.end());
            let since = at.saturating_sub(Aged::period(aged.age).max(sample.count));
            readings.pop_if(|reading| reading.0 >= at);
            let is_gap = readings.last().is_none_or(|reading| reading.0 < since);
            readings.extend((is_gap && since < at).then_some((since, before)));
            readings.push((at, now));
        }
        let class = |(age, mut readings): (u32, Vec<(u64, Level)>)| {
            let last = readings.last().copied().filter(|last| last.0 < born_by(age, end));
            readings.extend(last.map(|(_, level)| (born_by(age, end), level)));
            Class::new(age.into(), &readings, true)
        };
        let mut older: Vec<_> = in_key_order(classes).into_iter().map(class).collect();
        // A class that no block has reached is empty, which is evidence too.
        let next = older.last().map_or(Aged::YOUNGEST, |class| 2 * class.age as u32);
        if recording.evidence.coverage.births && counts_blocks && u64::from(next) <= end / 2 {
            older.extend(
                is_timed(recording, accounts).then(|| class((next, vec![(0, Level::default())]))),
            );
        }
        let mut all =
            Class::new(0, &Levels::of_sum(recording, accounts.to_vec()).in_use(), counts_blocks);
        all.bytes.unordered = drained(recording);
        Self { all, older }
    }

    /// A class has no noise of its own, but whoever measures the account will meet the total's.
    pub(super) fn with_noise(&self, trend: Trend) -> Trend {
        let floor = &self.all.bytes;
        Trend { noise: floor.noise_since(0) as u64, settling: floor.settling, ..trend }
    }
}

/// How many requests have drained away at the end, where fewer than half as many began as ended.
/// Those that fail early or are cancelled end first, so their leak seems to stop that much sooner.
fn drained(recording: &Recording) -> u64 {
    let Some(left) = recording.samples.last().and_then(|sample| sample.in_flight) else { return 0 };
    let falls = recording.samples.iter().filter_map(|sample| {
        let fall = u64::from(sample.in_flight?.saturating_sub(left));
        (recording.sampled_iterations().saturating_sub(sample.end()) < 2 * fall).then_some(fall)
    });
    falls.max().unwrap_or(0)
}

/// Other threads' blocks get no age while another finder keeps their time.
fn is_timed(recording: &Recording, accounts: &[usize]) -> bool {
    let steps = accounts.iter().filter_map(|&account| recording.accounts[account].step);
    recording.evidence.coverage.overlapped_until.is_none()
        || steps.map(|step| recording.steps[step].role).all(|role| role.is_in_loop())
}

/// The latest iteration whose blocks a class had when it was last read before `end`.
fn born_by(age: u32, end: u64) -> u64 {
    (end - end % Aged::period(age)).saturating_sub(u64::from(age) + 1)
}

impl Floor {
    /// That of all the bytes that an account has in use.
    pub(crate) fn of(recording: &Recording, account: usize) -> Self {
        let counts_blocks = recording.accounts[account].step.is_some();
        Self::new(&Levels::of(recording, account).in_use(), counts_blocks)
    }
}

impl Class {
    pub(super) fn new(age: u64, readings: &[(u64, Level)], counts_blocks: bool) -> Self {
        let counts: Vec<_> =
            readings.iter().map(|&(at, level)| (at, Level::new(level.blocks, 0))).collect();
        Self { age, bytes: Floor::new(readings, counts_blocks), blocks: Floor::new(&counts, false) }
    }

    /// Corrects what was found in it for its coarse readings, and for the iterations too young for it.
    pub(super) fn in_iterations(&self, mut found: Lasting) -> Lasting {
        let (period, trend) = (Aged::period(self.age as u32), &mut found.trend);
        if trend.pace.gap().is_some_and(|gap| gap <= period) {
            trend.pace = Pace::Every((found.blocks_per_iteration.recip() as u64).clamp(1, period));
        }
        trend.total = trend.total.saturating_add((trend.rate * self.age as f64) as u64);
        found
    }
}
