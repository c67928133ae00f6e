//! The boundary model: from a step's position, the iteration and the fields to the bytes kept.

use leakfinder_recording::{Recording, Sample, StepId};
use linfa::prelude::Predict;

use super::features::{delta, field_reader, probed};
use super::fit::{Condition, Feature, Fit, Rule, Table, Test};
use crate::cart::Node;
use crate::growth::Growth;
use crate::order;

const POSITION: usize = 0;
const ITERATION: usize = 1;
const FIRST_FIELD: usize = 2;
const MAX_ROWS: usize = 8000;
const MAX_STEPS: usize = 64;
const MAX_FIELDS: usize = 8;

/// A share of an account's growth, charged to the step that keeps it.
pub(crate) struct Target {
    pub(crate) growth: Growth,
    pub(crate) share: f64,
    /// `None` leaves only a counter's raw change in each step.
    pub(crate) step: Option<StepId>,
}

/// Fits the targets of one memory, the first of which is the largest leak's.
pub(crate) fn boundary(recording: &Recording, targets: &[Target]) -> Option<Fit> {
    let main = targets.first()?;
    let steps = positions(recording, targets);
    let table = table(recording, targets, &steps);
    let model = table.fit()?;

    let mut means = vec![0.0; steps.len()];
    let predictions = model.tree.predict(&table.arrays(|_| true).0);
    for (row, prediction) in table.rows.iter().zip(predictions) {
        means[row.1[POSITION] as usize] +=
            prediction * steps.len() as f64 / table.rows.len() as f64;
    }
    // A raw delta also counts what a later step frees, so the likeliest is the one like the leak.
    let score = |mean: f64| match main.step {
        Some(_) => mean,
        None => -(mean / main.growth.trend.rate).ln().abs(),
    };
    let rising = (0..steps.len()).filter(|&position| means[position] > 0.0);
    let best = rising.max_by(|&a, &b| score(means[a]).total_cmp(&score(means[b])));
    let best = best.filter(|&best| means.iter().filter(|&&mean| mean == means[best]).count() == 1);

    let rule = best.map(|best| rule(recording, model.tree.root(), (best, steps[best]), main));
    let test = |feature: usize, threshold: f64| match feature {
        POSITION => Test::UpTo(steps[(threshold as usize).min(steps.len() - 1)]),
        _ => Test::AtMost(table.features[feature], threshold),
    };
    Some(model.describe(&table, best.map(|best| steps[best]), rule, &test))
}

/// The loop's steps in order, or as many as fit besides those that are charged.
fn positions(recording: &Recording, targets: &[Target]) -> Vec<StepId> {
    let mut others = 0..MAX_STEPS;
    let mut steps = order::step_order(recording);
    steps.retain(|&step| {
        targets.iter().take(MAX_STEPS).any(|target| target.step == Some(step))
            || (recording.steps[step].role.is_in_loop() && others.next().is_some())
    });
    steps
}

fn table(recording: &Recording, targets: &[Target], steps: &[StepId]) -> Table {
    let main = &targets[0];
    let samples: Vec<_> = match main.step {
        Some(_) if main.growth.step.is_some() => recording.samples.iter().collect(),
        Some(_) => {
            recording.samples.iter().filter(|s| s.level(main.growth.account).is_some()).collect()
        }
        None => probed(recording, main.growth.memory).collect(),
    };
    let indices = 0..recording.fields.len().min(MAX_FIELDS);
    let fields: Vec<_> = indices.clone().map(|field| field_reader(&samples, field)).collect();
    let features =
        [Feature::Position, Feature::Iteration].into_iter().chain(indices.map(Feature::Field));
    let mut table = Table { features: features.collect(), rows: Vec::new() };

    // Leaving samples out would lose rare events, so a row stands for all since the one before.
    let stride = (samples.len() * steps.len()).div_ceil(MAX_ROWS).max(1);
    let samples: Vec<_> = samples.into_iter().step_by(stride).collect();
    let floors: Vec<_> =
        targets.iter().map(|target| floors(&samples, target.growth.account)).collect();
    for (index, sample) in samples.iter().enumerate().skip(1) {
        let iterations = sample.first.saturating_sub(samples[index - 1].first).max(1) as f64;
        for (position, &step) in steps.iter().enumerate() {
            let charged =
                targets.iter().zip(&floors).filter(|(target, _)| target.step == Some(step));
            let kept = match main.step {
                Some(_) => {
                    charged.map(|(t, f)| t.share * (f[index] - f[index - 1])).sum::<f64>()
                        / iterations
                }
                None => delta(sample, step, main.growth.memory),
            };
            let mut features = vec![position as f64, sample.first as f64];
            features.extend(fields.iter().map(|field| field(sample)));
            table.rows.push((sample.first, features, kept));
        }
    }
    table
}

/// The bytes that never came back, at each sample, so that a bounded step's noise is left out.
fn floors(samples: &[&Sample], account: usize) -> Vec<f64> {
    let mut lowest = f64::INFINITY;
    let floor = |sample: &&Sample| {
        lowest = lowest.min(sample.level(account).map_or(0.0, |level| level.floor as f64));
        lowest
    };
    let mut floors: Vec<_> = samples.iter().rev().map(floor).collect();
    floors.reverse();
    floors
}

/// Follows the tree towards a step's high leaf, as long as the splits divide leak from no leak.
/// Returns the way, and the node at which it ends.
fn rule<'a>(
    recording: &Recording,
    mut node: &'a Node<f64>,
    (position, step): (usize, StepId),
    main: &Target,
) -> (Rule, &'a Node<f64>) {
    let mut conditions = Vec::new();
    let onset = main.growth.trend.onset as f64;
    let mut exact = true;
    while let Some(split) = node.split() {
        let (low, high) = (split.left.value(), split.right.value());
        let near_onset = (split.threshold - onset).abs() < onset / 4.0;
        node = match split.feature {
            POSITION if position as f64 <= split.threshold => &split.left,
            POSITION => &split.right,
            ITERATION if low < high / 5.0 && near_onset => {
                conditions.push(Condition::From(split.threshold as u64 + 1));
                &split.right
            }
            field if field != ITERATION && low.min(high) <= low.max(high) / 100.0 => {
                let condition = if low < high { Condition::Above } else { Condition::AtMost };
                conditions.push(condition(field - FIRST_FIELD, split.threshold));
                if low < high { &split.right } else { &split.left }
            }
            _ => {
                exact = false;
                break;
            }
        };
    }
    let after = order::predecessor(recording, step);
    (Rule { after, conditions, rate: exact.then(|| node.value()) }, node)
}
