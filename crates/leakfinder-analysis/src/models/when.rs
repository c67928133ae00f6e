//! Which iterations leak, when only some do.

use leakfinder_recording::{Arrange, Recording, Sample, StepId};
use linfa::prelude::{Dataset, Fit};
use linfa_trees::DecisionTree;
use ndarray::{Array1, Array2};

use super::features::field_reader;
use super::fit::Condition;
use crate::growth::Growth;
use crate::levels::Levels;
use crate::trend::{Floor, Pace, WARM_UP};

const MAX_FEATURES: usize = 64;

/// A column of the classifier's data.
enum Feature {
    Ran(StepId),
    Field(usize),
}

/// Finds one condition, on a step or a field, that tells the leaking iterations from the others.
pub(crate) fn when(recording: &Recording, growth: &Growth) -> Option<Condition> {
    let levels = Levels::of(recording, growth.account);
    let is_usable = |s: &&Sample| {
        s.count == 1 && s.first >= WARM_UP && (growth.step.is_some() || levels.at(s).is_some())
    };
    let samples: Vec<_> = recording.samples.iter().filter(is_usable).collect();
    let floor = Floor::of(recording, growth.account);
    let rose = |sample: &&Sample| {
        let rise = floor.between(sample.first, sample.end()).first();
        rise.is_some_and(|rise| rise.bytes > growth.trend.rate / 2.0)
    };
    let leaked: Array1<bool> = samples.iter().map(rose).collect();
    let leaks = leaked.iter().filter(|&&leaked| leaked).count();
    if leaks < 3 || leaks * 10 > samples.len() * 9 || growth.trend.pace == Pace::Doubling {
        return None;
    }

    let steps = (0..recording.steps.len().min(MAX_FEATURES)).map(|id| {
        let ran = |sample: &&Sample| f64::from(sample.visits.iter().any(|visit| visit.step == id));
        (Feature::Ran(id), samples.iter().map(ran).collect::<Vec<_>>())
    });
    let fields = (0..recording.fields.len().min(MAX_FEATURES)).map(|id| {
        let value = field_reader(&samples, id);
        (Feature::Field(id), samples.iter().map(|sample| value(sample)).collect())
    });
    let varies = |(_, column): &(_, Vec<f64>)| column.iter().any(|&value| value != column[0]);
    let mut columns: Vec<_> = steps.chain(fields).filter(varies).collect();
    // Of two features that split equally well the first wins. Steps that run rarely go first, since
    // "this step ran" tells the user most.
    let rare_step = |column: &[f64]| column.iter().sum::<f64>() as usize <= samples.len() / 2;
    columns.arrange_by_key(|(feature, column)| {
        !(matches!(feature, Feature::Ran(_)) && rare_step(column))
    });

    let shape = (samples.len(), columns.len());
    // linfa-trees takes values under 1e-5 apart as equal, so it is given their ranks.
    let ranks: Vec<_> = columns.iter().map(|(_, column)| ranks(column)).collect();
    let features = Array2::from_shape_fn(shape, |(row, column)| ranks[column][row]);
    let params = DecisionTree::params().max_depth(Some(1));
    let tree = params.fit(&Dataset::new(features, leaked.clone())).ok()?;
    let root = tree.root_node();
    if root.is_leaf() {
        return None;
    }
    let (feature, threshold, _) = root.split();
    let ((feature, values), column) = (columns.get(feature)?, &ranks[feature]);

    // The leaves' own labels depend on hash order in a tie, so the sides are scored here.
    let misclassified = |above: bool| {
        column
            .iter()
            .zip(&leaked)
            .filter(|&(&v, &leaked)| ((v > threshold) == above) != leaked)
            .count()
    };
    let above = misclassified(true) < misclassified(false);
    let last_below = values
        .iter()
        .zip(column)
        .filter(|(_, rank)| **rank <= threshold)
        .map(|(value, _)| *value)
        .reduce(f64::max)?;
    let smaller_class = leaks.min(samples.len() - leaks);
    if misclassified(above) * 10 > smaller_class {
        return None;
    }
    Some(match (feature, above) {
        (&Feature::Ran(step), true) => Condition::Ran(step),
        (&Feature::Ran(step), false) => Condition::Skipped(step),
        (&Feature::Field(field), true) => Condition::Above(field, last_below),
        (&Feature::Field(field), false) => Condition::AtMost(field, last_below),
    })
}

fn ranks(values: &[f64]) -> Vec<f64> {
    let mut sorted = values.to_vec();
    sorted.arrange_by(f64::total_cmp);
    values.iter().map(|value| sorted.partition_point(|other| other < value) as f64).collect()
}
