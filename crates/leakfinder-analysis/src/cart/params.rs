//! The limits on a tree's growth.

use std::marker::PhantomData;

use linfa::{Float, ParamGuard};

use super::RegressionTreeError;

/// Limits that have passed [`ParamGuard::check`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RegressionTreeValidParams<F> {
    max_depth: Option<usize>,
    min_samples_leaf: usize,
    max_leaf_nodes: Option<usize>,
    float: PhantomData<F>,
}

impl<F> RegressionTreeValidParams<F> {
    /// The most splits between the root and a leaf.
    pub fn max_depth(&self) -> Option<usize> {
        self.max_depth
    }

    /// The fewest rows in a leaf.
    pub fn min_samples_leaf(&self) -> usize {
        self.min_samples_leaf
    }

    /// The most leaves.
    pub fn max_leaf_nodes(&self) -> Option<usize> {
        self.max_leaf_nodes
    }
}

/// The limits of a [`RegressionTree`](super::RegressionTree), which `fit` checks.
///
/// By default there are none: it grows until no leaf can be divided or needs to be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct RegressionTreeParams<F>(RegressionTreeValidParams<F>);

impl<F: Float> Default for RegressionTreeParams<F> {
    fn default() -> Self {
        Self(RegressionTreeValidParams {
            max_depth: None,
            min_samples_leaf: 1,
            max_leaf_nodes: None,
            float: PhantomData,
        })
    }
}

impl<F: Float> RegressionTreeParams<F> {
    /// Sets the most splits between the root and a leaf.
    pub fn max_depth(mut self, depth: Option<usize>) -> Self {
        self.0.max_depth = depth;
        self
    }

    /// Sets the fewest rows in a leaf, which must be at least 1.
    pub fn min_samples_leaf(mut self, rows: usize) -> Self {
        self.0.min_samples_leaf = rows;
        self
    }

    /// Sets the most leaves, which must be at least 1. The splits that gain most are made first.
    pub fn max_leaf_nodes(mut self, leaves: Option<usize>) -> Self {
        self.0.max_leaf_nodes = leaves;
        self
    }
}

impl<F: Float> ParamGuard for RegressionTreeParams<F> {
    type Checked = RegressionTreeValidParams<F>;
    type Error = RegressionTreeError;

    fn check_ref(&self) -> Result<&Self::Checked, Self::Error> {
        if self.0.min_samples_leaf == 0 {
            Err(RegressionTreeError::ZeroLimit("min_samples_leaf"))
        } else if self.0.max_leaf_nodes == Some(0) {
            Err(RegressionTreeError::ZeroLimit("max_leaf_nodes"))
        } else {
            Ok(&self.0)
        }
    }

    fn check(self) -> Result<Self::Checked, Self::Error> {
        self.check_ref().copied()
    }
}
