//! The classic model: from an iteration's raw per-step deltas to its growth.

use leakfinder_recording::Recording;

use super::{Table, delta, probed, rounded};
use crate::growth::Growth;
use crate::trend::WARM_UP;
use crate::{TreeFit, order};

const MAX_STEPS: usize = 64;
/// Below this held-out R², the most important feature is chance.
const MIN_R2: f64 = 0.5;

pub(crate) fn classic(recording: &Recording, growth: &Growth) -> Option<TreeFit> {
    let in_loop = |&step: &usize| recording.steps[step].role.is_in_loop();
    let steps: Vec<_> =
        order::step_order(recording).into_iter().filter(in_loop).take(MAX_STEPS).collect();
    let names = steps.iter().map(|&step| recording.steps[step].name.clone()).collect();
    let mut table = Table { names, rows: Vec::new() };
    for sample in probed(recording, growth.memory).filter(|sample| sample.first >= WARM_UP) {
        let deltas: Vec<_> = steps.iter().map(|&step| delta(sample, step, growth.memory)).collect();
        let growth = deltas.iter().sum();
        table.rows.push((sample.first, deltas, growth));
    }
    for feature in 0..steps.len() {
        scale(table.rows.iter_mut().map(|row| &mut row.1[feature]));
    }
    scale(table.rows.iter_mut().map(|row| &mut row.2));

    let model = table.fit()?;
    let importances = model.tree.feature_importances().into_iter().enumerate();
    let best = importances.max_by(|a, b| a.1.total_cmp(&b.1).then(b.0.cmp(&a.0)));
    let best = best.filter(|_| model.r2.is_some_and(|r2| r2 >= MIN_R2));
    let step = best.map(|(feature, _)| table.names[feature].clone());
    let rule = match &step {
        Some(step) => format!("an iteration's growth varies most with the delta of `{step}`"),
        None => "it abstains: the held-out error shows no signal".to_owned(),
    };
    let condition =
        |step: usize, at: f64| format!("scaled `{}` ≤ {}", table.names[step], rounded(at));
    Some(model.to_fit(&table.names, step, (rule, None), &condition))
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
