//! The loops whose peaks are measured. Each makes its model after the finder.

#[cfg(feature = "pretrained")]
#[path = "../../examples/pretrained/encoder.rs"]
mod encoder;
#[cfg(feature = "pretrained")]
#[path = "../../examples/pretrained/hub.rs"]
mod hub;

use candle_core::Device::Cpu;
use candle_core::Module;
use candle_nn::{AdamW, Optimizer, loss::cross_entropy};
use leakfinder::{LeakFinder, checkpoint};
use rand::prelude::*;
use trainer::{
    Batch, Batching, Clusters, Lstm, Mlp, Text, Transformer, TransformerConfig, Weights,
};

use crate::support::Result;

/// The one size at which to run a loop whose batches otherwise vary.
pub(crate) type Size = Option<usize>;
type Loop = fn(&LeakFinder, Size) -> Result;

pub(crate) const LOOPS: &[(&str, Loop)] = &[
    ("tiny MLP", |finder, _| mlp(finder, 64, Batching::Fixed(32))),
    ("MLP by rows", |finder, _| mlp(finder, 512, Batching::Random(512))),
    ("LSTM by len", lstm),
    ("transformer by rows", |finder, size| {
        transformer(finder, sizes(size, 2, 12).map(|rows| (rows, 64)))
    }),
    ("transformer by len", |finder, size| {
        transformer(finder, sizes(size, 32, 192).map(|len| (2, len)))
    }),
    #[cfg(feature = "pretrained")]
    ("all-MiniLM-L6-v2", minilm),
];

/// Random sizes from a range, or three times the fixed one.
fn sizes(fixed: Size, least: usize, most: usize) -> impl Iterator<Item = usize> {
    let mut random = StdRng::seed_from_u64(0);
    let size = move |_| fixed.unwrap_or_else(|| random.random_range(least..=most));
    (0..if fixed.is_some() { 3 } else { 30 }).map(size)
}

fn train(
    finder: &LeakFinder,
    model: &dyn Module,
    mut optimizer: AdamW,
    batches: impl Iterator<Item = candle_core::Result<Batch>>,
) -> Result {
    for batch in finder.watch(batches) {
        let (inputs, targets) = batch?;
        checkpoint!("load", rows = inputs.dim(0)?, len = inputs.dim(1)?);
        let logits = model.forward(&inputs)?.flatten_to(targets.rank() - 1)?;
        let loss = cross_entropy(&logits, &targets.flatten_all()?)?;
        checkpoint!("forward");
        optimizer.backward_step(&loss)?;
        checkpoint!("backward");
    }
    Ok(())
}

fn mlp(finder: &LeakFinder, width: usize, batching: Batching) -> Result {
    let weights = Weights::new(0, &Cpu);
    let model = Mlp::new(width, weights.builder())?;
    train(finder, &model, weights.adamw(1e-5)?, Clusters::new(0, batching, &Cpu).take(100))
}

fn lstm(finder: &LeakFinder, size: Size) -> Result {
    let (weights, mut text) = (Weights::new(0, &Cpu), Text::new(0, Batching::Fixed(1), 1, &Cpu));
    let model = Lstm::new(64, weights.builder())?;
    train(finder, &model, weights.adamw(1e-5)?, sizes(size, 8, 64).map(|len| text.batch(16, len)))
}

fn transformer(finder: &LeakFinder, shapes: impl Iterator<Item = (usize, usize)>) -> Result {
    let (weights, mut text) = (Weights::new(0, &Cpu), Text::new(0, Batching::Fixed(1), 1, &Cpu));
    let config = TransformerConfig { width: 128, heads: 4, layers: 2, context: 2048 };
    let model = Transformer::new(config, weights.builder())?;
    train(finder, &model, weights.adamw(1e-5)?, shapes.map(|(rows, len)| text.batch(rows, len)))
}

#[cfg(feature = "pretrained")]
fn minilm(finder: &LeakFinder, _: Size) -> Result {
    use candle_core::{DType, Tensor};
    use candle_nn::{VarBuilder, VarMap};

    let (config, _, pretrained) = hub::load("sentence-transformers/all-MiniLM-L6-v2", &Cpu)?;
    let variables = VarMap::new();
    let model =
        encoder::Encoder::new(&config, &VarBuilder::from_varmap(&variables, DType::F32, &Cpu))?;
    for (name, variable) in variables.data().lock().map_err(|error| error.to_string())?.iter() {
        variable.set(&pretrained.get(variable.shape(), name)?)?;
    }
    drop(pretrained);
    let batch = |_| {
        Ok((
            Tensor::arange(1000_u32, 1512, &Cpu)?.reshape((8, 64))?,
            Tensor::arange(0_u32, 8, &Cpu)?,
        ))
    };
    train(finder, &model, AdamW::new_lr(variables.all_vars(), 5e-5)?, (0..3).map(batch))
}
