//! Fits a regression tree, and describes it.

use leakfinder_recording::StepId;
use linfa::prelude::{Dataset, Fit as _, Predict};
use ndarray::{Array1, Array2};

use crate::cart::{Node, RegressionTree};
use crate::mix::mix;

/// A leaf needs this many rows, where there are that many iterations.
const ROWS_PER_LEAF: usize = 4;

/// A fitted regression tree and what it predicts.
#[derive(Clone, Debug, PartialEq)]
pub struct Fit {
    /// The step that it points at; `None` when it abstains.
    pub step: Option<StepId>,
    /// What the boundary model says of that step.
    pub rule: Option<Rule>,
    /// Each feature's share of the explained variance.
    pub importances: Vec<(Feature, f64)>,
    /// The mean squared error on held-out rows.
    pub mse: Option<f64>,
    /// The coefficient of determination on held-out rows.
    pub r2: Option<f64>,
    /// The tree itself.
    pub root: Branch,
}

/// The way through the boundary model to the step that it points at.
#[derive(Clone, Debug, PartialEq)]
pub struct Rule {
    /// The step that usually comes before.
    pub after: Option<StepId>,
    /// What else has to hold.
    pub conditions: Vec<Condition>,
    /// The bytes per iteration there, if the way ends in a leaf.
    pub rate: Option<f64>,
}

/// What sets the iterations that leak apart.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Condition {
    /// The leaking iterations begin with this one.
    From(u64),
    /// This step ran.
    Ran(StepId),
    /// This step did not run.
    Skipped(StepId),
    /// The field of this index is above a value.
    Above(usize, f64),
    /// The field of this index is at most a value.
    AtMost(usize, f64),
}

/// A column of a model's data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Feature {
    /// A step's place in the loop.
    Position,
    /// The iteration.
    Iteration,
    /// The user's field of this index.
    Field(usize),
    /// The scaled raw change in a step.
    Delta(StepId),
}

/// A node of a [`Fit`].
#[derive(Clone, Debug, PartialEq)]
pub struct Branch {
    /// The mean target of its rows.
    pub value: f64,
    /// How many training rows reach it.
    pub rows: usize,
    /// Whether the rule describes this node.
    pub predicted: bool,
    /// How the node divides its rows, unless it is a leaf.
    pub fork: Option<Box<Fork>>,
}

/// The division of a [`Branch`].
#[derive(Clone, Debug, PartialEq)]
pub struct Fork {
    /// What it asks of a row.
    pub test: Test,
    /// Where rows go when that holds.
    pub yes: Branch,
    /// Where the rest go.
    pub no: Branch,
}

/// What a [`Fork`] asks.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Test {
    /// Whether the step is this one or an earlier one.
    UpTo(StepId),
    /// Whether a feature is at most the threshold.
    AtMost(Feature, f64),
}

/// The rows of a model's data.
pub(super) struct Table {
    pub(super) features: Vec<Feature>,
    pub(super) rows: Vec<Row>,
}

pub(super) struct Row {
    /// The iteration decides whether the row is trained on or held out.
    pub(super) iteration: u64,
    pub(super) features: Vec<f64>,
    pub(super) target: f64,
}

/// A tree with its scores on the tenth of the iterations that it has not seen.
pub(super) struct Model {
    pub(super) tree: RegressionTree<f64>,
    mse: Option<f64>,
    pub(super) r2: Option<f64>,
}

impl Table {
    /// The features and targets of the rows whose iteration passes `keep`.
    pub(super) fn arrays(&self, keep: impl Fn(u64) -> bool) -> (Array2<f64>, Array1<f64>) {
        let rows: Vec<_> = self.rows.iter().filter(|row| keep(row.iteration)).collect();
        let features =
            Array2::from_shape_fn((rows.len(), self.features.len()), |(r, c)| rows[r].features[c]);
        (features, rows.iter().map(|row| row.target).collect())
    }

    pub(super) fn fit(&self) -> Option<Model> {
        let held_out = |iteration: u64| mix(iteration).is_multiple_of(10);
        let (features, targets) = self.arrays(|iteration| !held_out(iteration));
        let iterations = self
            .rows
            .chunk_by(|a, b| a.iteration == b.iteration)
            .filter(|rows| !held_out(rows[0].iteration));
        let rows_per_leaf = iterations.count().clamp(1, ROWS_PER_LEAF);
        let params = RegressionTree::params().max_depth(Some(5)).min_samples_leaf(rows_per_leaf);
        let tree = params.max_leaf_nodes(Some(8)).fit(&Dataset::new(features, targets)).ok()?;

        let (features, targets) = self.arrays(held_out);
        let mse = (tree.predict(&features) - &targets).pow2().mean();
        let variance = targets.mean().and_then(|mean| (&targets - mean).pow2().mean());
        let r2 = mse.zip(variance.filter(|&v| v > 0.0)).map(|(mse, variance)| 1.0 - mse / variance);
        Some(Model { tree, mse, r2 })
    }
}

impl Model {
    /// `test` turns the index of a feature and a threshold into a question.
    pub(super) fn describe(
        &self,
        table: &Table,
        step: Option<StepId>,
        rule: Option<(Rule, &Node<f64>)>,
        test: &dyn Fn(usize, f64) -> Test,
    ) -> Fit {
        let importances = table.features.iter().copied().zip(self.tree.feature_importances());
        let (rule, predicted) = rule.unzip();
        let root = branch(self.tree.root(), predicted, test);
        Fit { step, rule, importances: importances.collect(), mse: self.mse, r2: self.r2, root }
    }
}

fn branch(
    node: &Node<f64>,
    predicted: Option<&Node<f64>>,
    test: &dyn Fn(usize, f64) -> Test,
) -> Branch {
    let fork = node.split().map(|split| {
        let [yes, no] = [&split.left, &split.right].map(|side| branch(side, predicted, test));
        Box::new(Fork { test: test(split.feature, split.threshold), yes, no })
    });
    let predicted = predicted.is_some_and(|predicted| std::ptr::eq(predicted, node));
    Branch { value: node.value(), rows: node.samples(), predicted, fork }
}
