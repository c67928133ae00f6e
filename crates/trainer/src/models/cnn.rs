//! A convolutional classifier.

use candle_core::{Module, Result, Tensor};
use candle_nn::{Conv2d, Conv2dConfig, Linear, VarBuilder, conv2d, linear};

use crate::{CLASSES, FEATURES, IMAGE_SIDE};

/// Maps `(rows, FEATURES)` points, seen as square images, to `(rows, CLASSES)` logits.
#[derive(Clone, Debug)]
pub struct Cnn {
    convolution: Conv2d,
    head: Linear,
}

impl Cnn {
    /// A model whose feature map has `channels` channels.
    pub fn new(channels: usize, weights: VarBuilder) -> Result<Self> {
        let same_size = Conv2dConfig { padding: 1, ..Conv2dConfig::default() };
        Ok(Self {
            convolution: conv2d(1, channels, 3, same_size, weights.pp("convolution"))?,
            head: linear(channels * FEATURES, CLASSES, weights.pp("head"))?,
        })
    }

    /// The `(rows, channels, IMAGE_SIDE, IMAGE_SIDE)` feature map.
    pub fn features(&self, points: &Tensor) -> Result<Tensor> {
        self.convolution.forward(&points.reshape(((), 1, IMAGE_SIDE, IMAGE_SIDE))?)?.relu()
    }

    /// The logits for [`features`](Self::features).
    pub fn classify(&self, features: &Tensor) -> Result<Tensor> {
        self.head.forward(&features.flatten_from(1)?)
    }
}

impl Module for Cnn {
    fn forward(&self, points: &Tensor) -> Result<Tensor> {
        self.classify(&self.features(points)?)
    }
}
