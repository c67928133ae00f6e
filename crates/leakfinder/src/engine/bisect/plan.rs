//! What the trials measure and how long each must be, from the uncut loop's noise and pace.

use leakfinder_analysis::{Growth, Pace};
use leakfinder_recording::{Arrange, Memory, Recording};

/// The bounds on how many iterations a trial of steady growth cuts.
const FEWEST_CUT_ITERATIONS: u64 = 4;
const MOST_CUT_ITERATIONS: u64 = 2000;
/// A trial is made long enough to bring its error under this share of the leak.
const WANTED_MARGIN: f64 = 0.3;
/// Results that differ by less than this share of the leak count as equal, however quiet the loop.
const SMALLEST_MARGIN: f64 = 0.05;
/// Just under a half, so that no result can match both the whole leak and none of it.
const LARGEST_MARGIN: f64 = 0.45;
/// The least deviation of a counter, in bytes. A counter moves in the allocator's units, even if it
/// has looked smooth so far.
const COUNTER_DEVIATION: f64 = 512.0;

pub(super) struct Plan {
    pub(super) targets: Vec<Target>,
    /// How many whole iterations follow the cut ones: enough for the slowest clean-up.
    pub(super) whole_iterations: u64,
    /// How many iterations a trial cuts, unless a target doubles.
    cut_iterations: u64,
    /// The least difference between two results that matters, in bytes per iteration.
    tolerance: f64,
}

/// A growing account that the trials measure. What a cut piles up in other accounts is ignored.
pub(super) struct Target {
    pub(super) account: usize,
    pub(super) memory: Memory,
    pub(super) rate: f64,
    pace: Pace,
    /// The usual difference in bytes between the floors of two successive stretches of
    /// [`Plan::whole_iterations`], with the leak itself taken out.
    deviation: f64,
    /// True if the account frees enough memory late that a trial has to wait for that.
    pub(super) settles: bool,
}

impl Plan {
    /// `turnover` is for how many iterations a bounded holder keeps blocks of the growing accounts.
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
        // A leak may be spread over many accounts, so one of the usual size is no trickle.
        let trickle =
            (total / 50.0).min(tolerance.max(64.0)).min(total / growing.len() as f64 / 2.0);
        growing.retain(|growth| match growth.trend.pace {
            Pace::Doubling => steady < total / 2.0,
            Pace::Every(_) => growth.trend.rate >= trickle,
        });

        let settling =
            growing.iter().filter(|g| settles(g)).map(|g| g.trend.settling).max().unwrap_or(0);
        let whole =
            (settling + 1).min(recording.sampled_iterations() / 4).max(turnover).clamp(2, 256);
        let targets = growing.iter().map(|growth| Target::new(recording, growth, whole)).collect();
        let mut plan = Self {
            targets,
            whole_iterations: whole,
            cut_iterations: FEWEST_CUT_ITERATIONS,
            tolerance: tolerance.min(total / 2.0),
        };
        let long_enough = |target: &Target| match target.pace {
            Pace::Every(gap) if target.is_intermittent() => 2 * gap,
            Pace::Every(gap) => (FEWEST_CUT_ITERATIONS * gap..MOST_CUT_ITERATIONS)
                .find(|&cut| target.error(cut, whole) <= WANTED_MARGIN)
                .unwrap_or(MOST_CUT_ITERATIONS),
            Pace::Doubling => FEWEST_CUT_ITERATIONS,
        };
        plan.cut_iterations =
            plan.targets.iter().map(long_enough).max().unwrap_or(FEWEST_CUT_ITERATIONS);
        plan
    }

    /// How many iterations to cut in a trial that begins after `so_far` iterations. A buffer that
    /// doubles is sure to grow only in a trial that is longer than the whole run before it.
    pub(super) fn cut_iterations_after(&self, so_far: u64) -> u64 {
        let doubles = self.targets.iter().any(|target| target.pace == Pace::Doubling);
        if doubles { self.cut_iterations.max(so_far + 1) } else { self.cut_iterations }
    }

    /// The share of the target's leak by which a result may be wrong.
    fn margin(&self, target: &Target) -> f64 {
        let error = if target.is_intermittent() {
            LARGEST_MARGIN
        } else {
            target.error(self.cut_iterations, self.whole_iterations)
        };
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

    /// True if far more came through than the uncut loop leaks, so that the cut itself causes growth.
    pub(super) fn exceeds_the_leak(&self, through: &[f64]) -> bool {
        self.targets
            .iter()
            .zip(through)
            .any(|(target, &share)| share > 1.25 + 2.0 * self.margin(target))
    }

    /// True if any target has grown by more than a trial's error.
    pub(super) fn still_grows(&self, through: &[f64]) -> bool {
        through.iter().any(|&share| share > WANTED_MARGIN)
    }
}

