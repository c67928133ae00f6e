//! Runs one round: cut iterations, then whole ones, and measures what stayed.

use leakfinder_recording::Sample;

use super::plan::Plan;

/// An intermittent leak has come through whole if more than this share of it has, and otherwise not
/// at all.
const LEAST_INTERMITTENT_SHARE: f64 = 0.15;

pub(super) enum Progress {
    Running,
    /// The share of each target's leak that came through.
    Done(Vec<f64>),
}

pub(super) struct Runner {
    /// How many iterations this round cuts, and how many of all its iterations have ended.
    cut_iterations: u64,
    ended_iterations: u64,
    /// How many rounds came before this one.
    rounds: u32,
    /// By target: the floor before the round, and the level after its last cut iteration.
    before: Vec<f64>,
    after_cuts: Vec<f64>,
    /// By target: the lowest level in the whole iterations, less what those leaked themselves.
    floor: Vec<f64>,
}

impl Runner {
    /// The first round has no cut iterations, and only finds the floor.
    pub(super) fn new(plan: &Plan) -> Self {
        let filled = |value| vec![value; plan.targets.len()];
        Self {
            cut_iterations: 0,
            ended_iterations: 0,
            rounds: 0,
            before: filled(0.0),
            after_cuts: filled(0.0),
            floor: filled(f64::MAX),
        }
    }

    /// Begins the next round.
    pub(super) fn restart(&mut self, cut_iterations: u64) {
        (self.cut_iterations, self.ended_iterations, self.rounds) =
            (cut_iterations, 0, self.rounds + 1);
        self.floor.fill(f64::MAX);
    }

    pub(super) fn is_first(&self) -> bool {
        self.rounds == 0
    }

    pub(super) fn is_cutting(&self) -> bool {
        self.ended_iterations < self.cut_iterations
    }

    /// Makes the iteration that is ending the last cut one.
    pub(super) fn stop_cutting(&mut self) {
        self.cut_iterations = self.cut_iterations.min(self.ended_iterations + 1);
    }

    pub(super) fn cut_iterations(&self) -> u64 {
        self.cut_iterations
    }

    pub(super) fn iteration_ended(&mut self, plan: &Plan, sample: &Sample) -> Progress {
        self.ended_iterations += 1;
        let whole = self.ended_iterations.saturating_sub(self.cut_iterations);
        let is_last = whole >= plan.whole_iterations;
        let mut through = Vec::new();
        for (index, target) in plan.targets.iter().enumerate() {
            let level = sample.level(target.account).map_or(0.0, |level| level.last as f64);
            if whole == 0 {
                self.after_cuts[index] = level;
                continue;
            }
            // An intermittent leak has no even rate to subtract. If it rises in the whole
            // iterations, `after_cuts` keeps that out of the result.
            let rate = if target.is_intermittent() { 0.0 } else { target.rate };
            self.floor[index] = self.floor[index].min(level - rate * whole as f64);
            if is_last {
                let stayed = self.floor[index].min(self.after_cuts[index]) - self.before[index];
                let share = (stayed / (target.rate * self.cut_iterations.max(1) as f64)).max(0.0);
                through.push(if target.is_intermittent() {
                    f64::from(share > LEAST_INTERMITTENT_SHARE)
                } else {
                    share
                });
                let floor_at_end = self.floor[index] + rate * whole as f64;
                self.before[index] = if target.is_intermittent()
                    && (plan.whole_iterations <= 2 || !target.settles)
                {
                    level
                } else {
                    floor_at_end
                };
            }
        }
        if is_last { Progress::Done(through) } else { Progress::Running }
    }
}

#[cfg(test)]
mod tests {
    use leakfinder_analysis::Pace;

    use super::*;
    use crate::engine::fixtures::{growth_of, recording, sample};

    /// A runner for a leak of 100 bytes per iteration, with two whole iterations in each round. Its
    /// first round has ended at a level of 1,000.
    fn after_first_round(gap: u64) -> (Plan, Runner) {
        let plan = Plan::new(&recording([]), &[growth_of(0, 100.0, Pace::Every(gap))], 0);
        let mut runner = Runner::new(&plan);
        assert!(runner.is_first() && !runner.is_cutting());
        run(&plan, &mut runner, &[900, 1000]);
        (plan, runner)
    }

    /// The share that came through in a round with these levels, which must end with the last one.
    fn run(plan: &Plan, runner: &mut Runner, levels: &[i64]) -> f64 {
        for (index, &level) in levels.iter().enumerate() {
            if let Progress::Done(through) = runner.iteration_ended(plan, &sample(0, level)) {
                assert_eq!(index + 1, levels.len());
                return through[0];
            }
        }
        panic!("the round has not ended");
    }

    /// The result of four cut iterations and two whole ones, for rises `gap` iterations apart.
    fn share(gap: u64, levels: [i64; 6]) -> f64 {
        let (plan, mut runner) = after_first_round(gap);
        runner.restart(4);
        run(&plan, &mut runner, &levels)
    }

    #[test]
    fn only_what_the_cut_iterations_have_added_comes_through() {
        assert_eq!(share(1, [1000, 1000, 1000, 1000, 1100, 1200]), 0.0);
        assert_eq!(share(1, [1050, 1100, 1150, 1200, 1300, 1400]), 0.5);
        assert_eq!(share(1, [1100, 1200, 1300, 1400, 1500, 1600]), 1.0);
    }

    #[test]
    fn what_the_whole_iterations_clean_up_does_not_come_through() {
        assert_eq!(share(1, [2000, 3000, 4000, 5000, 5100, 1200]), 0.0);
    }

    #[test]
    fn a_fall_counts_as_no_growth() {
        assert_eq!(share(1, [500, 500, 500, 500, 600, 700]), 0.0);
    }

    #[test]
    fn an_intermittent_leak_comes_through_whole_or_not_at_all() {
        assert_eq!([1060, 1061].map(|level| share(10, [level; 6])), [0.0, 1.0]);
        assert_eq!(share(10, [1000, 1000, 1000, 1000, 2000, 2000]), 0.0);
    }

    #[test]
    fn a_round_is_measured_from_the_end_of_the_one_before() {
        for (gap, levels) in [(1, [1100, 1200, 1300]), (10, [2000, 2000, 3000])] {
            let (plan, mut runner) = after_first_round(gap);
            runner.restart(1);
            assert_eq!(run(&plan, &mut runner, &levels), 1.0);
            runner.restart(1);
            assert_eq!(run(&plan, &mut runner, &[0, 100, 200].map(|rise| levels[2] + rise)), 0.0);
        }
    }

    #[test]
    fn cutting_can_be_stopped_with_the_running_iteration() {
        let (plan, mut runner) = after_first_round(1);
        runner.restart(4);
        runner.iteration_ended(&plan, &sample(0, 1100));
        runner.stop_cutting();
        assert!(runner.is_cutting() && !runner.is_first());
        runner.iteration_ended(&plan, &sample(0, 1200));
        assert!(!runner.is_cutting());
        assert_eq!((run(&plan, &mut runner, &[1300, 1400]), runner.cut_iterations()), (1.0, 2));
    }
}
