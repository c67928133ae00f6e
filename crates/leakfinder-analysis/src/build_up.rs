//! The largest stretch over which an account rose, whether or not that lasted.

use leakfinder_recording::{Recording, StepRole};
use rustc_hash::FxHashMap;

use crate::counters::are_frees_missed;
use crate::growth::Growth;
use crate::levels::Levels;
use crate::trend::{JUMP, Pace, Trend, median};

/// Lazily built state makes fewer new highs than this.
pub const FEWEST_HIGHS: usize = 4;
/// A value of a random size all but never makes this many before it falls back.
const SURE_HIGHS: usize = 8;
/// It has filled once it has this share of its bytes. The rest is drift.
const FILLED: f64 = 0.95;

/// Memory that rose over several iterations, and then stopped or was given back.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct BuildUp {
    /// How it rose.
    pub growth: Growth,
    /// The iteration at which it had filled.
    pub until: u64,
    /// Whether it, or another of at least half its size, was given back.
    pub is_cycle: bool,
    /// Whether the levels alone rule out chance.
    pub(crate) is_sure: bool,
    /// Whether it has stood still or fallen since, so that it is known to be no leak.
    pub(crate) is_over: bool,
}

impl BuildUp {
    /// Whether most of it is live at the end of the recording, so that a snapshot would show it.
    pub fn is_in_place(&self, recording: &Recording) -> bool {
        let recent = recording
            .samples
            .iter()
            .rev()
            .take(2 * (self.until + 1 - self.growth.trend.onset) as usize);
        let mut levels = recent.filter_map(|sample| sample.level(self.growth.account));
        let Some(now) = levels.next() else { return false };
        let lowest = levels.map(|level| level.floor).min().unwrap_or(now.last);
        !self.is_cycle || now.last - lowest >= self.growth.trend.total as i64 / 2
    }
}

/// A stretch that ends when half of what it gained has been given back.
#[derive(Default)]
struct Climb {
    start: u64,
    base: f64,
    /// Each new high: its iteration, how many iterations it stands for, and by how much it is higher.
    highs: Vec<(u64, u64, f64)>,
    gain: f64,
}

impl Climb {
    /// Its highs, with the usual size in place of a jump.
    fn without_jumps(&self) -> impl Iterator<Item = (u64, f64)> + Clone {
        let usual = median(self.highs.iter().map(|&(_, count, rise)| rise / count as f64));
        let is_jump = move |count: u64, rise: f64| count == 1 && rise > JUMP * usual;
        self.highs
            .iter()
            .map(move |&(at, count, rise)| (at, if is_jump(count, rise) { usual } else { rise }))
    }

    fn bytes(&self) -> f64 {
        let is_long_enough =
            self.highs.iter().map(|high| high.1 as usize).sum::<usize>() >= FEWEST_HIGHS;
        if is_long_enough { self.without_jumps().map(|high| high.1).sum() } else { 0.0 }
    }
}

/// That of each account of the ledger, apart from what `growing` explains.
pub(crate) fn build_ups(recording: &Recording, growing: &[Growth]) -> Vec<BuildUp> {
    let mut leaks = FxHashMap::default();
    for growth in growing.iter().filter(|growth| !growth.is_spread) {
        leaks.entry(growth.account).or_insert(growth);
    }
    let of = |account: usize| {
        let leak = leaks.get(&account);
        let role = recording.steps[recording.accounts[account].step?].role;
        let is_other = role == StepRole::Thread && recording.run.this_thread_only;
        let is_explained = leak.is_some_and(|leak| leak.is_surge || leak.trend.quickening > 0.0);
        (role != StepRole::BeforeLoop && !is_other && !is_explained).then_some(())?;
        build_up(recording, account, leak.map(|leak| leak.trend), role.is_in_loop())
    };
    let is_real = |&BuildUp { growth, until, .. }: &BuildUp| {
        !are_frees_missed(recording, growth.memory, growth.trend.onset..until)
    };
    (0..recording.accounts.len()).filter_map(of).filter(is_real).collect()
}

fn build_up(
    recording: &Recording,
    account: usize,
    leak: Option<Trend>,
    starts_empty: bool,
) -> Option<BuildUp> {
    let readings = Levels::of(recording, account).in_use();
    let base = if starts_empty { 0.0 } else { readings.first()?.1.floor as f64 };
    let (mut climb, mut previous) = (Climb { base, ..Climb::default() }, None);
    let (mut best, mut given_back) = (Climb::default(), 0.0_f64);
    for (at, level) in readings {
        let leaked =
            leak.map_or(0.0, |leak| leak.rate * (at + 1).saturating_sub(leak.onset) as f64);
        let gain = level.floor as f64 - leaked - climb.base;
        let count = previous.replace(at).map_or(1, |previous| at - previous);
        if gain > climb.gain {
            climb.highs.push((at, count, gain - std::mem::replace(&mut climb.gain, gain)));
        } else if gain <= climb.gain / 2.0 {
            let next = Climb { start: at + 1, base: climb.base + gain, ..Climb::default() };
            let ended = std::mem::replace(&mut climb, next);
            let bytes = ended.bytes();
            if bytes > given_back {
                (best, given_back) = (ended, bytes);
            }
        }
    }
    let is_latest = climb.bytes() > given_back;
    let best = if is_latest { climb } else { best };
    let bytes = Some(best.bytes()).filter(|&bytes| bytes > 0.0)?;
    let mut so_far = 0.0;
    let (highs, (until, _)) = best.without_jumps().enumerate().find(|&(_, (_, rise))| {
        so_far += rise;
        so_far >= FILLED * bytes
    })?;
    let span = until + 1 - best.start;
    let gap = span.div_ceil(best.highs[..=highs].iter().map(|high| high.1).sum());
    let is_cycle = given_back >= bytes / 2.0;
    let still_for = recording.sampled_iterations() - 1 - until;
    let trend = Trend::steady(so_far / span as f64, best.start, bytes as u64);
    Some(BuildUp {
        growth: Growth::new(recording, account, Trend { pace: Pace::Every(gap), ..trend }),
        until,
        is_cycle,
        is_sure: best.highs.len() >= SURE_HIGHS,
        is_over: is_cycle || still_for > 2 * gap + span / 10,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{leaking_run, run_of, steady};

    /// The build-up's bytes, whether it is a cycle, and whether it is over.
    fn of(level: fn(u64) -> u64) -> Option<(u64, bool, bool)> {
        let build_up = build_ups(&run_of(100, level), &[]).pop()?;
        Some((build_up.growth.trend.total, build_up.is_cycle, build_up.is_over))
    }

    #[test]
    fn a_climb_is_given_back_or_stops_or_goes_on() {
        assert_eq!(of(|i| 100 * (i % 20 + 1)), Some((2000, true, true)));
        assert_eq!(of(|i| 100 * (i + 1).min(50)), Some((5000, false, true)));
        assert_eq!(of(|i| 100 * (i + 1)), Some((10_000, false, false)));
    }

    #[test]
    fn lazy_state_a_jump_and_a_known_leak_are_no_part_of_one() {
        assert_eq!(of(|i| 100 * (i + 1).min(3)), None);
        assert_eq!(
            of(|i| 100 * (i + 1).min(50) + 90_000 * u64::from(i > 9)),
            Some((5000, false, true))
        );
        assert_eq!(build_ups(&leaking_run(100), &[steady(100)]), []);
    }
}
