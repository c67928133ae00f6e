//! The trees that are fitted to a recording.

mod boundary;
mod classic;
mod when;

use leakfinder_recording::{Memory, Recording, Sample, StepId};
use linfa::prelude::{Dataset, Fit, Predict};
use ndarray::{Array1, Array2};

pub(crate) use boundary::{Target, boundary};
pub(crate) use classic::classic;
pub(crate) use when::when;

use crate::cart::{Node, RegressionTree};
use crate::trend::WARM_UP;
use crate::{TreeFit, TreeNode, TreeSplit, mix};

/// The rows of a model's data.
#[derive(Default)]
struct Table {
    names: Vec<String>,
    /// The iteration, which decides the split, the features, and the target.
    rows: Vec<(u64, Vec<f64>, f64)>,
}

/// A tree with its scores on the tenth of the iterations that it has not seen.
struct Model {
    tree: RegressionTree<f64>,
    mse: Option<f64>,
    r2: Option<f64>,
}

impl Table {
    fn arrays(&self, keep: impl Fn(u64) -> bool) -> (Array2<f64>, Array1<f64>) {
        let rows: Vec<_> = self.rows.iter().filter(|row| keep(row.0)).collect();
        let features = Array2::from_shape_fn((rows.len(), self.names.len()), |(r, c)| rows[r].1[c]);
        (features, rows.iter().map(|row| row.2).collect())
    }

    fn fit(&self) -> Option<Model> {
        let held_out = |iteration: u64| mix(iteration).is_multiple_of(10);
        let (features, targets) = self.arrays(|iteration| !held_out(iteration));
        let params = RegressionTree::params().max_depth(Some(5)).min_samples_leaf(4);
        let tree = params.max_leaf_nodes(Some(8)).fit(&Dataset::new(features, targets)).ok()?;

        let (features, targets) = self.arrays(held_out);
        let mse = (tree.predict(&features) - &targets).pow2().mean();
        let variance = targets.mean().and_then(|mean| (&targets - mean).pow2().mean());
        let r2 = mse.zip(variance.filter(|&v| v > 0.0)).map(|(mse, variance)| 1.0 - mse / variance);
        Some(Model { tree, mse, r2 })
    }
}

impl Model {
    fn to_fit(
        &self,
        names: &[String],
        step: Option<String>,
        (rule, predicted): (String, Option<&Node<f64>>),
        condition: &dyn Fn(usize, f64) -> String,
    ) -> TreeFit {
        let importances = names.iter().cloned().zip(self.tree.feature_importances()).collect();
        let root = drawn(self.tree.root(), predicted, condition);
        TreeFit { step, rule, importances, mse: self.mse, r2: self.r2, root }
    }
}

fn drawn(
    node: &Node<f64>,
    predicted: Option<&Node<f64>>,
    condition: &dyn Fn(usize, f64) -> String,
) -> TreeNode {
    let split = node.split().map(|split| {
        Box::new(TreeSplit {
            condition: condition(split.feature, split.threshold),
            yes: drawn(&split.left, predicted, condition),
            no: drawn(&split.right, predicted, condition),
        })
    });
    let predicted = predicted.is_some_and(|predicted| std::ptr::eq(predicted, node));
    TreeNode { value: node.value(), rows: node.samples(), predicted, split }
}

/// A threshold without the digits that only come from halving the way between two values.
fn rounded(value: f64) -> String {
    if value != 0.0 && value.abs() < 0.01 {
        return format!("{value:.2e}");
    }
    let text = format!("{value:.4}");
    text.trim_end_matches('0').trim_end_matches('.').to_owned()
}

/// A field's value, with one below all others where it has none.
fn field_reader(samples: &[&Sample], field: usize) -> impl Fn(&Sample) -> f64 + use<> {
    let value = move |sample: &Sample| {
        // Beyond this a square overflows.
        sample.fields.get(field).copied().flatten().filter(|value| value.abs() < 1e100)
    };
    let lowest = samples.iter().filter_map(|sample| value(sample)).reduce(f64::min);
    move |sample| value(sample).unwrap_or(lowest.unwrap_or(0.0) - 1.0)
}

/// The single iterations in which the change of `memory` was read around every step.
fn probed(recording: &Recording, memory: Memory) -> impl Iterator<Item = &Sample> {
    let has_flows = move |sample: &&Sample| sample.flows.iter().any(|flow| flow.memory == memory);
    recording.samples.iter().filter(|sample| sample.count == 1).filter(has_flows)
}

fn delta(sample: &Sample, step: StepId, memory: Memory) -> f64 {
    let flow = sample.flows.iter().find(|flow| flow.step == step && flow.memory == memory);
    flow.map_or(0.0, |flow| flow.delta as f64)
}

/// Each step's mean raw change of `memory`, over the iterations in which that was read.
pub(crate) fn mean_deltas(recording: &Recording, memory: Memory, since: u64) -> Vec<(StepId, f64)> {
    let mut sums = vec![0.0; recording.steps.len()];
    let mut iterations = 0.0_f64;
    for sample in probed(recording, memory).filter(|sample| sample.first >= since.max(WARM_UP)) {
        iterations += 1.0;
        let flows = sample.flows.iter().filter(|flow| flow.memory == memory);
        flows.for_each(|flow| sums[flow.step] += flow.delta as f64);
    }
    sums.into_iter().map(|sum| sum / iterations.max(1.0)).enumerate().collect()
}

#[cfg(test)]
mod tests {
    use super::rounded;

    #[test]
    fn a_threshold_keeps_its_leading_digits() {
        assert_eq!([512.0, 0.25, 0.0, 0.000_03].map(rounded), ["512", "0.25", "0", "3.00e-5"]);
    }
}
