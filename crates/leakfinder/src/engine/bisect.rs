//! Proves the leaking step by cutting iterations short, in one run.
//!
//! The uncut loop is measured first. Then each trial cuts some iterations at one place, runs a few
//! whole ones so that skipped clean-up catches up, and sees how much of the leak came through.

mod plan;
mod range;
mod trial;

use leakfinder_analysis::{MIN_ITERATIONS, current_leaks, growth, leaking, turnover};
use leakfinder_recording::{
    Bisection, BisectionEnd, Recording, Sample, StepId, Trial, TrialOutcome,
};

use plan::Plan;
use range::Ranges;
use trial::{Progress, Runner};

/// The iterator's `size_hint`.
pub(crate) type Remaining = (usize, Option<usize>);

/// How a watched loop ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Exit {
    Exhausted,
    /// By `break`, `?`, `return` or an adapter such as `take`.
    Left,
    Panicked,
}

/// The longer the uncut loop is watched, the less likely a filling buffer is taken for a leak.
const SHORT_BASELINE: u64 = 2 * MIN_ITERATIONS;
const BLIND_BASELINE: u64 = 120;
const LONG_BASELINE: u64 = 400;
const LONGEST_BASELINE: u64 = 5000;
/// The search stops when this share of a limit is in use.
const FULL: f64 = 0.9;

pub(crate) struct Bisector {
    evidence: Bisection,
    exits: bool,
    /// By step: in how many uncut iterations it offered a cut, and the last of those.
    offers: Vec<(u64, u64)>,
    iteration: u64,
    loops: u32,
    last_exit: Option<Exit>,
    search: Option<Search>,
    has_cut: bool,
    done: bool,
    /// The host's and each device's use after the last iteration.
    used: Vec<u64>,
}

struct Search {
    plan: Plan,
    ranges: Ranges,
    runner: Runner,
    /// The index of the cut on trial, and whether this is its second round.
    trial: Option<(usize, bool)>,
    /// Whether the running iteration has been cut, and whether it went on all the same.
    was_cut: bool,
    went_on: bool,
}

impl Bisector {
    pub(crate) fn new(exits: bool) -> Self {
        Self {
            evidence: Bisection::default(),
            exits,
            offers: Vec::new(),
            iteration: 0,
            loops: 0,
            last_exit: None,
            search: None,
            has_cut: false,
            done: false,
            used: Vec::new(),
        }
    }

    pub(crate) fn evidence(&self) -> &Bisection {
        &self.evidence
    }

    /// Whether the loop has ceased to be the user's own.
    pub(crate) fn has_cut(&self) -> bool {
        self.has_cut
    }

    pub(crate) fn is_on_trial(&self) -> bool {
        self.search.is_some()
    }

    pub(crate) fn must_exit(&self) -> bool {
        self.exits && self.done
    }

    pub(crate) fn enter_loop(&mut self) {
        self.loops += 1;
        self.last_exit = None;
    }

    /// Returns whether the process must end here, before later code can save a damaged model.
    /// Only a loop that has had several epochs is trusted to have another.
    pub(crate) fn leave_loop(&mut self, exit: Exit) -> bool {
        self.last_exit = Some(exit);
        self.search.iter_mut().for_each(|search| search.was_cut = false);
        self.exits && self.has_cut && self.loops == 1 && exit != Exit::Panicked
    }

    /// Returns whether to cut the iteration after `step`.
    pub(crate) fn passed(&mut self, step: StepId, can_cut: bool) -> bool {
        let Some(search) = &mut self.search else {
            if can_cut && !self.done {
                self.offers.resize(self.offers.len().max(step + 1), (0, u64::MAX));
                let (count, last) = &mut self.offers[step];
                *count += u64::from(std::mem::replace(last, self.iteration) != self.iteration);
            }
            return false;
        };
        if search.was_cut {
            search.went_on = true;
            return false;
        }
        let on_trial = search.trial.is_some_and(|(cut, _)| search.ranges.step(cut) == step);
        search.was_cut =
            can_cut && on_trial && search.runner.is_cutting() && self.last_exit.is_none();
        search.was_cut
    }

