//! The classifier that most cases train.

use candle_core::{Result, Tensor};
use candle_nn::{AdamW, Optimizer, loss::cross_entropy};
use trainer::{Batch, Mlp, Weights};

/// A classifier with its optimizer.
pub(crate) struct Net {
    pub(crate) model: Mlp,
    pub(crate) optimizer: AdamW,
    pub(crate) weights: Weights,
}

/// What a forward pass gives. Each tensor has its graph.
pub(crate) struct Pass {
    pub(crate) features: Tensor,
    pub(crate) logits: Tensor,
    pub(crate) loss: Tensor,
}

impl Net {
    pub(crate) fn forward(&self, (x, y): Batch) -> Result<Pass> {
        let features = self.model.features(&x)?;
        let logits = self.model.classify(&features)?;
        Ok(Pass { loss: cross_entropy(&logits, &y)?, features, logits })
    }

    pub(crate) fn learn(&mut self, loss: &Tensor) -> Result<()> {
        self.optimizer.backward_step(loss)
    }

    /// A forward and a backward pass.
    pub(crate) fn train(&mut self, batch: Batch) -> Result<Pass> {
        let pass = self.forward(batch)?;
        self.learn(&pass.loss)?;
        Ok(pass)
    }
}

impl Pass {
    /// The features as plain numbers on the host.
    pub(crate) fn values(&self) -> Result<Vec<f32>> {
        self.features.flatten_all()?.to_vec1()
    }
}
