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

// A baseline is the number of uncut iterations before the first trial. The longer it is, the less
// likely a filling buffer is taken for a leak, but the fewer iterations are left for the trials.

/// The baseline of a loop that is slow, about to end, or short of memory.
const SHORT_BASELINE: u64 = 2 * MIN_ITERATIONS;
/// The baseline of a loop that is not known to have many iterations left.
const USUAL_BASELINE: u64 = 120;
/// The baseline of a loop whose iterator promises far more iterations than the trials need.
const LONG_BASELINE: u64 = 400;
/// A loop that shows no growth is given up on after this many iterations, however fast it runs.
const LONGEST_BASELINE: u64 = 5000;
/// The trials begin early when this share of a memory limit is about to be in use.
const HURRY_AT_SHARE: f64 = 0.5;
/// The search stops when this share of a memory limit is about to be in use.
const STOP_AT_SHARE: f64 = 0.9;

pub(crate) struct Bisector {
    evidence: Bisection,
    /// True if the process ends with the search, as under `leakfinder bisect`.
    exits_process: bool,
    /// By step: in how many uncut iterations its checkpoint could have cut, and the last of those.
    offers: Vec<(u64, u64)>,
    iteration: u64,
    /// How many watched loops have begun. Each epoch is one.
    loops: u32,
    /// How the latest loop ended, or `None` while it runs.
    last_exit: Option<Exit>,
    search: Option<Search>,
    has_cut: bool,
    done: bool,
    /// The bytes in use on the host and on each device, when their limits were last checked.
    used: Vec<u64>,
}

struct Search {
    plan: Plan,
    ranges: Ranges,
    runner: Runner,
    /// The index of the cut on trial, and whether its trial is being repeated. `None` in the first
    /// and the last round, which cut nothing.
    trial: Option<(usize, bool)>,
    /// True if the running iteration has been cut.
    was_cut: bool,
    /// True if a checkpoint ran after a cut in this trial, as when the cut only ends an inner loop.
    went_on: bool,
}

