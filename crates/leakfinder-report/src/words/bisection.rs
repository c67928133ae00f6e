//! A search by cuts in words.

use leakfinder_analysis::{Confidence, Proof};
use leakfinder_recording::{
    Bisection, BisectionEnd, Boundary, Recording, Step, StepId, TrialOutcome,
};

use crate::findings::BisectionFinding;

pub(super) fn finding(
    recording: &Recording,
    search: &Bisection,
    proof: &Proof,
) -> BisectionFinding {
    let name = |step: StepId| recording.steps[step].name.clone();
    let described = proof.boundaries.iter().map(|(b, step)| describe(b, &step.map(name)));
    let mut sentences: Vec<_> = described.chain(ending(search)).collect();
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
    let largest = proof.boundaries.first();
    let step = largest.and_then(|largest| largest.1).map(name);
    if let (Some(false), Some((watched, confidence)), Some(step)) =
        (proof.agrees, proof.watched, &step)
    {
        let why = if confidence == Confidence::Low {
            "which only allocates the memory"
        } else {
            "where the memory is taken in, though a later step may be what makes it stay"
        };
        sentences.push(format!(
            "The two answers disagree: bisection says `{step}`, and watching the uncut loop says \
             `{}`, {why}.",
            name(watched)
        ));
    }
    BisectionFinding {
        step,
        at: largest.filter(|(b, _)| b.exact).and_then(|(b, _)| b.through.as_ref()?.at.clone()),
        trials: search.trials.clone(),
        boundaries: search.boundaries.clone(),
        cut_points: search.cuts.iter().filter(|cut| cut.step != Step::NEXT).count(),
        end: search.end,
        watched: proof.watched.map(|(step, _)| name(step)),
        agrees: proof.agrees,
        summary: sentences.join(" "),
    }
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
