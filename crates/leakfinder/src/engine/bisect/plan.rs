//! What the trials measure and how long each must be, from the uncut loop's noise and pace.

use leakfinder_analysis::{Growth, Pace};
use leakfinder_recording::{Arrange, Memory, Recording};

const FEWEST_CUT: u64 = 4;
const MOST_CUT: u64 = 2000;
/// A trial is made long enough to bring its error under this share of the leak.
const WANTED_MARGIN: f64 = 0.3;
const SMALLEST_MARGIN: f64 = 0.05;
/// Just under a half, so that a result is always told from all or from nothing.
const LARGEST_MARGIN: f64 = 0.45;
/// A counter moves in the allocator's units, whatever its history shows.
const COUNTER_WOBBLE: f64 = 512.0;

pub(super) struct Plan {
    pub(super) targets: Vec<Target>,
    /// The whole iterations after the cut ones, enough for the slowest clean-up.
    pub(super) whole: u64,
    cut: u64,
    tolerance: f64,
}

/// A growing account. Only these are measured, so what a cut piles up elsewhere is not seen at all.
pub(super) struct Target {
    pub(super) account: usize,
    pub(super) memory: Memory,
    pub(super) rate: f64,
    pace: Pace,
    /// How much the floor of `whole` iterations strays from the last one's plus the rate.
    wobble: f64,
    /// Whether it gives back enough to need time for that.
    pub(super) settles: bool,
}

impl Plan {
    pub(super) fn new(recording: &Recording, leaking: &[Growth], turnover: u64) -> Self {
        let mut growing: Vec<Growth> = Vec::new();
        for part in leaking {
            match growing.iter_mut().find(|growth| growth.account == part.account) {
                Some(growth) => growth.trend.rate += part.trend.rate,
                None => growing.push(*part),
            }
        }
        for growth in &mut growing {
            // A trend sees a vector fill evenly, but a trial sees only its capacity.
            let spare = recording.samples.iter().flat_map(|sample| &sample.spare);
            let most = spare.filter(|spare| spare.0 == growth.account).map(|spare| spare.1).max();
            if most.is_some_and(|most| most as u64 >= growth.trend.total / 4) {
                growth.trend.pace = Pace::Doubling;
            }
        }
        let total: f64 = growing.iter().map(|growth| growth.trend.rate).sum();
        let tolerance = recording.run.tolerance as f64;
        // The keeper's own buffer, or a trickle beside the leak, would only lengthen each trial.
        let steady = growing
            .iter()
            .filter(|g| g.trend.pace != Pace::Doubling)
            .map(|g| g.trend.rate)
            .sum::<f64>();
        growing.retain(|growth| match growth.trend.pace {
            Pace::Doubling => steady < total / 2.0,
            Pace::Every(_) => growth.trend.rate >= (total / 50.0).min(tolerance.max(64.0)),
        });

        let settling =
            growing.iter().filter(|g| settles(g)).map(|g| g.trend.settling).max().unwrap_or(0);
        let whole =
            (settling + 1).min(recording.sampled_iterations() / 4).max(turnover).clamp(2, 256);
        let targets = growing.iter().map(|growth| Target::new(recording, growth, whole)).collect();
        let mut plan =
            Self { targets, whole, cut: FEWEST_CUT, tolerance: tolerance.min(total / 2.0) };
        let long_enough = |target: &Target| match target.pace {
            Pace::Every(gap) if target.is_lumpy() => 2 * gap,
            Pace::Every(gap) => (FEWEST_CUT * gap..MOST_CUT)
                .find(|&cut| target.error(cut, whole) <= WANTED_MARGIN)
                .unwrap_or(MOST_CUT),
            Pace::Doubling => FEWEST_CUT,
        };
        plan.cut = plan.targets.iter().map(long_enough).max().unwrap_or(FEWEST_CUT);
        plan
    }

    /// A buffer that doubles shows only in a trial as long as all that came before.
    pub(super) fn cut_iterations(&self, so_far: u64) -> u64 {
        let doubles = self.targets.iter().any(|target| target.pace == Pace::Doubling);
        if doubles { self.cut.max(so_far + 1) } else { self.cut }
    }

    fn margin(&self, target: &Target) -> f64 {
        let error =
            if target.is_lumpy() { LARGEST_MARGIN } else { target.error(self.cut, self.whole) };
        error.clamp(SMALLEST_MARGIN, LARGEST_MARGIN)
    }

    /// The growth per iteration, given the share of each target that came through.
    pub(super) fn bytes(&self, through: &[f64]) -> f64 {
        self.targets.iter().zip(through).map(|(target, share)| target.rate * share).sum()
    }

    /// By how many bytes per iteration two results differ beyond their errors; 0 if by too few to matter.
    pub(super) fn difference(&self, a: &[f64], b: &[f64]) -> f64 {
        let pairs = self
            .targets
            .iter()
            .zip(a.iter().zip(b))
            .map(|(target, (a, b))| (target, (a - b).abs()));
        let bytes: f64 = pairs
            .filter(|&(t, share)| share > self.margin(t))
            .map(|(t, share)| t.rate * share)
            .sum();
        if bytes >= self.tolerance { bytes } else { 0.0 }
    }

    /// Whether more came through than the uncut loop leaks.
    pub(super) fn exceeds_the_leak(&self, through: &[f64]) -> bool {
        self.targets
            .iter()
            .zip(through)
            .any(|(target, &share)| share > 1.25 + 2.0 * self.margin(target))
    }

    pub(super) fn still_grows(&self, through: &[f64]) -> bool {
        through.iter().any(|&share| share > WANTED_MARGIN)
    }
}

fn settles(growth: &Growth) -> bool {
    let Pace::Every(gap) = growth.trend.pace else { return true };
    growth.trend.noise as f64 > SMALLEST_MARGIN * growth.trend.rate * gap as f64
}

impl Target {
    fn new(recording: &Recording, growth: &Growth, whole: u64) -> Self {
        let rate = growth.trend.rate;
        let recent = recording
            .samples
            .iter()
            .rev()
            .take_while(|s| s.count == 1 && s.first > growth.trend.onset);
        let levels = recent
            .filter_map(|s| Some(s.level(growth.account)?.last as f64 - rate * s.first as f64));
        let levels: Vec<_> = levels.collect();
        let floors = levels
            .chunks_exact(whole as usize)
            .map(|run| run.iter().copied().fold(f64::MAX, f64::min));
        let floors: Vec<_> = floors.collect();
        let mut squares: Vec<_> =
            floors.windows(2).map(|pair| (pair[1] - pair[0]).powi(2)).collect();
        // The largest are single jumps.
        squares.arrange_by(f64::total_cmp);
        squares.truncate(squares.len() - squares.len() / 10);
        let wobble = (squares.iter().sum::<f64>() / squares.len().max(1) as f64).sqrt();
        let least = if growth.step.is_none() { COUNTER_WOBBLE } else { 0.0 };
        Self {
            account: growth.account,
            memory: growth.memory,
            rate,
            pace: growth.trend.pace,
            wobble: wobble.max(least),
            settles: settles(growth),
        }
    }

    /// Whether a trial holds so few of its rises that only their presence counts.
    pub(super) fn is_lumpy(&self) -> bool {
        !self.pace.is_steady()
    }

    /// Four standard errors of a trial, as a share of the leak.
    fn error(&self, cut: u64, whole: u64) -> f64 {
        4.0 * self.wobble * ((cut + whole) as f64 / whole as f64).sqrt() / (cut as f64 * self.rate)
    }
}
