//! Sets the result of a search by cuts beside the passive answer.

use leakfinder_recording::{
    Bisection, BisectionEnd, Boundary, Recording, Sample, StepRole, TrialOutcome,
};

use crate::growth::Growth;
use crate::trend::Floor;
use crate::{BisectionFinding, Confidence, Leak, leaks};

/// Describes the search, and lets it confirm or supply the steps of `leaks`.
pub(crate) fn conclude(
    recording: &Recording,
    growing: &[Growth],
    leaks: &mut [Leak],
) -> Option<BisectionFinding> {
    let search = recording.evidence.bisection.as_ref()?;
    let mut by_size: Vec<_> = search.boundaries.iter().collect();
    by_size.sort_by(|a, b| b.bytes_per_iteration.total_cmp(&a.bytes_per_iteration));
    let passive = leaks.first().and_then(|leak| leak.step.clone());
    let steps: Vec<_> =
        by_size.iter().map(|boundary| step_of(recording, boundary, growing, leaks)).collect();

    let mut sentences: Vec<_> =
        by_size.iter().zip(&steps).map(|(b, step)| describe(b, step)).collect();
    sentences.extend(ending(search));
    for trial in &search.trials {
        let cut = &trial.cut.step;
        sentences.extend(match trial.outcome {
            TrialOutcome::DoesNotCut => Some(format!(
                "The cut at `{cut}` does not end the iteration, so it was skipped: another \
                 checkpoint ran after it."
            )),
            TrialOutcome::CutOnlyGrowth => Some(format!(
                "Cutting at `{cut}` skips clean-up and makes growth of its own, which is not blamed."
            )),
            _ => None,
        });
    }

    let step = steps.first().cloned().flatten();
    let agrees = passive
        .as_ref()
        .zip(step.as_ref())
        .map(|(passive, _)| steps.contains(&Some(passive.clone())));
    if let (Some(false), Some(passive), Some(step)) = (agrees, &passive, &step) {
        let why = if leaks[0].confidence == Confidence::Low {
            "which only allocates the memory"
        } else {
            "where the memory is taken in, though a later step may be what makes it stay"
        };
        sentences.push(format!(
            "The two answers disagree: bisection says `{step}`, and watching the uncut loop says \
             `{passive}`, {why}."
        ));
    }
    let proven = by_size.iter().zip(&steps).filter_map(|(&b, step)| Some((b, step.as_ref()?)));
    proven.for_each(|(boundary, step)| apply(recording, boundary, step, leaks));

    Some(BisectionFinding {
        step,
        at: by_size.first().filter(|b| b.exact).and_then(|b| b.through.as_ref()?.at.clone()),
        trials: search.trials.clone(),
        boundaries: search.boundaries.clone(),
        cut_points: search.cuts.iter().filter(|cut| cut.step != "next").count(),
        end: search.end,
        watched: passive,
        agrees,
        summary: sentences.join(" "),
    })
}

/// Cuts cannot tell apart the steps between two of them, but the passive answer can.
fn step_of(
    recording: &Recording,
    boundary: &Boundary,
    growing: &[Growth],
    leaks: &[Leak],
) -> Option<String> {
    let uncuttable = |name: &String| {
        let role = recording.step_named(name).map(|step| recording.steps[step].role);
        matches!(role, Some(StepRole::Thread | StepRole::BetweenEpochs))
    };
    let fits = |name: &&String| {
        boundary.steps.contains(name) || (boundary.after.is_none() && uncuttable(name))
    };
    let sizeable = leaks.iter().filter(|leak| could_explain(leak, boundary));
    let passive = sizeable.filter_map(|leak| leak.step.as_ref()).find(fits);
    let done =
        recording.evidence.bisection.as_ref().is_some_and(|b| b.end == Some(BisectionEnd::Done));
    passive
        .filter(|_| boundary.exact || done)
        .or_else(|| runs_with_growth(recording, boundary, growing).filter(|_| boundary.exact))
        .cloned()
}

