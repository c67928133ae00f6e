//! Trains a topic classifier on top of all-MiniLM-L6-v2, and tracks how its features drift.
//!
//! The running mean of the features is computed from its own last value, so it keeps the autograd
//! graph of every batch. The first run downloads 90 MB:
//! `cargo run --release --features pretrained --example minilm`, then add `-- --fixed`.

mod hub;
mod topics;

use candle_core::{DType, Module, Tensor};
use candle_nn::{Optimizer, linear, loss::cross_entropy};
use candle_transformers::models::bert::{BertModel, Config};
use hub::Result;
use leakfinder::{LeakFinder, checkpoint};
use rand::SeedableRng;
use rand::rngs::SmallRng;
use tokenizers::{PaddingParams, Tokenizer};
use trainer::{Options, Weights};

#[global_allocator]
static ALLOC: leakfinder::Allocator = leakfinder::Allocator::system();

const MODEL: &str = "sentence-transformers/all-MiniLM-L6-v2";
const ROWS: usize = 4;
const FEATURES: usize = 128;

fn main() -> Result<()> {
    let options = Options::from_args(200);
    let device = &options.device;
    let (config, mut tokenizer, pretrained) = hub::load::<Config>(MODEL, device)?;
    tokenizer.with_padding(Some(PaddingParams::default()));
    let encoder = BertModel::load(pretrained, &config)?;

    let weights = Weights::new(0, device);
    let projection = linear(config.hidden_size, FEATURES, weights.builder().pp("projection"))?;
    let head = linear(FEATURES, topics::COUNT, weights.builder().pp("head"))?;
    let mut optimizer = weights.adamw(1e-3)?;
    let mut running_mean = Tensor::zeros(FEATURES, DType::F32, device)?;
    let (mut rng, mut losses) = (SmallRng::seed_from_u64(0), Vec::new());

    let finder = LeakFinder::new();
    for _ in finder.watch(0..options.iterations) {
        let (sentences, labels): (Vec<_>, Vec<_>) =
            (0..ROWS).map(|_| topics::text(1, &mut rng)).unzip();
        let embeddings = embed(sentences, &tokenizer, &encoder)?;
        checkpoint!("embed");

        let features = projection.forward(&embeddings)?.relu()?;
        let loss = cross_entropy(&head.forward(&features)?, &Tensor::new(labels, device)?)?;
        checkpoint!("forward");

        optimizer.backward_step(&loss)?;
        checkpoint!("backward");

        let batch_mean = options.detach_if_fixed(features.mean(0)?);
        running_mean = ((running_mean * 0.99)? + (batch_mean * 0.01)?)?; // the fault
        checkpoint!("track");

        losses.push(loss.to_scalar::<f32>()?);
        checkpoint!("log");
    }
    let report = finder.finish();

    if let [first, .., last] = losses.as_slice() {
        let mean = running_mean.mean_all()?.to_scalar::<f32>()?;
        eprintln!("loss: {first:.3} -> {last:.3}; mean feature: {mean:.3}");
    }
    options.print(&report);
    Ok(())
}

/// The mean of each sentence's token vectors, padding aside.
fn embed(sentences: Vec<String>, tokenizer: &Tokenizer, encoder: &BertModel) -> Result<Tensor> {
    let encodings = tokenizer.encode_batch(sentences, true)?;
    let (tokens, mask): (Vec<_>, Vec<_>) = encodings
        .iter()
        .map(|row| (row.get_ids().to_vec(), row.get_attention_mask().to_vec()))
        .unzip();
    let (tokens, mask) =
        (Tensor::new(tokens, &encoder.device)?, Tensor::new(mask, &encoder.device)?);
    let hidden = encoder.forward(&tokens, &tokens.zeros_like()?, Some(&mask))?;
    let mask = mask.to_dtype(DType::F32)?.unsqueeze(2)?;
    Ok(hidden.broadcast_mul(&mask)?.sum(1)?.broadcast_div(&mask.sum(1)?)?)
}