impl Bisector {
    pub(crate) fn new(exits_process: bool) -> Self {
        Self {
            evidence: Bisection::default(),
            exits_process,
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

    /// True once the trials have begun. From then on, the samples are of a cut loop.
    pub(crate) fn has_cut(&self) -> bool {
        self.has_cut
    }

    pub(crate) fn is_on_trial(&self) -> bool {
        self.search.is_some()
    }

    pub(crate) fn must_exit(&self) -> bool {
        self.exits_process && self.done
    }

    pub(crate) fn enter_loop(&mut self) {
        self.loops += 1;
        self.last_exit = None;
    }

    /// Returns whether the process must end here, before later code can save a damaged model.
    /// Only a loop that has had several epochs is trusted to have another.
    pub(crate) fn leave_loop(&mut self, exit: Exit) -> bool {
        self.last_exit = Some(exit);
        if let Some(search) = &mut self.search {
            search.was_cut = false;
        }
        self.exits_process && self.has_cut && self.loops == 1 && exit != Exit::Panicked
    }

    /// Takes note that `step` has ended, and returns whether to cut the iteration there.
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

    /// Begins the trials if the baseline is long enough, or ends a search that has nothing to find.
    /// Returns whether the evidence has changed.
    pub(crate) fn uncut_iteration_ended(
        &mut self,
        recording: &Recording,
        remaining: Remaining,
        is_watching_stores: bool,
    ) -> bool {
        self.iteration = recording.sampled_iterations();
        let iteration = self.iteration;
        // Judging growth reads the whole recording, so it is done ever less often.
        let is_due = iteration.is_multiple_of((iteration / 16).next_power_of_two().max(4));
        if self.done || iteration < SHORT_BASELINE || !is_due {
            return false;
        }
        let seconds = recording.samples.last().map_or(0, |sample| sample.nanos / 1_000_000_000);
        let leaking = leaking(&current_leaks(recording, &growth(recording)));
        if leaking.is_empty() {
            let enough = iteration >= LONGEST_BASELINE
                || (iteration >= LONG_BASELINE && seconds >= 3)
                || (iteration >= USUAL_BASELINE && seconds >= 120);
            return enough && self.end(recording, BisectionEnd::NoGrowth);
        }

        let plan = Plan::new(recording, &leaking, turnover(recording, &leaking));
        let ranges = Ranges::new(recording, &self.offers, &plan);
        let trials = u64::from((ranges.cuts() + 1).next_power_of_two().ilog2());
        let needed_iterations = (trials
            * (plan.cut_iterations_after(iteration) + plan.whole_iterations)
            + plan.whole_iterations) as usize;
        let has_plenty = remaining.0 > 3 * needed_iterations + 32;
        let is_ending =
            self.loops == 1 && !has_plenty && remaining.1.is_some_and(|most| most <= remaining.0);
        // A slow loop is cut sooner, but not before its noise has shown over several trials' lengths.
        let long_enough = iteration >= if has_plenty { LONG_BASELINE } else { USUAL_BASELINE }
            || (seconds >= 3 && iteration >= 3 * plan.whole_iterations);
        // The process would have to end with this epoch, so the search waits for another.
        let would_not_fit = self.exits_process
            && self.loops == 1
            && remaining.1.is_some_and(|most| most < needed_iterations);
        let must_hurry = is_ending || self.memory_is_short(recording, None, HURRY_AT_SHARE);
        if would_not_fit || !(must_hurry || (long_enough && !is_watching_stores)) {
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

    /// Measures the running round, and begins the next one when that is complete. Returns whether
    /// the evidence has changed.
    pub(crate) fn trial_iteration_ended(&mut self, recording: &Recording, sample: &Sample) -> bool {
        if self.search.is_some() && self.memory_is_short(recording, Some(sample), STOP_AT_SHARE) {
            return self.end(recording, BisectionEnd::MemoryLow);
        }
        let Some(search) = &mut self.search else { return false };
        if std::mem::take(&mut search.was_cut) && search.went_on {
            search.runner.stop_cutting();
        }
        let Progress::Done(through) = search.runner.iteration_ended(&search.plan, sample) else {
            return false;
        };
        let cut_iterations = search.plan.cut_iterations_after(sample.end());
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

    /// True if another rise like that since the last call would take the host or a device past
    /// `share` of its limit.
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

    /// Records why an unfinished search ends with the run.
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

    /// Ends the search. Returns `true`, for the callers that must say that the evidence has changed.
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
    /// Records the trial of `cut`. If that has to be repeated first, returns the next value of
    /// [`Self::trial`] instead.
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::fixtures::{
        BACKWARD, END, FORWARD, LOAD, NEXT, RATE, host_room, recording, sample,
    };

    const UNKNOWN: Remaining = (0, None);

    /// A loop that calls a bisector as a session does.
    struct Simulation {
        bisector: Bisector,
        recording: Recording,
        /// The bytes that each step keeps.
        keeps: [i64; END],
        /// A step after whose cut the iteration goes on.
        ignores_cut: Option<StepId>,
        can_cut: bool,
        remaining: Remaining,
        is_watching_stores: bool,
        seconds: u64,
        limit: Option<u64>,
        iterations: u64,
        level: i64,
    }

    impl Simulation {
        /// A fast loop of unknown length, which leaks in `backward`.
        fn new(exits_process: bool) -> Self {
            let mut bisector = Bisector::new(exits_process);
            bisector.enter_loop();
            let mut keeps = [0; END];
            keeps[BACKWARD] = RATE;
            Self {
                bisector,
                recording: recording([]),
                keeps,
                ignores_cut: None,
                can_cut: true,
                remaining: UNKNOWN,
                is_watching_stores: false,
                seconds: 0,
                limit: None,
                iterations: 0,
                level: 0,
            }
        }

        fn iterate(&mut self) {
            for step in 0..END {
                self.level += self.keeps[step];
                let is_cut = self.bisector.passed(step, self.can_cut || step == NEXT);
                if is_cut && self.ignores_cut != Some(step) {
                    break;
                }
            }
            let mut sample = sample(self.iterations, self.level);
            let used = self.level as u64;
            sample.rooms.extend(self.limit.map(|limit| host_room(used, limit - used)));
            sample.nanos = self.seconds * 1_000_000_000;
            self.iterations += 1;
            if self.bisector.has_cut() {
                self.bisector.trial_iteration_ended(&self.recording, &sample);
            } else {
                self.recording.push(sample);
                self.bisector.uncut_iteration_ended(
                    &self.recording,
                    self.remaining,
                    self.is_watching_stores,
                );
            }
        }

        /// After how many iterations the trials begin, if they do within `most`.
        fn baseline(&mut self, most: u64) -> Option<u64> {
            while !self.bisector.has_cut() && self.iterations < most {
                self.iterate();
            }
            self.bisector.has_cut().then_some(self.iterations)
        }

        fn run_to_end(&mut self) -> &Bisection {
            while !self.bisector.done {
                assert!(self.iterations < 1000, "the search does not end");
                self.iterate();
            }
            self.bisector.evidence()
        }
    }

    fn trials(evidence: &Bisection) -> Vec<(&str, u64, TrialOutcome)> {
        evidence
            .trials
            .iter()
            .map(|trial| (&*trial.cut.step, trial.iterations, trial.outcome))
            .collect()
    }

    #[test]
    fn the_trials_prove_the_step_that_keeps() {
        let mut simulation = Simulation::new(true);
        assert!(!simulation.bisector.must_exit());
        let evidence = simulation.run_to_end();
        let (flat, leaks) = (TrialOutcome::Flat, TrialOutcome::Leaks);
        assert_eq!(
            trials(evidence),
            [("forward", 4, flat), ("log", 4, leaks), ("backward", 4, leaks)]
        );
        assert_eq!(evidence.boundaries[0].steps, ["backward"]);
        assert_eq!(evidence.end, Some(BisectionEnd::Done));
        assert!(simulation.bisector.must_exit());
    }

    #[test]
    fn the_baseline_is_as_long_as_the_loop_can_afford() {
        let baseline = |remaining| Simulation { remaining, ..Simulation::new(false) }.baseline(500);
        assert_eq!(baseline(UNKNOWN), Some(120));
        // The trials need 20 iterations, so 93 are plenty.
        assert_eq!([92, 93].map(|left| baseline((left, Some(left)))), [Some(40), Some(416)]);
    }

    #[test]
    fn a_slow_loop_is_cut_sooner() {
        let baseline = |seconds| Simulation { seconds, ..Simulation::new(false) }.baseline(200);
        assert_eq!([2, 3].map(baseline), [Some(120), Some(40)]);
    }

    #[test]
    fn the_trials_wait_for_a_watch_of_stores_unless_the_loop_is_ending() {
        let watching = || Simulation { is_watching_stores: true, ..Simulation::new(false) };
        assert_eq!(watching().baseline(130), None);
        assert_eq!(Simulation { remaining: (50, Some(50)), ..watching() }.baseline(130), Some(40));
    }

    #[test]
    fn a_search_that_ends_the_process_does_not_begin_unless_it_fits_in_the_first_epoch() {
        let baseline = |left| {
            Simulation { remaining: (left, Some(left)), ..Simulation::new(true) }.baseline(60)
        };
        assert_eq!([19, 20].map(baseline), [None, Some(40)]);
    }

    #[test]
    fn a_clean_loop_is_given_up_on_after_fewer_iterations_if_it_is_slow() {
        let gives_up = |iterations: usize, seconds: u64| {
            let mut recording = recording(vec![0; iterations]);
            recording.samples.last_mut().unwrap().nanos = seconds * 1_000_000_000;
            let mut bisector = Bisector::new(false);
            bisector.uncut_iteration_ended(&recording, UNKNOWN, false);
            bisector.evidence().end == Some(BisectionEnd::NoGrowth)
        };
        assert_eq!(
            [gives_up(112, 120), gives_up(120, 119), gives_up(120, 120)],
            [false, false, true]
        );
        assert_eq!([gives_up(384, 3), gives_up(416, 2), gives_up(416, 3)], [false, false, true]);
        assert_eq!([gives_up(4608, 0), gives_up(5120, 0)], [false, true]);
    }

    #[test]
    fn a_loop_whose_checkpoints_cannot_cut_is_left_alone() {
        let mut simulation = Simulation { can_cut: false, ..Simulation::new(false) };
        assert_eq!(simulation.run_to_end().end, Some(BisectionEnd::NoCuts));
        assert!(!simulation.bisector.has_cut());
    }

    #[test]
    fn a_checkpoint_that_runs_twice_in_an_iteration_counts_once() {
        let mut bisector = Bisector::new(false);
        for iteration in [0, 0, 1] {
            bisector.iteration = iteration;
            assert!(!bisector.passed(LOAD, true));
        }
        assert_eq!(bisector.offers[LOAD].0, 2);
    }

    #[test]
    fn a_cut_that_the_loop_ignores_is_dropped_after_one_iteration() {
        let mut simulation = Simulation { ignores_cut: Some(FORWARD), ..Simulation::new(false) };
        let evidence = simulation.run_to_end();
        assert_eq!(trials(evidence)[0], ("forward", 1, TrialOutcome::DoesNotCut));
        assert_eq!(evidence.boundaries[0].steps, ["forward", "backward"]);
    }

    #[test]
    fn a_surprising_trial_is_repeated_once() {
        let mut simulation = Simulation::new(false);
        simulation.keeps[LOAD] = RATE;
        let evidence = simulation.run_to_end();
        assert_eq!(trials(evidence)[0], ("forward", 8, TrialOutcome::Leaks));
        let steps: Vec<_> = evidence.boundaries.iter().map(|found| found.steps.join(" ")).collect();
        assert_eq!(steps, ["load", "backward"]);
    }

    #[test]
    fn growth_that_stops_during_the_trials_proves_no_step() {
        let mut simulation = Simulation::new(false);
        simulation.baseline(200);
        simulation.keeps = [0; END];
        let evidence = simulation.run_to_end();
        assert_eq!(
            (evidence.end, evidence.boundaries.len()),
            (Some(BisectionEnd::GrowthStopped), 0)
        );
    }

    #[test]
    fn memory_is_short_if_the_same_rise_again_would_pass_the_share() {
        let is_short = |before: u64, now: u64| {
            let mut bisector = Bisector::new(false);
            let [first, second] = [before, now].map(|used| {
                let sample =
                    Sample { rooms: vec![host_room(used, 1000 - used)], ..Sample::default() };
                bisector.memory_is_short(&recording([]), Some(&sample), STOP_AT_SHARE)
            });
            assert!(!first);
            second
        };
        assert_eq!(
            [is_short(700, 800), is_short(699, 800), is_short(950, 950)],
            [false, true, false]
        );
    }

    #[test]
    fn a_filling_memory_hastens_the_trials_and_then_ends_them() {
        let mut simulation =
            Simulation { limit: Some(140 * RATE as u64), ..Simulation::new(false) };
        assert_eq!(simulation.baseline(200), Some(68));
        simulation.limit = Some(80 * RATE as u64);
        assert_eq!(simulation.run_to_end().end, Some(BisectionEnd::MemoryLow));
    }

    #[test]
    fn only_a_first_epoch_that_was_cut_ends_the_process() {
        assert!(!Simulation::new(true).bisector.leave_loop(Exit::Exhausted));
        for exits_process in [false, true] {
            let mut simulation = Simulation::new(exits_process);
            simulation.baseline(200);
            assert!(!simulation.bisector.leave_loop(Exit::Panicked));
            assert_eq!(simulation.bisector.leave_loop(Exit::Exhausted), exits_process);
            simulation.bisector.enter_loop();
            assert!(!simulation.bisector.leave_loop(Exit::Exhausted));
        }
    }

    #[test]
    fn a_cut_is_blamed_only_if_the_loop_was_left_during_its_trial() {
        for (exit, end) in
            [(Exit::Exhausted, BisectionEnd::DataRanOut), (Exit::Left, BisectionEnd::LoopFailed)]
        {
            let mut simulation = Simulation::new(false);
            for _ in 0..123 {
                simulation.iterate();
            }
            simulation.bisector.leave_loop(exit);
            assert!(!simulation.bisector.passed(FORWARD, true));
            simulation.bisector.finish(&simulation.recording);
            let evidence = simulation.bisector.evidence();
            assert_eq!((evidence.end, evidence.running.is_some()), (Some(end), exit == Exit::Left));
        }
    }

    #[test]
    fn a_run_that_ends_before_the_trials_is_cleared_only_if_it_was_judged_clean() {
        let end = |rate, iterations| {
            let mut simulation = Simulation::new(false);
            simulation.keeps[BACKWARD] = rate;
            simulation.baseline(iterations);
            simulation.bisector.finish(&simulation.recording);
            simulation.bisector.evidence().end.unwrap()
        };
        assert_eq!([end(0, 19), end(RATE, 30)], [BisectionEnd::DataRanOut; 2]);
        assert_eq!(end(0, 20), BisectionEnd::NoGrowth);
    }
}