    /// Returns whether the evidence has changed.
    pub(crate) fn uncut_iteration_ended(
        &mut self,
        recording: &Recording,
        remaining: Remaining,
        is_watching_stores: bool,
    ) -> bool {
        self.iteration = recording.sampled_iterations();
        let iteration = self.iteration;
        let is_due = iteration.is_multiple_of((iteration / 16).next_power_of_two().max(4));
        if self.done || iteration < SHORT_BASELINE || !is_due {
            return false;
        }
        let seconds = recording.samples.last().map_or(0, |sample| sample.nanos / 1_000_000_000);
        let leaking = leaking(&current_leaks(recording, &growth(recording)));
        if leaking.is_empty() {
            let enough = iteration >= LONGEST_BASELINE
                || (iteration >= LONG_BASELINE && seconds >= 3)
                || (iteration >= BLIND_BASELINE && seconds >= 120);
            return enough && self.end(recording, BisectionEnd::NoGrowth);
        }

        let plan = Plan::new(recording, &leaking, turnover(recording, &leaking));
        let ranges = Ranges::new(recording, &self.offers, &plan);
        let trials = u64::from((ranges.cuts() + 1).next_power_of_two().ilog2());
        let needed = (trials * (plan.cut_iterations(iteration) + plan.whole) + plan.whole) as usize;
        let has_plenty = remaining.0 > 3 * needed + 32;
        let is_ending =
            self.loops == 1 && !has_plenty && remaining.1.is_some_and(|most| most <= remaining.0);
        // A slow loop is cut sooner, but not before its noise has shown over several trials' lengths.
        let long_enough = iteration >= if has_plenty { LONG_BASELINE } else { BLIND_BASELINE }
            || (seconds >= 3 && iteration >= 3 * plan.whole);
        // The process would have to end with this epoch, so the search waits for another.
        let would_not_fit =
            self.exits && self.loops == 1 && remaining.1.is_some_and(|most| most < needed);
        let is_pressed = is_ending || self.memory_is_short(recording, None, 0.5);
        if would_not_fit || !(is_pressed || (long_enough && !is_watching_stores)) {
            return false;
        }
        if ranges.lacks_cuts(recording) {
            return self.end(recording, BisectionEnd::NoCuts);
        }
        let runner = Runner::new(&plan);
        self.search =
            Some(Search { plan, ranges, runner, trial: None, was_cut: false, went_on: false });
        self.has_cut = true;
        self.publish(recording);
        true
    }

    /// Returns whether the evidence has changed.
    pub(crate) fn trial_iteration_ended(&mut self, recording: &Recording, sample: &Sample) -> bool {
        if self.search.is_some() && self.memory_is_short(recording, Some(sample), FULL) {
            return self.end(recording, BisectionEnd::MemoryLow);
        }
        let Some(search) = &mut self.search else { return false };
        if std::mem::take(&mut search.was_cut) && search.went_on {
            search.runner.stop_cutting();
        }
        let Progress::Done(through) = search.runner.iteration_ended(&search.plan, sample) else {
            return false;
        };
        let cut_iterations = search.plan.cut_iterations(sample.end());
        let next = match search.trial {
            Some((cut, repeated)) => search
                .judge(recording, cut, repeated, through, &mut self.evidence.trials)
                .or(search.ranges.next_cut().map(|cut| (cut, false))),
            None if search.runner.is_first() => search.ranges.next_cut().map(|cut| (cut, false)),
            // The last round cuts nothing, to see whether the leak is still there.
            None if search.plan.still_grows(&through) => {
                return self.end(recording, BisectionEnd::Done);
            }
            None => return self.end(recording, BisectionEnd::GrowthStopped),
        };
        search.trial = next;
        search.runner.restart(cut_iterations);
        self.publish(recording);
        true
    }

