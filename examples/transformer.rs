//! Trains a transformer language model that leaks only when it validates.
//!
//! candle has no no-grad mode, so a validation loss holds its activations although nothing is
//! back-propagated. `--fixed` detaches it.

use std::collections::BTreeMap;

use candle_core::{Module, Result};
use candle_nn::Optimizer;
use leakfinder::{LeakFinder, checkpoint};
use trainer::{Batching, Options, Text, Transformer, TransformerConfig, Weights, next_token_loss};

#[global_allocator]
static ALLOC: leakfinder::Allocator = leakfinder::Allocator::system();

const ROWS: usize = 4;
const VALIDATE_EVERY: usize = 5;

fn main() -> Result<()> {
    let options = Options::from_args(150);
    let config = TransformerConfig::default();
    let weights = Weights::new(0, &options.device);
    let model = Transformer::new(config, weights.builder())?;
    let mut optimizer = weights.adamw(5e-3)?;
    let mut text = Text::new(0, Batching::Fixed(ROWS), config.context, &options.device);
    let (held_out, held_out_targets) = text.batch(ROWS, config.context)?;
    let mut validation = BTreeMap::new();

    let finder = LeakFinder::new();
    for (iteration, batch) in finder.watch(text.take(options.iterations)).enumerate() {
        let (tokens, targets) = batch?;
        let loss = next_token_loss(&model.forward(&tokens)?, &targets)?;
        checkpoint!("forward");

        optimizer.backward_step(&loss)?;
        checkpoint!("backward");

        if iteration % VALIDATE_EVERY == 0 {
            let loss = next_token_loss(&model.forward(&held_out)?, &held_out_targets)?;
            checkpoint!("validate");

            validation.insert(iteration, options.detach_if_fixed(loss)); // the fault
            checkpoint!("record");
        }
    }
    let report = finder.finish();

    for (iteration, loss) in validation.iter().step_by(10) {
        eprintln!("validation loss at {iteration:>4}: {:.3}", loss.to_scalar::<f32>()?);
    }
    options.print(&report);
    Ok(())
}
