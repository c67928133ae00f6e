//! Trains a transformer that does not leak, and needs most of its memory to validate.
//!
//! candle has no no-grad mode, so validation records a graph that nothing uses. `--fixed` validates
//! with detached weights.

use candle_core::{Module, Result};
use candle_nn::Optimizer;
use leakfinder::{LeakFinder, checkpoint};
use trainer::{Batching, Options, Text, Transformer, TransformerConfig, Weights, next_token_loss};

#[global_allocator]
static ALLOC: leakfinder::Allocator = leakfinder::Allocator::system();

const VALIDATION_ROWS: usize = 256;

fn main() -> Result<()> {
    let options = Options::from_args(30);
    let config = TransformerConfig::default();
    let weights = Weights::new(0, &options.device);
    let model = Transformer::new(config, weights.builder())?;
    let for_validation = if options.fixed { weights.detached()? } else { weights.builder() };
    let validator = Transformer::new(config, for_validation)?;
    let mut optimizer = weights.adamw(5e-3)?;
    let mut text = Text::new(0, Batching::Fixed(4), config.context, &options.device);
    let (held_out, held_out_targets) = text.batch(VALIDATION_ROWS, config.context)?;

    let finder = LeakFinder::new();
    for (iteration, batch) in finder.watch(text.take(options.iterations)).enumerate() {
        let (tokens, targets) = batch?;
        optimizer.backward_step(&next_token_loss(&model.forward(&tokens)?, &targets)?)?;
        checkpoint!("train");
        if iteration % 10 == 9 {
            let loss = next_token_loss(&validator.forward(&held_out)?, &held_out_targets)?;
            eprintln!("validation loss: {:.3}", loss.to_scalar::<f32>()?);
            checkpoint!("validate");
        }
    }
    options.print(&finder.finish());
    Ok(())
}