    /// Whether another iteration like the last would take the host or a device past `share` of its limit.
    fn memory_is_short(
        &mut self,
        recording: &Recording,
        sample: Option<&Sample>,
        share: f64,
    ) -> bool {
        let mut samples = sample.into_iter().chain(recording.samples.iter().rev());
        let rooms = samples.find(|sample| !sample.rooms.is_empty()).map_or(&[][..], |s| &s.rooms);
        let now: Vec<_> = rooms.iter().map(|room| (room.used, room.used + room.left)).collect();
        let before = std::mem::replace(&mut self.used, now.iter().map(|place| place.0).collect());
        now.iter().zip(before).any(|(&(used, limit), before)| {
            used > before && (used + (used - before)) as f64 > share * limit as f64
        })
    }

    pub(crate) fn finish(&mut self, recording: &Recording) {
        if self.done {
            return;
        }
        let end = match &self.search {
            Some(search) if search.ranges.next_cut().is_none() => BisectionEnd::Done,
            Some(_) if std::thread::panicking() => BisectionEnd::LoopFailed,
            Some(_) if self.last_exit.is_some_and(|exit| exit != Exit::Exhausted) => {
                BisectionEnd::LoopFailed
            }
            Some(_) => BisectionEnd::DataRanOut,
            None => self.end_before_trials(recording),
        };
        self.end(recording, end);
    }

    fn end_before_trials(&mut self, recording: &Recording) -> BisectionEnd {
        let leaking = leaking(&current_leaks(recording, &growth(recording)));
        if leaking.is_empty() {
            let was_judged = recording.sampled_iterations() >= MIN_ITERATIONS;
            return if was_judged { BisectionEnd::NoGrowth } else { BisectionEnd::DataRanOut };
        }
        let plan = Plan::new(recording, &leaking, turnover(recording, &leaking));
        let ranges = Ranges::new(recording, &self.offers, &plan);
        if ranges.lacks_cuts(recording) {
            return BisectionEnd::NoCuts;
        }
        ranges.publish(recording, &plan, None, &mut self.evidence);
        BisectionEnd::DataRanOut
    }

    fn publish(&mut self, recording: &Recording) {
        if let Some(search) = &self.search {
            search.ranges.publish(
                recording,
                &search.plan,
                search.trial.map(|(cut, _)| cut),
                &mut self.evidence,
            );
        }
    }

    fn end(&mut self, recording: &Recording, end: BisectionEnd) -> bool {
        self.publish(recording);
        (self.search, self.done) = (None, true);
        let evidence = &mut self.evidence;
        evidence.end = Some(end);
        if end != BisectionEnd::LoopFailed {
            evidence.running = None;
        }
        if end == BisectionEnd::GrowthStopped {
            evidence.boundaries.clear();
        }
        true
    }
}

impl Search {
    /// Records a trial. Returns it instead if it has to be repeated.
    fn judge(
        &mut self,
        recording: &Recording,
        cut: usize,
        repeated: bool,
        through: Vec<f64>,
        trials: &mut Vec<Trial>,
    ) -> Option<(usize, bool)> {
        let does_not_cut = std::mem::take(&mut self.went_on);
        // A skipped `clear()` leaves a larger capacity behind, but only the first time.
        if !does_not_cut && !repeated && self.ranges.is_surprising(&self.plan, cut, &through) {
            return Some((cut, true));
        }
        let bytes_per_iteration = (!does_not_cut).then(|| self.plan.bytes(&through).round());
        let outcome = if does_not_cut {
            self.ranges.discard(cut);
            TrialOutcome::DoesNotCut
        } else {
            self.ranges.record(&self.plan, cut, through)
        };
        let iterations = self.runner.cut_iterations() * (1 + u64::from(repeated));
        let trial = Trial {
            cut: self.ranges.cut(recording, cut),
            iterations,
            bytes_per_iteration,
            outcome,
        };
        trials.push(trial);
        None
    }
}
