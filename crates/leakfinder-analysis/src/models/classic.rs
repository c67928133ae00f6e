//! The classic model: from an iteration's raw per-step deltas to its growth.

use leakfinder_recording::Recording;

use super::features::{delta, probed};
use super::fit::{Feature, Fit, Row, Table, Test};
use crate::growth::Growth;
use crate::order;
use crate::trend::{MIN_ITERATIONS, WARM_UP};

const MAX_STEPS: usize = 64;
/// Below this held-out R², the most important feature is chance.
const MIN_R2: f64 = 0.5;

/// Fits the classic model. It names no step where the ledger has the growth: raw deltas show the
/// step that allocates, and a high R² would only make that step look like the cause.
pub(crate) fn classic(recording: &Recording, growth: &Growth) -> Option<Fit> {
    if recording.sampled_iterations() < MIN_ITERATIONS {
        return None;
    }
    let in_loop = |&step: &usize| recording.steps[step].role.is_in_loop();
    let steps: Vec<_> =
        order::step_order(recording).into_iter().filter(in_loop).take(MAX_STEPS).collect();
    let features = steps.iter().copied().map(Feature::Delta).collect();
    let mut table = Table { features, rows: Vec::new() };
    for sample in probed(recording, growth.memory).filter(|sample| sample.first >= WARM_UP) {
        let deltas: Vec<_> = steps.iter().map(|&step| delta(sample, step, growth.memory)).collect();
        let growth = deltas.iter().sum();
        table.rows.push(Row { iteration: sample.first, features: deltas, target: growth });
    }
    for feature in 0..steps.len() {
        scale(table.rows.iter_mut().map(|row| &mut row.features[feature]));
    }
    scale(table.rows.iter_mut().map(|row| &mut row.target));

    let model = table.fit()?;
    let importances = model.tree.feature_importances().into_iter().enumerate();
    let best = importances.max_by(|a, b| a.1.total_cmp(&b.1).then(b.0.cmp(&a.0)));
    let is_trusted = growth.step.is_none() && model.r2.is_some_and(|r2| r2 >= MIN_R2);
    let best = if is_trusted { best } else { None };
    let test = |feature: usize, threshold| Test::AtMost(table.features[feature], threshold);
    Some(model.describe(&table, best.map(|(feature, _)| steps[feature]), None, &test))
}

/// Min-max scaling, which makes a constant column 0.
fn scale<'a>(values: impl Iterator<Item = &'a mut f64>) {
    let values: Vec<_> = values.collect();
    let low = values.iter().fold(f64::INFINITY, |low, value| low.min(**value));
    let high = values.iter().fold(f64::NEG_INFINITY, |high, value| high.max(**value));
    for value in values {
        *value = if high > low { (*value - low) / (high - low) } else { 0.0 };
    }
}
