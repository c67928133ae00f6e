//! A perceptron with one hidden layer.

use candle_core::{Module, Result, Tensor};
use candle_nn::{Linear, VarBuilder, linear};

use crate::{CLASSES, FEATURES};

/// Maps `(rows, FEATURES)` points to `(rows, CLASSES)` logits.
#[derive(Clone, Debug)]
pub struct Mlp {
    hidden: Linear,
    head: Linear,
}

impl Mlp {
    /// A model whose hidden layer has `width` units.
    pub fn new(width: usize, weights: VarBuilder) -> Result<Self> {
        Ok(Self {
            hidden: linear(FEATURES, width, weights.pp("hidden"))?,
            head: linear(width, CLASSES, weights.pp("head"))?,
        })
    }

    /// The `(rows, width)` activations of the hidden layer.
    pub fn features(&self, points: &Tensor) -> Result<Tensor> {
        self.hidden.forward(points)?.relu()
    }

    /// The logits for [`features`](Self::features).
    pub fn classify(&self, features: &Tensor) -> Result<Tensor> {
        self.head.forward(features)
    }
}

impl Module for Mlp {
    fn forward(&self, points: &Tensor) -> Result<Tensor> {
        self.classify(&self.features(points)?)
    }
}
