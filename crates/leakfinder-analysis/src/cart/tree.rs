//! The fitted model and its linfa traits.

use std::sync::Arc;

use linfa::dataset::AsSingleTargets;
use linfa::traits::{Fit, PredictInplace};
use linfa::{DatasetBase, Float};
use ndarray::{Array1, ArrayBase, ArrayView1, Data, Ix2};

use super::grow::grow;
use super::rows::Rows;
use super::{Node, RegressionTreeError, RegressionTreeParams, RegressionTreeValidParams};

/// A fitted regression tree. The [module](super) has an example.
///
/// It predicts NaN for a row of another width than it was fitted on, and for a row with NaN in a
/// feature that it needs.
#[derive(Clone, Debug, PartialEq)]
pub struct RegressionTree<F> {
    root: Arc<Node<F>>,
    /// The squared error that the splits on each feature remove.
    gains: Vec<f64>,
}

impl<F: Float> RegressionTree<F> {
    /// The parameters of a tree without limits, to be adjusted and then fitted.
    pub fn params() -> RegressionTreeParams<F> {
        RegressionTreeParams::default()
    }

    /// The node that every row reaches.
    pub fn root(&self) -> &Node<F> {
        &self.root
    }

    /// Each feature's share of the explained variance; all zeros if none is explained.
    pub fn feature_importances(&self) -> Vec<f64> {
        let total: f64 = self.gains.iter().sum();
        self.gains.iter().map(|gain| if total > 0.0 { gain / total } else { 0.0 }).collect()
    }

    fn predict_row(&self, row: ArrayView1<F>) -> F {
        if row.len() != self.gains.len() {
            return F::nan();
        }
        let mut node = self.root();
        while let Some(split) = node.split() {
            let value = row[split.feature];
            if value.is_nan() {
                return value;
            }
            node = if value <= split.threshold { &split.left } else { &split.right };
        }
        node.value()
    }
}

impl<F, D, T> Fit<ArrayBase<D, Ix2>, T, RegressionTreeError> for RegressionTreeValidParams<F>
where
    F: Float,
    D: Data<Elem = F>,
    T: AsSingleTargets<Elem = F>,
{
    type Object = RegressionTree<F>;

    fn fit(
        &self,
        dataset: &DatasetBase<ArrayBase<D, Ix2>, T>,
    ) -> Result<Self::Object, RegressionTreeError> {
        let records = dataset.records().view();
        // `dataset.weights()` panics on weights that are not contiguous.
        let weights = (!dataset.weights.is_empty()).then(|| dataset.weights.to_vec());
        let rows = Rows::new(records, dataset.targets().as_single_targets(), weights.as_deref())?;
        let (root, gains) = grow(self, rows, records.ncols());
        Ok(RegressionTree { root: Arc::new(root), gains })
    }
}

impl<F: Float, D: Data<Elem = F>> PredictInplace<ArrayBase<D, Ix2>, Array1<F>>
    for RegressionTree<F>
{
    fn predict_inplace(&self, records: &ArrayBase<D, Ix2>, targets: &mut Array1<F>) {
        if targets.len() != records.nrows() {
            *targets = self.default_target(records);
        }
        for (target, row) in targets.iter_mut().zip(records.rows()) {
            *target = self.predict_row(row);
        }
    }

    fn default_target(&self, records: &ArrayBase<D, Ix2>) -> Array1<F> {
        Array1::zeros(records.nrows())
    }
}
