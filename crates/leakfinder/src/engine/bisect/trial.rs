//! Runs one round: cut iterations, then whole ones, and measures what stayed.

use leakfinder_recording::Sample;

use super::plan::Plan;

pub(super) enum Progress {
    Running,
    /// The share of each target's leak that came through.
    Done(Vec<f64>),
}

pub(super) struct Runner {
    cut: u64,
    done: u64,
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
            cut: 0,
            done: 0,
            rounds: 0,
            before: filled(0.0),
            after_cuts: filled(0.0),
            floor: filled(f64::MAX),
        }
    }

    pub(super) fn restart(&mut self, cut: u64) {
        (self.cut, self.done, self.rounds) = (cut, 0, self.rounds + 1);
        self.floor.fill(f64::MAX);
    }

    pub(super) fn is_first(&self) -> bool {
        self.rounds == 0
    }

    pub(super) fn is_cutting(&self) -> bool {
        self.done < self.cut
    }

    /// Makes the iteration that is ending the last cut one.
    pub(super) fn stop_cutting(&mut self) {
        self.cut = self.cut.min(self.done + 1);
    }

    pub(super) fn cut_iterations(&self) -> u64 {
        self.cut
    }

    pub(super) fn iteration_ended(&mut self, plan: &Plan, sample: &Sample) -> Progress {
        self.done += 1;
        let whole = self.done.saturating_sub(self.cut);
        let is_last = whole >= plan.whole;
        let mut through = Vec::new();
        for (index, target) in plan.targets.iter().enumerate() {
            let level = sample.level(target.account).map_or(0.0, |level| level.last as f64);
            if whole == 0 {
                self.after_cuts[index] = level;
                continue;
            }
            // A lumpy leak's rise in the whole iterations is kept out by `after_cuts` instead.
            let rate = if target.is_lumpy() { 0.0 } else { target.rate };
            self.floor[index] = self.floor[index].min(level - rate * whole as f64);
            if is_last {
                let stayed = self.floor[index].min(self.after_cuts[index]) - self.before[index];
                let share = (stayed / (target.rate * self.cut.max(1) as f64)).max(0.0);
                through.push(if target.is_lumpy() { f64::from(share > 0.15) } else { share });
                let carried = self.floor[index] + rate * whole as f64;
                self.before[index] = if target.is_lumpy() && (plan.whole <= 2 || !target.settles) {
                    level
                } else {
                    carried
                };
            }
        }
        if is_last { Progress::Done(through) } else { Progress::Running }
    }
}
