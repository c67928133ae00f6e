//! Classifiers of [`Clusters`](crate::Clusters) and language models of [`Text`](crate::Text).

mod cnn;
mod lstm;
mod mlp;
mod transformer;

use candle_core::{Result, Tensor};

pub use cnn::Cnn;
pub use lstm::Lstm;
pub use mlp::Mlp;
pub use transformer::{Transformer, TransformerConfig};

/// The mean cross-entropy of `(rows, length, vocabulary)` logits against `(rows, length)` tokens.
pub fn next_token_loss(logits: &Tensor, targets: &Tensor) -> Result<Tensor> {
    candle_nn::loss::cross_entropy(&logits.flatten_to(1)?, &targets.flatten_all()?)
}
