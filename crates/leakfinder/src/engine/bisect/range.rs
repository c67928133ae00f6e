//! The cut points in the order of the loop, and the ranges between them in which growth sets in.

use leakfinder_analysis::step_order;
use leakfinder_recording::{Bisection, Boundary, Cut, Recording, StepId, StepRole, TrialOutcome};

use super::plan::Plan;

/// What is known of one cut.
enum Outcome {
    Untried,
    /// The share of each target's leak that the cut lets through.
    Through(Vec<f64>),
    /// The cut skips clean-up, and the growth from that hides whether the leak comes through.
    CutOnlyGrowth,
    /// The iteration goes on after the cut, so its trial shows nothing.
    DoesNotCut,
}

pub(super) struct Ranges {
    /// The steps of an iteration, in order.
    order: Vec<StepId>,
    cuts: Vec<(StepId, Outcome)>,
    /// The shares that come through at the iteration's start (all 0) and at its end (all 1).
    nothing: Vec<f64>,
    everything: Vec<f64>,
}

/// The stretch between two neighbouring known results that differ, so that growth sets in there.
struct Range<'a> {
    /// The cuts at its two ends. `None` is the iteration's start or end.
    after: Option<usize>,
    through: Option<usize>,
    /// The shares that come through at those two ends.
    low: &'a [f64],
    high: &'a [f64],
}

impl Ranges {
    /// `offers` counts, by step, the iterations in which the step's checkpoint could have cut.
    pub(super) fn new(recording: &Recording, offers: &[(u64, u64)], plan: &Plan) -> Self {
        let in_iteration = |&step: &StepId| {
            matches!(
                recording.steps[step].role,
                StepRole::Next | StepRole::Checkpoint | StepRole::End
            )
        };
        let order: Vec<_> = step_order(recording).into_iter().filter(in_iteration).collect();
        // A cut in a branch lets the other branch's iterations run on, so it proves nothing.
        // A step is in a branch if it ran less often than a later step, or than half the iterations.
        let mut most = recording.sampled_iterations() / 2;
        let on_main_path = |&step: &StepId| {
            let offers = offers.get(step).map_or(0, |offers| offers.0);
            most = most.max(offers);
            offers > 0 && 20 * offers >= 19 * most
        };
        let mut cuts: Vec<_> = order
            .iter()
            .rev()
            .copied()
            .filter(on_main_path)
            .map(|s| (s, Outcome::Untried))
            .collect();
        cuts.reverse();
        let filled = |share| vec![share; plan.targets.len()];
        Self { order, cuts, nothing: filled(0.0), everything: filled(1.0) }
    }

    pub(super) fn cuts(&self) -> usize {
        self.cuts.len()
    }

    /// True if there is no cut but the one that `watch` itself offers.
    pub(super) fn lacks_cuts(&self, recording: &Recording) -> bool {
        self.cuts.iter().all(|&(step, _)| recording.steps[step].role == StepRole::Next)
    }

    pub(super) fn step(&self, cut: usize) -> StepId {
        self.cuts[cut].0
    }

    pub(super) fn cut(&self, recording: &Recording, cut: usize) -> Cut {
        let step = &recording.steps[self.step(cut)];
        Cut { step: step.name.clone(), at: step.at.clone() }
    }