/// A list of losses in the same step must not pass for the leak that the cuts found.
fn could_explain(leak: &Leak, boundary: &Boundary) -> bool {
    leak.bytes_per_iteration as f64 >= boundary.bytes_per_iteration / 10.0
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

fn apply(recording: &Recording, boundary: &Boundary, step: &String, leaks: &mut [Leak]) {
    let is_confirmed = |leak: &Leak| leak.step.as_ref() == Some(step);
    let is_unsure =
        |leak: &Leak| leak.confidence == Confidence::Low && leak.memory == boundary.memory;
    let miss =
        |leak: &Leak| (leak.bytes_per_iteration as f64 - boundary.bytes_per_iteration).abs() as u64;
    let candidates = leaks
        .iter_mut()
        .filter(|leak| could_explain(leak, boundary) && (is_confirmed(leak) || is_unsure(leak)));
    let Some(leak) = candidates.min_by_key(|leak| (!is_confirmed(leak), miss(leak))) else {
        return;
    };
    if leak.confidence == Confidence::Low {
        leaks::set_step(recording, leak, recording.step_named(step));
        leak.evidence = "bisection lets the growth through only from this step on".into();
    } else {
        leak.evidence += ", and bisection confirms the step";
    }
    leak.confidence = Confidence::High;
}

fn describe(boundary: &Boundary, step: &Option<String>) -> String {
    let after = boundary.after.as_ref().map(|cut| &cut.step);
    let through = boundary.through.as_ref().map(|cut| &cut.step);
    match (step, after, through) {
        (Some(step), Some(after), Some(through)) => format!(
            "The leak is in `{step}`: cutting at `{after}` holds it back, and cutting at `{through}` \
             lets it through."
        ),
        (Some(step), Some(after), None) => {
            format!("The leak is in `{step}`, after the last cut point, `{after}`.")
        }
        (Some(step), None, Some(through)) => format!(
            "No cut holds the leak back, so it comes at or before the first cut, `{through}`: in the \
             iterator's `next`, between epochs or on another thread. The likeliest step is `{step}`."
        ),
        _ => format!(
            "The range reached is from {} to {}.",
            after.map_or("the start of the iteration".into(), |after| format!("after `{after}`")),
            through.map_or("its end".into(), |through| format!("`{through}`")),
        ),
    }
}

fn ending(search: &Bisection) -> Option<String> {
    let cut = search.running.as_ref().map(|cut| &cut.step);
    Some(match (search.end, cut) {
        (Some(BisectionEnd::LoopFailed) | None, Some(cut)) => format!(
            "The loop ended while it was being cut at `{cut}`. If that cut makes it fail, remove its \
             `cut:`, or put `#[no_cut]` on the statement. If the data ran out, give it more."
        ),
        (Some(BisectionEnd::Done), _) => return None,
        (Some(BisectionEnd::NoGrowth), _) => {
            "The uncut loop does not grow, so nothing was cut.".into()
        }
        (Some(BisectionEnd::GrowthStopped), _) => {
            "The growth stopped by itself during the search, as when a buffer has filled.".into()
        }
        (Some(BisectionEnd::NoCuts), _) => {
            "There are no cut points: put `#[leakfinder::steps]` on the \
            loop's function, or write `checkpoint!(\"name\", cut: continue)`."
                .into()
        }
        (Some(BisectionEnd::DataRanOut), _) => {
            "The data ran out before the search ended. Give the \
            loop more iterations, for instance with `.cycle()`."
                .into()
        }
        (Some(BisectionEnd::MemoryLow), _) => {
            "The search stopped because another trial might have filled memory.".into()
        }
        _ => "The loop ended before the search did.".into(),
    })
}

#[cfg(test)]
mod tests {
    use leakfinder_recording::{Memory, Step};

    use super::*;

    #[test]
    fn the_proof_goes_to_the_leak_of_its_size() {
        let step = |name: &str| Step {
            name: name.into(),
            role: StepRole::Checkpoint,
            at: None,
            after: None,
        };
        let recording =
            Recording { steps: vec![step("forward"), step("log")], ..Recording::default() };
        let leak = |rate, step: &str, confidence| Leak {
            step: Some(step.into()),
            confidence,
            ..Leak::new(Memory::Heap, rate)
        };
        let mut leaks = [
            leak(900_000, "forward", Confidence::Low),
            leak(50_000, "forward", Confidence::Low),
            leak(4, "log", Confidence::High),
        ];
        let boundary = Boundary {
            after: None,
            through: None,
            steps: vec!["log".into()],
            exact: true,
            memory: Memory::Heap,
            bytes_per_iteration: 48_000.0,
        };
        apply(&recording, &boundary, &boundary.steps[0], &mut leaks);
        assert_eq!(leaks.map(|leak| leak.step.unwrap()), ["forward", "log", "log"]);
    }
}
