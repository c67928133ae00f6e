//! Trains an LSTM whose state is carried from batch to batch with its graph.
//!
//! The line that computes the new state from the old is inside the model; the report's call path
//! leads there from the loop. `--fixed` detaches the state, which truncates back-propagation.

use candle_core::Result;
use candle_nn::{Optimizer, rnn::LSTMState};
use leakfinder::{LeakFinder, checkpoint};
use trainer::{Batching, Lstm, Options, Text, Weights, next_token_loss};

#[global_allocator]
static ALLOC: leakfinder::Allocator = leakfinder::Allocator::system();

const ROWS: usize = 4;

fn main() -> Result<()> {
    let options = Options::from_args(100);
    let weights = Weights::new(0, &options.device);
    let model = Lstm::new(16, weights.builder())?;
    let mut optimizer = weights.adamw(2e-2)?;
    let loader = Text::new(0, Batching::Fixed(ROWS), 2, &options.device).take(options.iterations);
    let mut state = model.zero_state(ROWS)?;

    let finder = LeakFinder::new();
    for batch in finder.watch(loader) {
        let (tokens, targets) = batch?;
        let (logits, LSTMState { h, c }) = model.resume(&tokens, &state)?;
        state = LSTMState::new(options.detach_if_fixed(h), options.detach_if_fixed(c));
        checkpoint!("forward");

        optimizer.backward_step(&next_token_loss(&logits, &targets)?)?;
        checkpoint!("backward");
    }
    options.print(&finder.finish());
    Ok(())
}