    fn ranges(&self) -> Vec<Range<'_>> {
        let known = self.cuts.iter().enumerate().filter_map(|(cut, (_, result))| match result {
            Outcome::Through(shares) => Some((Some(cut), &shares[..])),
            _ => None,
        });
        let all = [(None, &self.nothing[..])]
            .into_iter()
            .chain(known)
            .chain([(None, &self.everything[..])]);
        let all: Vec<_> = all.collect();
        let range = |pair: &[(Option<usize>, _)]| Range {
            after: pair[0].0,
            through: pair[1].0,
            low: pair[0].1,
            high: pair[1].1,
        };
        all.windows(2).map(range).filter(|range| range.low != range.high).collect()
    }

    /// The indices of the cuts that lie strictly between the ends of `range`.
    fn inside(&self, range: &Range<'_>) -> std::ops::Range<usize> {
        range.after.map_or(0, |cut| cut + 1)..range.through.unwrap_or(self.cuts.len())
    }

    /// The cut to try next: the middle one of the first range that can still be narrowed.
    pub(super) fn next_cut(&self) -> Option<usize> {
        self.ranges().iter().find_map(|range| {
            let cuts: Vec<_> = self.inside(range).collect();
            // Cuts that cause growth come in runs, from where something is stored to where it is
            // cleared. So only the cuts after the last such cut, and before the first, are tried.
            let causes_growth = |&cut: &usize| matches!(self.cuts[cut].1, Outcome::CutOnlyGrowth);
            let mut runs = cuts.split(causes_growth);
            [runs.next_back(), runs.next()].into_iter().flatten().find_map(|run| {
                let untried: Vec<_> = run
                    .iter()
                    .filter(|&&cut| matches!(self.cuts[cut].1, Outcome::Untried))
                    .collect();
                untried.get(untried.len() / 2).map(|&&cut| cut)
            })
        })
    }

    /// The result at an end of the range around `cut`, if `through` equals it within the error. If
    /// both ends match, the nearer one.
    fn matching_end(&self, plan: &Plan, cut: usize, through: &[f64]) -> Option<Vec<f64>> {
        let range = self.ranges().into_iter().find(|range| self.inside(range).contains(&cut))?;
        let distance = |end: &[f64]| (plan.bytes(end) - plan.bytes(through)).abs();
        let alike =
            [range.low, range.high].into_iter().filter(|end| plan.difference(end, through) == 0.0);
        alike.min_by(|a, b| distance(a).total_cmp(&distance(b))).map(<[f64]>::to_vec)
    }

    /// True if `through` matches neither end of the range around `cut`.
    pub(super) fn is_surprising(&self, plan: &Plan, cut: usize, through: &[f64]) -> bool {
        self.matching_end(plan, cut, through).is_none()
    }

    /// Rules out a cut that does not end the iteration.
    pub(super) fn discard(&mut self, cut: usize) {
        self.cuts[cut].1 = Outcome::DoesNotCut;
    }

    /// Narrows the range around `cut` by the result of its trial.
    pub(super) fn record(&mut self, plan: &Plan, cut: usize, through: Vec<f64>) -> TrialOutcome {
        if plan.exceeds_the_leak(&through) {
            self.cuts[cut].1 = Outcome::CutOnlyGrowth;
            return TrialOutcome::CutOnlyGrowth;
        }
        // No cut lets less through than an earlier one, or more than a later one.
        let range = self.ranges().into_iter().find(|range| self.inside(range).contains(&cut));
        let bounded = range.map_or(through.clone(), |range| {
            let ends = range.low.iter().zip(range.high);
            through
                .iter()
                .zip(ends)
                .map(|(share, (low, high))| share.max(*low).min(*high))
                .collect()
        });
        let through = self.matching_end(plan, cut, &bounded).unwrap_or(bounded);
        let outcome =
            if through == self.nothing { TrialOutcome::Flat } else { TrialOutcome::Leaks };
        self.cuts[cut].1 = Outcome::Through(through);
        outcome
    }

    /// Writes the cuts and the ranges reached into the evidence.
    pub(super) fn publish(
        &self,
        recording: &Recording,
        plan: &Plan,
        running: Option<usize>,
        evidence: &mut Bisection,
    ) {
        let boundaries = self
            .ranges()
            .iter()
            .filter_map(|range| self.boundary(recording, plan, range))
            .collect();
        let cuts = (0..self.cuts.len()).map(|cut| self.cut(recording, cut)).collect();
        let running = running.map(|cut| self.cut(recording, cut));
        (evidence.boundaries, evidence.cuts, evidence.running) = (boundaries, cuts, running);
    }

    fn boundary(&self, recording: &Recording, plan: &Plan, range: &Range<'_>) -> Option<Boundary> {
        let position =
            |cut: usize| self.order.iter().position(|&step| step == self.step(cut)).map(|i| i + 1);
        let steps = range.after.and_then(position).unwrap_or(0)
            ..range.through.and_then(position).unwrap_or(self.order.len());
        let gains = plan.targets.iter().zip(range.low.iter().zip(range.high));
        let gains = gains.map(|(target, (low, high))| (target.memory, target.rate * (high - low)));
        Some(Boundary {
            after: range.after.map(|cut| self.cut(recording, cut)),
            through: range.through.map(|cut| self.cut(recording, cut)),
            steps: self.order[steps]
                .iter()
                .map(|&step| recording.steps[step].name.clone())
                .collect(),
            exact: self.inside(range).all(|cut| matches!(self.cuts[cut].1, Outcome::DoesNotCut)),
            memory: gains.max_by(|a, b| a.1.total_cmp(&b.1))?.0,
            bytes_per_iteration: (plan.bytes(range.high) - plan.bytes(range.low)).round(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::fixtures::{
        BACKWARD, FORWARD, LOAD, LOG, NEXT, leak, recording, steady_growth,
    };

    /// A search of a loop that has run 100 times.
    struct Search {
        recording: Recording,
        plan: Plan,
        ranges: Ranges,
    }

    impl Search {
        /// Each step but `end` could have cut in so many iterations.
        fn with_offers(offers: [u64; 5]) -> Self {
            let recording = recording(leak(100));
            let plan = Plan::new(&recording, &[steady_growth()], 0);
            let ranges = Ranges::new(&recording, &offers.map(|count| (count, 99)), &plan);
            Self { recording, plan, ranges }
        }

        /// Each step but `end` is a cut, so a cut's index is that of its step.
        fn new() -> Self {
            Self::with_offers([100; 5])
        }

        fn record(&mut self, cut: usize, share: f64) -> TrialOutcome {
            self.ranges.record(&self.plan, cut, vec![share])
        }

        /// For each boundary: its steps, its bytes per iteration, and whether it is exact.
        fn boundaries(&self) -> Vec<(String, f64, bool)> {
            let mut evidence = Bisection::default();
            self.ranges.publish(&self.recording, &self.plan, None, &mut evidence);
            let row =
                |found: &Boundary| (found.steps.join(" "), found.bytes_per_iteration, found.exact);
            evidence.boundaries.iter().map(row).collect()
        }
    }

    fn cut_steps(offers: [u64; 5]) -> Vec<StepId> {
        Search::with_offers(offers).ranges.cuts.iter().map(|cut| cut.0).collect()
    }

    #[test]
    fn a_step_in_a_branch_is_no_cut() {
        assert_eq!(cut_steps([100, 95, 94, 0, 100]), [NEXT, LOAD, LOG]);
    }

    #[test]
    fn steps_after_an_early_continue_are_cuts_if_about_half_the_iterations_reach_them() {
        assert_eq!(cut_steps([100, 100, 48, 48, 47]), [NEXT, LOAD, FORWARD, BACKWARD]);
    }

    #[test]
    fn the_iterators_own_cut_is_not_enough() {
        let lacks_cuts = |offers| {
            let search = Search::with_offers(offers);
            search.ranges.lacks_cuts(&search.recording)
        };
        assert_eq!([[100, 0, 0, 0, 0], [100, 100, 0, 0, 0]].map(lacks_cuts), [true, false]);
    }

    #[test]
    fn a_leak_in_any_step_is_found_within_three_trials() {
        for leaking in 0..6 {
            let (mut search, mut trials) = (Search::new(), 0);
            while let Some(cut) = search.ranges.next_cut() {
                search.record(cut, f64::from(cut >= leaking));
                trials += 1;
                assert!(trials <= 3, "step {leaking}");
            }
            let name = search.recording.steps[leaking].name.clone();
            assert_eq!(search.boundaries(), [(name, 4096.0, true)]);
        }
    }

    #[test]
    fn a_result_near_an_end_of_its_range_counts_as_that_end() {
        let mut search = Search::new();
        let is_surprising = |share| search.ranges.is_surprising(&search.plan, FORWARD, &[share]);
        assert_eq!([0.24, 0.25, 0.75, 0.76].map(is_surprising), [false, true, true, false]);
        assert_eq!(search.record(LOAD, 0.24), TrialOutcome::Flat);
        assert_eq!(search.record(BACKWARD, 0.76), TrialOutcome::Leaks);
        assert_eq!(search.boundaries(), [("forward backward".into(), 4096.0, false)]);
    }

    #[test]
    fn a_part_of_the_leak_splits_the_range_in_two() {
        let mut search = Search::new();
        assert_eq!(search.record(FORWARD, 0.25), TrialOutcome::Leaks);
        let before = ("next load forward".into(), 1024.0, false);
        assert_eq!(search.boundaries(), [before, ("backward log end".into(), 3072.0, false)]);
        assert_eq!(search.ranges.next_cut(), Some(LOAD));
    }

    #[test]
    fn no_cut_lets_more_through_than_a_later_one() {
        let mut search = Search::new();
        search.record(FORWARD, 0.5);
        search.record(LOAD, 1.0);
        assert_eq!(search.boundaries()[0], ("next load".into(), 2048.0, false));
        assert_eq!(search.boundaries().len(), 2);
    }

    #[test]
    fn cuts_between_two_that_cause_growth_are_not_tried() {
        let mut search = Search::new();
        assert_eq!(search.record(LOAD, 3.0), TrialOutcome::CutOnlyGrowth);
        assert_eq!(search.record(BACKWARD, 3.0), TrialOutcome::CutOnlyGrowth);
        assert_eq!(search.ranges.next_cut(), Some(LOG));
        search.record(LOG, 1.0);
        assert_eq!(search.ranges.next_cut(), Some(NEXT));
        search.record(NEXT, 0.0);
        assert_eq!(search.ranges.next_cut(), None);
        assert_eq!(search.boundaries(), [("load forward backward log".into(), 4096.0, false)]);
    }

    #[test]
    fn a_boundary_is_exact_if_no_cut_inside_it_ends_the_iteration() {
        let mut search = Search::new();
        search.record(LOAD, 0.0);
        search.record(BACKWARD, 1.0);
        assert_eq!(search.ranges.next_cut(), Some(FORWARD));
        search.ranges.discard(FORWARD);
        assert_eq!(search.ranges.next_cut(), None);
        assert_eq!(search.boundaries(), [("forward backward".into(), 4096.0, true)]);
    }
}
