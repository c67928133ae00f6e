//! Node for node against scikit-learn, on the fixtures that `make_fixtures.py` writes.

use leakfinder_analysis::cart::{Node, RegressionTree};
use linfa::prelude::*;
use ndarray::{Array1, Array2};
use serde::Deserialize;

#[derive(Deserialize)]
struct Fixture {
    name: String,
    records: Vec<Vec<f64>>,
    targets: Vec<f64>,
    weights: Option<Vec<f32>>,
    unseen: Vec<Vec<f64>>,
    trees: Vec<Expected>,
}

#[derive(Deserialize)]
struct Expected {
    max_depth: Option<usize>,
    min_samples_leaf: usize,
    max_leaf_nodes: Option<usize>,
    nodes: Vec<FlatNode>,
    importances: Vec<f64>,
    predictions: Vec<f64>,
}

/// The samples, the value, and the split's feature and threshold.
type FlatNode = (usize, f64, Option<(usize, f64)>);

fn preorder(node: &Node<f64>) -> Vec<FlatNode> {
    let question = node.split().map(|split| (split.feature, split.threshold));
    let mut nodes = vec![(node.samples(), node.value(), question)];
    if let Some(split) = node.split() {
        nodes.extend(preorder(&split.left));
        nodes.extend(preorder(&split.right));
    }
    nodes
}

fn matrix(rows: &[Vec<f64>]) -> Array2<f64> {
    Array2::from_shape_vec((rows.len(), rows[0].len()), rows.concat()).unwrap()
}

#[track_caller]
fn assert_close(found: &[f64], expected: &[f64], case: &str) {
    assert_eq!(found.len(), expected.len(), "{case}");
    for (found, expected) in found.iter().zip(expected) {
        let error = (found - expected).abs() / expected.abs().max(1.0);
        assert!(error < 1e-9, "{case}: {found} is not {expected}");
    }
}

#[test]
fn nodes_importances_and_predictions_match() {
    let mut compared = 0;
    for line in include_str!("scikit_learn.jsonl").lines() {
        let fixture: Fixture = serde_json::from_str(line).unwrap();
        let dataset = Dataset::new(matrix(&fixture.records), Array1::from(fixture.targets))
            .with_weights(fixture.weights.unwrap_or_default().into());
        for expected in fixture.trees {
            let params = RegressionTree::params()
                .max_depth(expected.max_depth)
                .min_samples_leaf(expected.min_samples_leaf)
                .max_leaf_nodes(expected.max_leaf_nodes);
            let case = format!("{} under {params:?}", fixture.name);
            let tree = params.fit(&dataset).unwrap();

            let apart = |nodes: Vec<FlatNode>| -> (Vec<_>, Vec<_>) {
                nodes.into_iter().map(|(samples, value, split)| ((samples, split), value)).unzip()
            };
            let (shape, values) = apart(preorder(tree.root()));
            let (expected_shape, expected_values) = apart(expected.nodes);
            assert_eq!(shape, expected_shape, "{case}");
            assert_close(&values, &expected_values, &case);
            assert_close(&tree.feature_importances(), &expected.importances, &case);
            let predictions = tree.predict(&matrix(&fixture.unseen));
            assert_close(&predictions.to_vec(), &expected.predictions, &case);
            compared += 1;
        }
    }
    assert_eq!(compared, 17);
}
