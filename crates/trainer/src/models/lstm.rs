//! A recurrent language model.

use candle_core::{Module, Result, Tensor};
use candle_nn::rnn::LSTMState;
use candle_nn::{Embedding, LSTM, LSTMConfig, Linear, RNN, VarBuilder, embedding, linear, lstm};

use crate::VOCABULARY;

/// Maps `(rows, length)` tokens to `(rows, length, VOCABULARY)` logits.
#[derive(Clone, Debug)]
pub struct Lstm {
    embedding: Embedding,
    cell: LSTM,
    head: Linear,
}

impl Lstm {
    /// A model whose state has `width` units.
    pub fn new(width: usize, weights: VarBuilder) -> Result<Self> {
        Ok(Self {
            embedding: embedding(VOCABULARY, width, weights.pp("embedding"))?,
            cell: lstm(width, width, LSTMConfig::default(), weights.pp("cell"))?,
            head: linear(width, VOCABULARY, weights.pp("head"))?,
        })
    }

    /// The state of `rows` sequences before their first token.
    pub fn zero_state(&self, rows: usize) -> Result<LSTMState> {
        self.cell.zero_state(rows)
    }

    /// The logits for `tokens` read from `state` on, and the state after the last of them.
    pub fn resume(&self, tokens: &Tensor, state: &LSTMState) -> Result<(Tensor, LSTMState)> {
        let mut states = self.cell.seq_init(&self.embedding.forward(tokens)?, state)?;
        let logits = self.head.forward(&self.cell.states_to_tensor(&states)?)?;
        Ok((logits, states.pop().unwrap_or_else(|| state.clone())))
    }
}

impl Module for Lstm {
    fn forward(&self, tokens: &Tensor) -> Result<Tensor> {
        Ok(self.resume(tokens, &self.zero_state(tokens.dim(0)?)?)?.0)
    }
}
