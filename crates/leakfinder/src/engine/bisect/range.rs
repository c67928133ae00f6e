//! The cut points in the order of the loop, and the ranges between them in which growth sets in.

use leakfinder_analysis::step_order;
use leakfinder_recording::{Bisection, Boundary, Cut, Recording, StepId, StepRole, TrialOutcome};

use super::plan::Plan;

enum Outcome {
    Untried,
    /// The share of each target's leak that it lets through.
    Through(Vec<f64>),
    /// Its own growth hides whether it lets the leak through.
    Blurred,
    /// It does not end the iteration.
    Useless,
}

pub(super) struct Ranges {
    /// The steps of an iteration, in order.
    order: Vec<StepId>,
    cuts: Vec<(StepId, Outcome)>,
    /// What comes through before the first cut, and through the whole iteration.
    nothing: Vec<f64>,
    everything: Vec<f64>,
}

/// Two neighbouring known results that differ. `None` is the iteration's start or end.
struct Range<'a> {
    after: Option<usize>,
    through: Option<usize>,
    low: &'a [f64],
    high: &'a [f64],
}

impl Ranges {
    /// `offers` counts, by step, the iterations in which it could have cut.
    pub(super) fn new(recording: &Recording, offers: &[(u64, u64)], plan: &Plan) -> Self {
        let in_iteration = |&step: &StepId| {
            matches!(
                recording.steps[step].role,
                StepRole::Next | StepRole::Checkpoint | StepRole::End
            )
        };
        let order: Vec<_> = step_order(recording).into_iter().filter(in_iteration).collect();
        // A cut in a branch lets the other branch's iterations run on, so it proves nothing.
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

    /// Whether there is no cut but the one that `watch` itself offers.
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

    fn inside(&self, range: &Range<'_>) -> std::ops::Range<usize> {
        range.after.map_or(0, |cut| cut + 1)..range.through.unwrap_or(self.cuts.len())
    }

    /// The middle of a range that can still be narrowed.
    pub(super) fn next_cut(&self) -> Option<usize> {
        self.ranges().iter().find_map(|range| {
            let cuts: Vec<_> = self.inside(range).collect();
            // Blurred cuts come in runs, from where something is stashed to where it is cleared.
            let is_blurred = |&cut: &usize| matches!(self.cuts[cut].1, Outcome::Blurred);
            let mut runs = cuts.split(is_blurred);
            [runs.next_back(), runs.next()].into_iter().flatten().find_map(|run| {
                let untried: Vec<_> = run
                    .iter()
                    .filter(|&&cut| matches!(self.cuts[cut].1, Outcome::Untried))
                    .collect();
                untried.get(untried.len() / 2).map(|&&cut| cut)
            })
        })
    }

    /// The result at either end of the range of `cut` that `through` cannot be told from.
    fn like(&self, plan: &Plan, cut: usize, through: &[f64]) -> Option<Vec<f64>> {
        let range = self.ranges().into_iter().find(|range| self.inside(range).contains(&cut))?;
        let distance = |end: &[f64]| (plan.bytes(end) - plan.bytes(through)).abs();
        let alike =
            [range.low, range.high].into_iter().filter(|end| plan.difference(end, through) == 0.0);
        alike.min_by(|a, b| distance(a).total_cmp(&distance(b))).map(<[f64]>::to_vec)
    }

    pub(super) fn is_surprising(&self, plan: &Plan, cut: usize, through: &[f64]) -> bool {
        self.like(plan, cut, through).is_none()
    }

    pub(super) fn discard(&mut self, cut: usize) {
        self.cuts[cut].1 = Outcome::Useless;
    }

    pub(super) fn record(&mut self, plan: &Plan, cut: usize, through: Vec<f64>) -> TrialOutcome {
        if plan.exceeds_the_leak(&through) {
            self.cuts[cut].1 = Outcome::Blurred;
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
        let through = self.like(plan, cut, &bounded).unwrap_or(bounded);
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
            exact: self.inside(range).all(|cut| matches!(self.cuts[cut].1, Outcome::Useless)),
            memory: gains.max_by(|a, b| a.1.total_cmp(&b.1))?.0,
            bytes_per_iteration: (plan.bytes(range.high) - plan.bytes(range.low)).round(),
        })
    }
}
