//! The regression tree, used as any linfa model is.

mod scikit_learn;

use leakfinder_analysis::cart::{RegressionTree, RegressionTreeError};
use linfa::prelude::*;
use ndarray::{Array1, Array2, array};

fn fit(
    records: Array2<f64>,
    targets: Array1<f64>,
) -> Result<RegressionTree<f64>, RegressionTreeError> {
    RegressionTree::params().fit(&Dataset::new(records, targets))
}

#[test]
fn without_a_split_importances_are_zero() {
    for tree in [
        fit(array![[1.0, 5.0], [2.0, 4.0], [3.0, 3.0]], array![0.1, 0.1, 0.1]),
        fit(array![[1.0, 5.0], [1.0, 5.0]], array![0.0, 0.2]),
        fit(array![[1.0, 5.0]], array![0.1]),
    ] {
        let tree = tree.unwrap();
        assert_eq!(tree.root().split(), None);
        assert_eq!(tree.root().value(), 0.1);
        assert_eq!(tree.feature_importances(), [0.0, 0.0]);
    }
}

#[test]
fn without_features_it_predicts_the_mean() {
    let tree = fit(Array2::zeros((2, 0)), array![1.0, 3.0]).unwrap();
    assert_eq!(tree.predict(&Array2::zeros((1, 0))), array![2.0]);
}

#[test]
fn a_tie_goes_to_the_lowest_feature_whatever_the_rounding() {
    for rows in 10..60 {
        let column = |row: usize, feature| if feature == 0 { row as f64 } else { -(row as f64) };
        let records = Array2::from_shape_fn((rows, 2), |(row, feature)| column(row, feature));
        let tree = fit(records, Array1::from_shape_fn(rows, |row| (row as f64).sin())).unwrap();
        assert_eq!(tree.feature_importances(), [1.0, 0.0], "{rows} rows");
    }
}

#[test]
fn it_learns_exclusive_or() {
    let records = array![[0.0, 0.0], [0.0, 1.0], [1.0, 0.0], [1.0, 1.0]];
    let targets = array![0.0, 1.0, 1.0, 0.0];
    assert_eq!(fit(records.clone(), targets.clone()).unwrap().predict(&records), targets);
}

#[test]
fn extreme_values_are_told_apart() {
    let records = array![[f64::MIN], [1.0_f64.next_down()], [1.0], [f64::MAX]];
    for size in [f64::MAX, 1e-300] {
        let targets = array![-size, size, -size, size];
        assert_eq!(fit(records.clone(), targets.clone()).unwrap().predict(&records), targets);
    }
}

#[test]
fn a_small_signal_shows_on_a_large_offset() {
    let records = Array2::from_shape_fn((100, 1), |(row, _)| row as f64);
    let targets = Array1::from_shape_fn(100, |row| if row < 70 { 8e9 } else { 8e9 + 1.0 });
    let tree = fit(records, targets).unwrap();
    assert_eq!(tree.root().split().unwrap().threshold, 69.5);
}

#[test]
fn a_tree_as_deep_as_its_dataset_needs_little_stack() {
    let work = || {
        let records = Array2::from_shape_fn((1500, 1), |(row, _)| row as f64);
        let targets = Array1::from_shape_fn(1500, |row| (row % 2) as f64);
        let tree = fit(records.clone(), targets.clone()).unwrap();
        let depth = std::iter::successors(tree.root().split(), |split| split.right.split()).count();
        assert_eq!(depth, 1499);
        assert_eq!(tree.predict(&records), targets);
        assert_eq!(tree, fit(records, targets).unwrap());
    };
    std::thread::Builder::new().stack_size(64 << 10).spawn(work).unwrap().join().unwrap();
}

#[test]
fn it_takes_views_f32_checked_parameters_and_linfa_metrics() {
    let records = Array2::from_shape_fn((100, 2), |(row, feature)| (row % (3 + feature)) as f32);
    let targets = records.column(1).mapv(|value| 10.0 * value);
    let dataset = Dataset::new(records, targets);
    let (train, test) = dataset.split_with_ratio(0.9);

    let params = RegressionTree::params().max_depth(Some(2)).check().unwrap();
    let tree = params.fit(&train.view()).unwrap();
    assert_eq!(tree.predict(&test).mean_squared_error(&test).unwrap(), 0.0);
}

#[test]
fn a_row_that_it_cannot_judge_predicts_nan() {
    let tree = fit(array![[0.0, 0.0], [0.0, 1.0]], array![0.0, 1.0]).unwrap();
    assert!(tree.predict(&array![[0.0]])[0].is_nan());
    assert!(tree.predict(&array![[0.0, f64::NAN]])[0].is_nan());
    assert_eq!(tree.predict(&array![[f64::NAN, 1.0]])[0], 1.0);
}

#[test]
fn errors_give_the_rule_and_the_offending_value() {
    let (x, y) = (|| array![[0.0], [1.0]], || array![0.0, 1.0]);
    let params = RegressionTree::params();
    let weighted = |weights| params.fit(&Dataset::new(x(), y()).with_weights(weights));
    for (result, message) in [
        (fit(array![[0.0], [f64::NAN]], y()), "feature 0 of row 1 is NaN"),
        (fit(x(), array![f64::INFINITY, 0.0]), "targets must be finite, but that of row 0 is inf"),
        (fit(x(), array![0.0]), "one target for each of the 2 rows, but there are 1"),
        (fit(Array2::zeros((0, 3)), array![]), "must have a row"),
        (weighted(array![1.0]), "one weight for each"),
        (weighted(array![1.0, -2.0]), "that of row 1 is -2"),
        (weighted(array![0.0, 0.0]), "must have a row of positive weight"),
        (params.min_samples_leaf(0).fit(&Dataset::new(x(), y())), "min_samples_leaf must be"),
        (params.max_leaf_nodes(Some(0)).fit(&Dataset::new(x(), y())), "max_leaf_nodes must be"),
    ] {
        let error = result.unwrap_err().to_string();
        assert!(error.contains(message), "{error}");
    }
}
