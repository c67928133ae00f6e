//! A peak, and what would lower it, in words.

use leakfinder_analysis::{Breakdown, FieldFit, Lever, PeakLine};
use leakfinder_recording::{Bytes, Part, Recording};

use crate::content::dependency::inside_clause;
use crate::findings::{Peak, PeakSite};
use crate::text::quoted;
use crate::units::{bytes, count, percent, statistic};

/// A prediction for more than so many times the largest value seen comes with a caution.
const FAR: f64 = 4.0;

pub(super) const UNRESOLVED: &str = "The peak has addresses and no lines, since the run ended before its debug \
    symbols were read. `leakfinder run -- COMMAND` adds them, and so does `leakfinder report \
    --binary PROGRAM RECORDING`.";

pub(super) fn finding(recording: &Recording, breakdown: &Breakdown) -> Peak {
    let Breakdown { peak, sites, older, parts, fit, levers } = breakdown;
    let name = |step: usize| recording.steps[step].name.clone();
    let site = |line: &PeakLine| PeakSite {
        at: line.frame.at.clone(),
        function: line.frame.function.clone(),
        inside: line.inside.clone(),
        op: line.op.clone(),
        bytes: line.bytes,
        blocks: line.blocks,
        step: name(line.step),
        part: line.part,
    };
    let advice = levers.iter().map(|lever| advice(breakdown, lever));
    Peak {
        memory: peak.memory,
        bytes: peak.bytes,
        iteration: peak.iteration,
        step: name(peak.step),
        sites: sites.iter().map(site).collect(),
        other: peak.bytes - sites.iter().map(|line| line.bytes).sum::<u64>(),
        older: *older,
        parts: parts.clone(),
        fit: fit.clone(),
        advice: advice.chain(fit.as_ref().map(growth_with_a_field)).collect(),
        shares: peak.shares.clone(),
        course: peak.course.clone(),
        step_ends: peak.step_ends.iter().map(|&(time, step)| (time, name(step))).collect(),
    }
}

fn advice(breakdown: &Breakdown, lever: &Lever) -> String {
    let of = |part| breakdown.parts.get(&part).copied().unwrap_or(0);
    let share = |part: u64| percent(part as f64 / breakdown.peak.bytes as f64);
    match lever {
        Lever::GraphWithoutBackward { tensors } => format!(
            "About {} results of forward ops, {} in all, are alive at once, and no backward pass has \
             begun. If none follows, as in inference or validation, the graph is recorded for \
             nothing: candle records one whenever a `Var` takes part. Run that pass on a model \
             built from detached weights (`var.as_detached_tensor()`, `VarBuilder::from_tensors`).",
            count(*tensors),
            bytes(of(Part::Graph))
        ),
        Lever::OneOp(line) => format!(
            "The output of {}{} is {}, {} of the peak. Compute it in pieces: split its input with \
             `chunk` or `narrow`, and reduce each piece before the next. In training, call \
             `backward` on each piece too, or the graph keeps them all.",
            quoted(line.op.as_deref().unwrap_or_default()),
            place(line),
            bytes(line.bytes),
            share(line.bytes)
        ),
        Lever::Batch => format!(
            "The graph and the backward pass are {} of the peak. The graph shrinks with the batch: \
             split it, call `backward` on each part, and add up the gradients. Adding up the losses \
             would keep every graph.",
            share(of(Part::Graph) + of(Part::Backward))
        ),
        Lever::Model => format!(
            "{} of the peak was there before the loop, so a smaller batch gains little. Drop what \
             loading has left, or use a narrower dtype. `AdamW` keeps two more copies of each \
             weight, and `SGD` none.",
            share(of(Part::BeforeLoop))
        ),
        Lever::Leftovers => format!(
            "{} of the peak was left by earlier iterations, so a smaller batch may only put it off.",
            share(of(Part::Earlier))
        ),
    }
}

/// The words that say where an op runs, or nothing if its line is unknown.
fn place(line: &PeakLine) -> String {
    match (&line.frame.at, inside_clause(&line.inside)) {
        (Some(at), inside) if inside.is_empty() => format!(" at {at}"),
        (Some(at), inside) => format!(" at {at}{inside},"),
        (None, _) => String::new(),
    }
}

fn growth_with_a_field(fit: &FieldFit) -> String {
    let (field, [least, most]) = (quoted(&fit.field), fit.seen);
    let figure =
        |value: f64| if value.fract() == 0.0 { count(value as u64) } else { statistic(value) };
    let law = match fit.square > 0.0 {
        true => format!("with the square of {field}"),
        false => format!("by {} for each unit of {field}", Bytes(fit.linear)),
    };
    let mut text = format!(
        "An iteration's need grows {law}, seen from {} to {}.",
        figure(least),
        figure(most)
    );
    if let Some(largest) = fit.largest {
        text +=
            &format!(" The largest {field} that fits under the limit is about {}", figure(largest));
        text +=
            if largest > FAR * most { "; that is far beyond what ran, so try it." } else { "." };
    }
    text
}
