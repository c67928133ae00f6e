//! A BERT encoder that can be trained.
//!
//! The one in candle-transformers normalises with a fused op that has no backward pass.

use candle_core::{D, Module, Result, Tensor};
use candle_nn::ops::{layer_norm_slow, softmax};
use candle_nn::{Embedding, Linear, VarBuilder, embedding, linear};
use candle_transformers::models::bert::Config;

pub(crate) struct Encoder {
    words: Embedding,
    positions: Tensor,
    segments: Tensor,
    norm: Norm,
    layers: Vec<Layer>,
}

impl Encoder {
    pub(crate) fn new(config: &Config, weights: &VarBuilder) -> Result<Self> {
        let (width, tables) = (config.hidden_size, weights.pp("embeddings"));
        let layer = |index| Layer::new(config, &weights.pp(format!("encoder.layer.{index}")));
        let table = |rows, name| tables.pp(name).get((rows, width), "weight");
        Ok(Self {
            words: embedding(config.vocab_size, width, tables.pp("word_embeddings"))?,
            positions: table(config.max_position_embeddings, "position_embeddings")?,
            segments: table(config.type_vocab_size, "token_type_embeddings")?,
            norm: Norm::new(config, &tables)?,
            layers: (0..config.num_hidden_layers).map(layer).collect::<Result<_>>()?,
        })
    }
}

/// From rows of tokens, all of one length, to one vector for each row.
impl Module for Encoder {
    fn forward(&self, tokens: &Tensor) -> Result<Tensor> {
        let places = self.positions.narrow(0, 0, tokens.dim(1)?)?;
        let places = places.broadcast_add(&self.segments.get(0)?)?;
        let hidden = self.norm.forward(&self.words.forward(tokens)?.broadcast_add(&places)?)?;
        self.layers.iter().try_fold(hidden, |hidden, layer| layer.forward(&hidden))?.mean(1)
    }
}

struct Layer {
    heads: usize,
    query: Linear,
    key: Linear,
    value: Linear,
    attended: (Linear, Norm),
    widen: Linear,
    narrowed: (Linear, Norm),
}

impl Layer {
    fn new(config: &Config, weights: &VarBuilder) -> Result<Self> {
        let (width, wide) = (config.hidden_size, config.intermediate_size);
        let output = |from, weights: VarBuilder| -> Result<_> {
            Ok((linear(from, width, weights.pp("dense"))?, Norm::new(config, &weights)?))
        };
        Ok(Self {
            heads: config.num_attention_heads,
            query: linear(width, width, weights.pp("attention.self.query"))?,
            key: linear(width, width, weights.pp("attention.self.key"))?,
            value: linear(width, width, weights.pp("attention.self.value"))?,
            attended: output(width, weights.pp("attention.output"))?,
            widen: linear(width, wide, weights.pp("intermediate.dense"))?,
            narrowed: output(wide, weights.pp("output"))?,
        })
    }

    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        let (rows, length, width) = input.dims3()?;
        let by_head = |part: &Linear| {
            let parts = part.forward(input)?.reshape((rows, length, self.heads, ()))?;
            parts.transpose(1, 2)?.contiguous()
        };
        let scores = by_head(&self.query)?.matmul(&by_head(&self.key)?.t()?)?;
        let attention = softmax(&(scores / ((width / self.heads) as f64).sqrt())?, D::Minus1)?;
        let mixed = attention.matmul(&by_head(&self.value)?)?.transpose(1, 2)?.flatten_from(2)?;
        let hidden = self.attended.1.forward(&(self.attended.0.forward(&mixed)? + input)?)?;
        let wide = self.widen.forward(&hidden)?.gelu_erf()?;
        self.narrowed.1.forward(&(self.narrowed.0.forward(&wide)? + hidden)?)
    }
}

struct Norm {
    scale: Tensor,
    shift: Tensor,
    epsilon: f32,
}

impl Norm {
    fn new(config: &Config, weights: &VarBuilder) -> Result<Self> {
        Ok(Self {
            scale: weights.get(config.hidden_size, "LayerNorm.weight")?,
            shift: weights.get(config.hidden_size, "LayerNorm.bias")?,
            epsilon: config.layer_norm_eps as f32,
        })
    }

    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        layer_norm_slow(input, &self.scale, &self.shift, self.epsilon)
    }
}
