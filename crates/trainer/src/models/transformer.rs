//! A decoder-only transformer language model.

use candle_core::{D, Device, Module, Result, Tensor};
use candle_nn::ops::{rms_norm_slow, softmax};
use candle_nn::{Embedding, Init, Linear, VarBuilder, embedding, linear};

use crate::VOCABULARY;

/// The size of a [`Transformer`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TransformerConfig {
    /// The width of a token's vector; a multiple of `heads`.
    pub width: usize,
    /// The attention heads of each block.
    pub heads: usize,
    /// The number of blocks.
    pub layers: usize,
    /// The longest sequence.
    pub context: usize,
}

impl Default for TransformerConfig {
    fn default() -> Self {
        Self { width: 32, heads: 2, layers: 2, context: 16 }
    }
}

/// Maps `(rows, length)` tokens to `(rows, length, VOCABULARY)` logits.
#[derive(Clone, Debug)]
pub struct Transformer {
    tokens: Embedding,
    positions: Embedding,
    mask: Tensor,
    blocks: Vec<Block>,
    norm: Norm,
    head: Linear,
}

impl Transformer {
    /// A model of that size.
    pub fn new(config: TransformerConfig, weights: VarBuilder) -> Result<Self> {
        let TransformerConfig { width, heads, layers, context } = config;
        if heads == 0 || !width.is_multiple_of(heads) {
            candle_core::bail!("the width, {width}, must be a multiple of the heads, {heads}");
        }
        Ok(Self {
            tokens: embedding(VOCABULARY, width, weights.pp("tokens"))?,
            positions: embedding(context, width, weights.pp("positions"))?,
            mask: causal_mask(context, weights.device())?,
            blocks: (0..layers)
                .map(|layer| Block::new(width, heads, weights.pp(layer)))
                .collect::<Result<_>>()?,
            norm: Norm::new(width, weights.pp("norm"))?,
            head: linear(width, VOCABULARY, weights.pp("head"))?,
        })
    }
}

impl Module for Transformer {
    fn forward(&self, tokens: &Tensor) -> Result<Tensor> {
        let length = tokens.dim(1)?;
        let mask = self.mask.narrow(0, 0, length)?.narrow(1, 0, length)?;
        let positions = self.positions.embeddings().narrow(0, 0, length)?;
        let mut hidden = self.tokens.forward(tokens)?.broadcast_add(&positions)?;
        for block in &self.blocks {
            hidden = block.forward(&hidden, &mask)?;
        }
        self.head.forward(&self.norm.forward(&hidden)?)
    }
}

fn causal_mask(side: usize, device: &Device) -> Result<Tensor> {
    let hides = |cell| if cell % side > cell / side { f32::NEG_INFINITY } else { 0.0 };
    Tensor::from_vec((0..side * side).map(hides).collect(), (side, side), device)
}

#[derive(Clone, Debug)]
struct Block {
    heads: usize,
    attention_norm: Norm,
    query_key_value: Linear,
    merge: Linear,
    feed_forward_norm: Norm,
    expand: Linear,
    contract: Linear,
}

impl Block {
    fn new(width: usize, heads: usize, weights: VarBuilder) -> Result<Self> {
        Ok(Self {
            heads,
            attention_norm: Norm::new(width, weights.pp("attention_norm"))?,
            query_key_value: linear(width, 3 * width, weights.pp("query_key_value"))?,
            merge: linear(width, width, weights.pp("merge"))?,
            feed_forward_norm: Norm::new(width, weights.pp("feed_forward_norm"))?,
            expand: linear(width, 4 * width, weights.pp("expand"))?,
            contract: linear(4 * width, width, weights.pp("contract"))?,
        })
    }

    fn forward(&self, hidden: &Tensor, mask: &Tensor) -> Result<Tensor> {
        let hidden = (hidden + self.attend(&self.attention_norm.forward(hidden)?, mask)?)?;
        let expanded = self.expand.forward(&self.feed_forward_norm.forward(&hidden)?)?.relu()?;
        hidden + self.contract.forward(&expanded)?
    }

    fn attend(&self, hidden: &Tensor, mask: &Tensor) -> Result<Tensor> {
        let (rows, length, width) = hidden.dims3()?;
        let head_width = width / self.heads;
        let projected = self.query_key_value.forward(hidden)?;
        let by_head = |part: usize| {
            let part = projected.narrow(D::Minus1, part * width, width)?;
            part.reshape((rows, length, self.heads, head_width))?.transpose(1, 2)?.contiguous()
        };
        let (query, key, value) = (by_head(0)?, by_head(1)?, by_head(2)?);
        let scores = (query.matmul(&key.t()?)? / (head_width as f64).sqrt())?;
        let mixed = softmax(&scores.broadcast_add(mask)?, D::Minus1)?.matmul(&value)?;
        self.merge.forward(&mixed.transpose(1, 2)?.reshape((rows, length, width))?)
    }
}

/// RMS normalisation from plain operations: candle's fused kernel has no backward pass.
#[derive(Clone, Debug)]
struct Norm {
    gain: Tensor,
}

impl Norm {
    fn new(width: usize, weights: VarBuilder) -> Result<Self> {
        Ok(Self { gain: weights.get_with_hints(width, "gain", Init::Const(1.0))? })
    }

    fn forward(&self, hidden: &Tensor) -> Result<Tensor> {
        rms_norm_slow(hidden, &self.gain, 1e-5)
    }
}
