//! A peak, and what would lower it, in words.

use leakfinder_analysis::{Breakdown, FieldFit, Lever, PeakLine};
use leakfinder_recording::{Bytes, Part, Recording};

use crate::content::dependency::inside_clause;
use crate::content::tensors::kv_figures;
use crate::findings::{Peak, PeakSite};
use crate::text::quoted;
use crate::units::{bytes, count, percent, statistic};

/// A prediction for more than this many times the largest value seen comes with a caution.
const FAR: f64 = 4.0;

const SPLIT_THE_BATCH: &str = "Use a smaller batch, or accumulate: call `backward` on each part of \
    the batch, and add up the gradients. Adding up the losses would keep every graph.";
const DETACH_THE_WEIGHTS: &str = "run that pass on detached weights (`var.as_detached_tensor()`, \
    `VarBuilder::from_tensors`), since candle records a graph whenever a `Var` takes part.";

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
        shape: line.tensors.as_ref().map(|tensors| tensors.shape.clone()),
        dtype: line.tensors.as_ref().map(|tensors| tensors.dtype),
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
        Lever::GraphWithoutBackward { has_died: true } => format!(
            "The graph keeps the result of every op until the backward pass, and had {} when memory ran out. \
             {SPLIT_THE_BATCH} If no backward pass was to follow, as in validation, {DETACH_THE_WEIGHTS}",
            bytes(of(Part::Graph))
        ),
        Lever::GraphWithoutBackward { has_died: false } => format!(
            "A graph keeps {} of results, and no backward pass had begun. If one follows, use a smaller \
             batch. If none does, as in inference or validation, the graph is recorded for nothing: {DETACH_THE_WEIGHTS}",
            bytes(of(Part::Graph))
        ),
        Lever::OneOp { line, has_graph } => format!(
            "The output of {}{} is {}, {} of the peak. Compute it in pieces: split its input with \
             `chunk` or `narrow`, and reduce each piece before the next.{}",
            quoted(line.op.as_deref().unwrap_or_default()),
            place(line),
            bytes(line.bytes),
            share(line.bytes),
            if *has_graph {
                " Call `backward` on each piece too, or the graph keeps them all."
            } else {
                ""
            }
        ),
        Lever::Activations => format!(
            "The results of ops are {} of the peak. Pass fewer rows or shorter sequences at a time, \
             and drop each result once it is used.",
            share(of(Part::Graph))
        ),
        Lever::KvCache(cache) => format!(
            "A KV cache is {} of the peak: {}. Keep fewer tokens in it, or reserve room for fewer.",
            share(cache.bytes_per_token.saturating_mul(cache.tokens)),
            kv_figures(cache.bytes_per_token, cache.tokens, cache.tokens_that_fit)
        ),
        Lever::Batch => format!(
            "The graph and the backward pass are {} of the peak. {SPLIT_THE_BATCH}",
            share(of(Part::Graph) + of(Part::Backward))
        ),
        Lever::Model { has_optimizer } => format!(
            "{} of the peak was there before the loop, so a smaller batch gains little. Drop what \
             loading has left, or use a narrower dtype.{}",
            share(of(Part::BeforeLoop)),
            if *has_optimizer {
                " `AdamW` keeps two more copies of each weight, and `SGD` none."
            } else {
                ""
            }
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
    let mut text = match least < most {
        true => format!(
            "An iteration's need grows {law}, seen from {} to {}.",
            figure(least),
            figure(most)
        ),
        false => {
            format!("By the shapes at {field} = {}, an iteration's need grows {law}.", figure(most))
        }
    };
    let Some(largest) = fit.largest else { return text };
    text += &format!(" The largest {field} that fits under the limit is ");
    text += &match figure(largest) {
        figure if fit.is_upper_bound && largest < most => {
            format!("at most {figure}. That is an upper bound, since the iteration did not end.")
        }
        figure if fit.is_upper_bound => {
            format!("at most {figure}. That is an upper bound, since attention may grow faster.")
        }
        figure if largest > FAR * most => {
            format!("about {figure}; that is far beyond what ran, so try it.")
        }
        figure => format!("about {figure}."),
    };
    text
}
