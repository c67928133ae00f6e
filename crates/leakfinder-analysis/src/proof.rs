//! Sets the result of a search by cuts beside the passive answer.

use leakfinder_recording::{Arrange, BisectionEnd, Boundary, Recording, Sample, StepId, StepRole};

use crate::growth::Growth;
use crate::keeper::{Basis, Confidence, Keeper};
use crate::trend::Floor;

/// What a search by cuts shows.
#[derive(Clone, Debug, PartialEq)]
pub struct Proof {
    /// Each stretch in which growth sets in, fastest first, with its step if it is narrowed to one.
    pub boundaries: Vec<(Boundary, Option<StepId>)>,
    /// The step that watching the uncut loop gave, and how sure that was.
    pub watched: Option<(StepId, Confidence)>,
    /// Whether that is the step of a boundary; `None` unless both have a step.
    pub agrees: Option<bool>,
}

/// Sums the search up, and lets it confirm or supply the steps of `keepers`.
pub(crate) fn conclude(
    recording: &Recording,
    growing: &[Growth],
    keepers: &mut [Keeper],
) -> Option<Proof> {
    let search = recording.evidence.bisection.as_ref()?;
    let with_step = |b: &Boundary| (b.clone(), step_of(recording, b, growing, keepers));
    let mut boundaries: Vec<_> = search.boundaries.iter().map(with_step).collect();
    boundaries.arrange_by(|a, b| b.0.bytes_per_iteration.total_cmp(&a.0.bytes_per_iteration));

    let watched = keepers.first().and_then(|keeper| Some((keeper.step?, keeper.confidence)));
    let both = watched.zip(boundaries.first().and_then(|largest| largest.1));
    let agrees = both.map(|((watched, _), _)| boundaries.iter().any(|b| b.1 == Some(watched)));
    for (boundary, step) in boundaries.iter().filter_map(|(b, step)| Some((b, (*step)?))) {
        apply(boundary, step, keepers);
    }
    Some(Proof { boundaries, watched, agrees })
}

/// Cuts cannot tell apart the steps between two of them, but the passive answer can.
fn step_of(
    recording: &Recording,
    boundary: &Boundary,
    growing: &[Growth],
    keepers: &[Keeper],
) -> Option<StepId> {
    let fits = |&step: &StepId| {
        let step = &recording.steps[step];
        let is_uncuttable =
            matches!(step.role, StepRole::Thread | StepRole::OpenRequest | StepRole::BetweenEpochs);
        boundary.steps.contains(&step.name) || (boundary.after.is_none() && is_uncuttable)
    };
    let sizeable = keepers.iter().filter(|keeper| could_explain(keeper, boundary));
    let passive = sizeable.filter_map(|keeper| keeper.step).find(fits);
    let done =
        recording.evidence.bisection.as_ref().is_some_and(|b| b.end == Some(BisectionEnd::Done));
    let by_cuts = || runs_with_growth(recording, boundary, growing).filter(|_| boundary.exact);
    passive.filter(|_| boundary.exact || done).or_else(|| recording.step_named(by_cuts()?))
}

/// A list of losses in the same step must not pass for the leak that the cuts found.
fn could_explain(keeper: &Keeper, boundary: &Boundary) -> bool {
    keeper.rate() >= boundary.bytes_per_iteration / 10.0
}

/// The last of a boundary's steps, unless one in a branch runs just when memory rises.
fn runs_with_growth<'a>(
    recording: &Recording,
    boundary: &'a Boundary,
    growing: &[Growth],
) -> Option<&'a String> {
    let growth = growing.iter().find(|growth| growth.memory == boundary.memory);
    let Some(growth) = growth.filter(|growth| !growth.trend.pace.is_steady()) else {
        return boundary.steps.last();
    };
    let floor = Floor::of(recording, growth.account);
    boundary.steps.iter().max_by_key(|&name| {
        let agrees = |sample: &&Sample| {
            let rise = floor.between(sample.first, sample.end()).first();
            let ran = sample.visits.iter().any(|visit| &recording.steps[visit.step].name == name);
            sample.count == 1 && ran == rise.is_some_and(|rise| rise.bytes > growth.trend.rate)
        };
        recording.samples.iter().filter(agrees).count()
    })
}

fn apply(boundary: &Boundary, step: StepId, keepers: &mut [Keeper]) {
    let is_confirmed = |keeper: &Keeper| keeper.step == Some(step);
    let is_unsure =
        |keeper: &Keeper| keeper.confidence == Confidence::Low && keeper.memory == boundary.memory;
    let miss = |keeper: &Keeper| (keeper.rate() - boundary.bytes_per_iteration).abs() as u64;
    let candidates = keepers.iter_mut().filter(|keeper| {
        could_explain(keeper, boundary) && (is_confirmed(keeper) || is_unsure(keeper))
    });
    let Some(keeper) = candidates.min_by_key(|keeper| (!is_confirmed(keeper), miss(keeper))) else {
        return;
    };
    if keeper.confidence == Confidence::Low {
        (keeper.step, keeper.basis) = (Some(step), Basis::Bisection);
    } else {
        keeper.is_confirmed = true;
    }
    keeper.confidence = Confidence::High;
}

#[cfg(test)]
mod tests {
    use leakfinder_recording::Memory;

    use super::*;
    use crate::fixtures::{keeper_of, steady};

    #[test]
    fn the_proof_goes_to_the_leak_of_its_size() {
        let leak = |rate, step, confidence| Keeper {
            confidence,
            ..keeper_of(Growth { step: Some(step), ..steady(rate) })
        };
        let mut leaks = [
            leak(900_000, 0, Confidence::Low),
            leak(50_000, 0, Confidence::Low),
            leak(4, 1, Confidence::High),
        ];
        let boundary = Boundary {
            after: None,
            through: None,
            steps: vec!["log".into()],
            exact: true,
            memory: Memory::Heap,
            bytes_per_iteration: 48_000.0,
        };
        apply(&boundary, 1, &mut leaks);
        assert_eq!(leaks.map(|leak| leak.step.unwrap()), [0, 1, 1]);
    }
}
