//! The boundary model: from a step's position, the iteration and the fields to the bytes kept.
//!
//! The ledger says how many bytes each iteration leaves. The scans at checkpoints say in which
//! steps those bytes are joined to older ones. The model knows nothing of holders, so it is an
//! independent check on the keeper.

use leakfinder_recording::{Recording, Sample, StepId};
use linfa::prelude::Predict;
use rustc_hash::FxHashSet;

use super::features::{delta, field_reader, probed};
use super::fit::{Condition, Feature, Fit, Row, Rule, Table, Test};
use crate::cart::Node;
use crate::growth::Growth;
use crate::levels::Levels;
use crate::order;
use crate::trend::{JUMP, floor_of};

const POSITION: usize = 0;
const ITERATION: usize = 1;
const FIRST_FIELD: usize = 2;
const MAX_ROWS: usize = 8000;
const MAX_STEPS: usize = 64;
const MAX_FIELDS: usize = 8;

/// If no more than this share of an account's bytes was seen to join older ones, its growth stays
/// with the step of its birth.
const MIN_JOINED_SHARE: f64 = 0.25;

/// A share of an account's growth, and the step in which it was measured.
struct Target {
    growth: Growth,
    share: f64,
    /// `None` for a counter, of which only the raw change in each step is known.
    step: Option<StepId>,
}

/// Divides an account's growth as its joins were divided, or leaves it with the step of its birth.
fn targets(recording: &Recording, growth: Growth) -> Vec<Target> {
    let joins = recording.evidence.joins.iter();
    let joins =
        joins.filter(|join| join.memory == growth.memory && Some(join.born_in) == growth.step);
    let all: f64 = joins.clone().map(|join| join.bytes as f64).sum();
    let joins = joins.filter(|join| join.step.is_some());
    let joined: f64 = joins.clone().map(|join| join.bytes as f64).sum();
    if joined <= MIN_JOINED_SHARE * all {
        return vec![Target { growth, share: 1.0, step: growth.step }];
    }
    joins
        .map(|join| Target { growth, share: join.bytes as f64 / joined, step: join.step })
        .collect()
}

/// Fits the boundary model to the kind of memory that leaks most. `main` is the growth of the
/// largest leak, and `kept_in` the step of its keeper.
pub(crate) fn boundary(
    recording: &Recording,
    main: Growth,
    kept_in: Option<StepId>,
    growing: &[Growth],
) -> Option<Fit> {
    let is_measured = recording.evidence.joins.iter().any(|join| join.memory == main.memory);
    // Births alone would name the step that allocates, where a better answer is known.
    if !is_measured && kept_in != main.step && main.step.is_some() {
        return None;
    }
    let mut accounts = vec![main];
    let mut seen = FxHashSet::from_iter([main.account]);
    for growth in growing {
        let is_alike = growth.memory == main.memory && growth.step.is_some() == main.step.is_some();
        if is_alike && seen.insert(growth.account) {
            accounts.push(*growth);
        }
    }
    let targets: &Vec<_> = &accounts.into_iter().flat_map(|g| targets(recording, g)).collect();
    let main = targets.first()?;
    let steps = positions(recording, targets);
    let table = table(recording, targets, &steps);
    let model = table.fit()?;

    let mut means = vec![0.0; steps.len()];
    let predictions = model.tree.predict(&table.arrays(|_| true).0);
    for (row, prediction) in table.rows.iter().zip(predictions) {
        means[row.features[POSITION] as usize] +=
            prediction * steps.len() as f64 / table.rows.len() as f64;
    }
    // A counter's raw delta also counts what a later step frees. So the best step is then the one
    // whose mean is nearest the leak's rate, and not the one whose mean is highest.
    let score = |mean: f64| match main.step {
        Some(_) => mean,
        None => -(mean / main.growth.trend.rate).ln().abs(),
    };
    let rising = (0..steps.len()).filter(|&position| means[position] > 0.0);
    let best = rising.max_by(|&a, &b| score(means[a]).total_cmp(&score(means[b])));
    // A tie names no step.
    let best = best.filter(|&best| means.iter().filter(|&&mean| mean == means[best]).count() == 1);

    let rule = best.map(|best| rule(recording, model.tree.root(), (best, steps[best]), main));
    let test = |feature: usize, threshold: f64| match feature {
        POSITION => Test::UpTo(steps[(threshold as usize).min(steps.len() - 1)]),
        _ => Test::AtMost(table.features[feature], threshold),
    };
    Some(model.describe(&table, best.map(|best| steps[best]), rule, &test))
}

/// The steps in order: up to `MAX_STEPS` with growth, and up to as many others of the loop.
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
        Some(_) => recording.samples.iter().collect(),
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
        targets.iter().map(|target| kept_bytes(recording, &samples, &target.growth)).collect();
    for (index, sample) in samples.iter().enumerate().skip(1) {
        let iterations = sample.first.saturating_sub(samples[index - 1].first).max(1) as f64;
        for (position, &step) in steps.iter().enumerate() {
            let measured =
                targets.iter().zip(&floors).filter(|(target, _)| target.step == Some(step));
            let kept = match main.step {
                Some(_) => {
                    let rises = measured
                        .map(|(target, floor)| target.share * (floor[index] - floor[index - 1]));
                    rises.sum::<f64>() / iterations
                }
                None => delta(sample, step, main.growth.memory),
            };
            let mut features = vec![position as f64, sample.first as f64];
            features.extend(fields.iter().map(|field| field(sample)));
            table.rows.push(Row { iteration: sample.first, features, target: kept });
        }
    }
    table
}

/// The bytes that never came back, at each sample, so that a bounded step's noise is left out.
fn kept_bytes(recording: &Recording, samples: &[&Sample], growth: &Growth) -> Vec<f64> {
    let levels = Levels::of(recording, growth.account);
    let floor = floor_of(samples.iter().map(|sample| levels.at_or_empty(sample).floor));
    // The last tooth of a sawtooth has not been given back yet.
    let most = floor.first().copied().unwrap_or(0) as f64 + JUMP * growth.trend.total as f64;
    floor.into_iter().map(|bytes| (bytes as f64).min(most)).collect()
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
