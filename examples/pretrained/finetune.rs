//! Fine-tunes all of all-MiniLM-L6-v2, and keeps each loss for a plot.
//!
//! Each loss holds every activation of its batch, so under a cap the job dies within ten
//! iterations. The first run downloads 90 MB.
//!
//! ```sh
//! cargo build --release --features pretrained --example finetune
//! (ulimit -d 3000000; target/release/examples/finetune)   # then add --fixed
//! ```

mod encoder;
mod hub;
mod topics;

use candle_core::{DType, Device, Module, Tensor};
use candle_nn::{AdamW, Optimizer, VarBuilder, VarMap, linear, loss::cross_entropy};
use candle_transformers::models::bert::Config;
use encoder::Encoder;
use hub::Result;
use leakfinder::{LeakFinder, checkpoint};
use rand::SeedableRng;
use rand::rngs::SmallRng;
use tokenizers::Tokenizer;
use trainer::Options;

#[global_allocator]
static ALLOC: leakfinder::Allocator = leakfinder::Allocator::system();

const MODEL: &str = "sentence-transformers/all-MiniLM-L6-v2";
const ROWS: usize = 8;
const TOKENS: usize = 64;

fn main() -> Result<()> {
    let options = Options::from_args(30);
    let (config, tokenizer, pretrained) = hub::load::<Config>(MODEL, &options.device)?;
    let variables = VarMap::new();
    let weights = VarBuilder::from_varmap(&variables, DType::F32, &options.device);
    let encoder = Encoder::new(&config, &weights)?;
    copy_weights(pretrained, &variables)?;
    let head = linear(config.hidden_size, topics::COUNT, weights.pp("head"))?;
    let mut optimizer = AdamW::new_lr(variables.all_vars(), 5e-5)?;
    let (mut rng, mut losses) = (SmallRng::seed_from_u64(0), Vec::new());

    let finder = LeakFinder::new();
    for _ in finder.watch(0..options.iterations) {
        let (tokens, labels) = batch(&mut rng, &tokenizer, &options.device)?;
        let loss = cross_entropy(&head.forward(&encoder.forward(&tokens)?)?, &labels)?;
        checkpoint!("forward");

        optimizer.backward_step(&loss)?;
        checkpoint!("backward");

        losses.push(options.detach_if_fixed(loss)); // the fault
        checkpoint!("log");
    }
    let report = finder.finish();

    if let [first, .., last] = losses.as_slice() {
        eprintln!("loss: {:.3} -> {:.3}", first.to_scalar::<f32>()?, last.to_scalar::<f32>()?);
    }
    options.print(&report);
    Ok(())
}

fn copy_weights(pretrained: VarBuilder, variables: &VarMap) -> Result<()> {
    for (name, variable) in variables.data().lock().map_err(|error| error.to_string())?.iter() {
        variable.set(&pretrained.get(variable.shape(), name)?)?;
    }
    Ok(())
}

/// Texts cut to one length, and their topics.
fn batch(rng: &mut SmallRng, tokenizer: &Tokenizer, device: &Device) -> Result<(Tensor, Tensor)> {
    let (texts, labels): (Vec<_>, Vec<_>) = (0..ROWS).map(|_| topics::text(TOKENS, rng)).unzip();
    let encodings = tokenizer.encode_batch(texts, true)?;
    let tokens: Vec<_> = encodings.iter().map(|row| &row.get_ids()[..TOKENS]).collect();
    Ok((Tensor::new(tokens, device)?, Tensor::new(labels, device)?))
}