/// See [`Target::settles`].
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
        // The largest tenth is left out, so that a single jump does not count as noise.
        squares.arrange_by(f64::total_cmp);
        squares.truncate(squares.len() - squares.len() / 10);
        let deviation = (squares.iter().sum::<f64>() / squares.len().max(1) as f64).sqrt();
        let least = if growth.step.is_none() { COUNTER_DEVIATION } else { 0.0 };
        Self {
            account: growth.account,
            memory: growth.memory,
            rate,
            pace: growth.trend.pace,
            deviation: deviation.max(least),
            settles: settles(growth),
        }
    }

    /// True if the account rises so seldom that a trial can tell only whether it rose, not how fast.
    pub(super) fn is_intermittent(&self) -> bool {
        !self.pace.is_steady()
    }

    /// Four standard errors of a trial, as a share of the leak.
    fn error(&self, cut: u64, whole: u64) -> f64 {
        4.0 * self.deviation * ((cut + whole) as f64 / whole as f64).sqrt()
            / (cut as f64 * self.rate)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::fixtures::{RATE, growth_of, leak, recording, steady_growth};

    const STEADY: Pace = Pace::Every(1);

    fn plan_for(leaking: &[Growth]) -> Plan {
        Plan::new(&recording(leak(100)), leaking, 0)
    }

    /// The accounts that are measured, of those that grow at these rates and paces.
    fn measured(growing: [(f64, Pace); 2]) -> Vec<usize> {
        let leaking =
            [0, 1].map(|account| growth_of(account, growing[account].0, growing[account].1));
        plan_for(&leaking).targets.iter().map(|target| target.account).collect()
    }

    /// The plan for a leak whose level is `swing` bytes higher in every second pair of iterations.
    fn noisy_plan(swing: i64) -> Plan {
        let levels = (0..).zip(leak(100)).map(|(i, level)| level + swing * (i / 2 % 2));
        Plan::new(&recording(levels), &[steady_growth()], 0)
    }

    #[test]
    fn the_parts_of_one_account_are_one_target() {
        let plan = plan_for(&[growth_of(0, 3000.0, STEADY), growth_of(0, 1096.0, STEADY)]);
        assert_eq!(plan.targets.len(), 1);
        assert_eq!(plan.bytes(&[0.5]), 2048.0);
    }

    #[test]
    fn a_trickle_is_dropped_if_it_is_under_a_fiftieth_of_the_leak_and_under_the_tolerance() {
        assert_eq!(measured([(4901.0, STEADY), (99.0, STEADY)]), [0]);
        assert_eq!(measured([(4900.0, STEADY), (100.0, STEADY)]), [0, 1]);
        assert_eq!(measured([(1e6, STEADY), (1023.0, STEADY)]), [0]);
        assert_eq!(measured([(1e6, STEADY), (1024.0, STEADY)]), [0, 1]);
    }

    #[test]
    fn a_leak_that_is_spread_over_many_accounts_is_measured_in_all() {
        let leaking: Vec<_> = (0..60).map(|account| growth_of(account, 512.0, STEADY)).collect();
        assert_eq!(plan_for(&leaking).targets.len(), 60);
    }

    #[test]
    fn a_doubling_buffer_is_measured_only_if_it_is_most_of_the_leak() {
        assert_eq!(measured([(4000.0, STEADY), (4000.0, Pace::Doubling)]), [0]);
        assert_eq!(measured([(4000.0, STEADY), (4001.0, Pace::Doubling)]), [0, 1]);
    }

    #[test]
    fn a_vector_with_much_spare_capacity_gets_a_trial_longer_than_the_run() {
        let cut_with = |spare| {
            let mut recording = recording(leak(100));
            recording.samples[50].spare = vec![(0, spare)];
            Plan::new(&recording, &[steady_growth()], 0).cut_iterations_after(100)
        };
        assert_eq!([25 * RATE - 1, 25 * RATE].map(cut_with), [4, 101]);
    }

    #[test]
    fn a_trial_spans_four_rises_of_steady_growth_and_two_of_rare_growth() {
        let cut_with =
            |gap| plan_for(&[growth_of(0, RATE as f64, Pace::Every(gap))]).cut_iterations;
        assert_eq!([1, 3, 4, 50].map(cut_with), [4, 12, 8, 100]);
    }

    #[test]
    fn noise_lengthens_a_trial_up_to_a_limit() {
        assert_eq!(
            [0, RATE, 100 * RATE].map(|swing| noisy_plan(swing).cut_iterations),
            [4, 91, 2000]
        );
    }

    #[test]
    fn a_single_jump_is_not_noise() {
        let levels =
            (0..).zip(leak(100)).map(|(i, level)| level + if i < 50 { 0 } else { 1 << 20 });
        assert_eq!(Plan::new(&recording(levels), &[steady_growth()], 0).cut_iterations, 4);
    }

    #[test]
    fn a_counter_is_never_taken_to_be_free_of_noise() {
        let deviation = |step| plan_for(&[Growth { step, ..steady_growth() }]).targets[0].deviation;
        assert_eq!([steady_growth().step, None].map(deviation), [0.0, COUNTER_DEVIATION]);
    }

    #[test]
    fn whole_iterations_outlast_clean_up_that_matters_but_not_a_quarter_of_the_run() {
        let whole = |noise, settling| {
            let mut growth = steady_growth();
            (growth.trend.noise, growth.trend.settling) = (noise, settling);
            plan_for(&[growth]).whole_iterations
        };
        assert_eq!([whole(204, 9), whole(205, 9), whole(205, 90)], [2, 10, 25]);
    }

    #[test]
    fn whole_iterations_outlast_a_bounded_neighbour_up_to_a_limit() {
        let recording = recording(leak(100));
        let whole = |turnover| Plan::new(&recording, &[steady_growth()], turnover).whole_iterations;
        assert_eq!([0, 60, 1000].map(whole), [2, 60, 256]);
    }

    #[test]
    fn results_differ_only_beyond_both_the_margin_and_the_tolerance() {
        let plan = plan_for(&[steady_growth()]);
        assert_eq!([0.24, 0.25].map(|share| plan.difference(&[0.0], &[share])), [0.0, 1024.0]);
        let plan = noisy_plan(100 * RATE);
        assert_eq!([0.45, 0.5].map(|share| plan.difference(&[share], &[0.0])), [0.0, 2048.0]);
    }

    #[test]
    fn a_noisy_loop_needs_more_growth_to_exceed_its_leak() {
        assert_eq!(
            [1.34, 1.36].map(|share| noisy_plan(0).exceeds_the_leak(&[share])),
            [false, true]
        );
        let plan = noisy_plan(100 * RATE);
        assert_eq!([2.14, 2.16].map(|share| plan.exceeds_the_leak(&[share])), [false, true]);
    }

    #[test]
    fn the_loop_still_grows_if_any_target_does() {
        let plan = plan_for(&[steady_growth(), Growth { account: 1, ..steady_growth() }]);
        assert_eq!([0.3, 0.31].map(|share| plan.still_grows(&[0.0, share])), [false, true]);
    }
}
