//! Trains a classifier whose list of losses keeps every iteration's autograd graph.
//!
//! Run it with `cargo run --release --example quickstart`, then add `-- --fixed`.

use candle_core::{Module, Result};
use candle_nn::{Optimizer, loss::cross_entropy};
use leakfinder::{LeakFinder, checkpoint};
use trainer::{Batching, Clusters, Mlp, Options, Weights};

#[global_allocator]
static ALLOC: leakfinder::Allocator = leakfinder::Allocator::system();

fn main() -> Result<()> {
    let options = Options::from_args(400);
    let weights = Weights::new(0, &options.device);
    let model = Mlp::new(64, weights.builder())?;
    let mut optimizer = weights.adamw(1e-2)?;
    let loader = Clusters::new(0, Batching::Fixed(32), &options.device).take(options.iterations);
    let mut history = Vec::new();

    let finder = LeakFinder::new();
    for batch in finder.watch(loader) {
        let (x, y) = batch?;
        let loss = cross_entropy(&model.forward(&x)?, &y)?;
        checkpoint!("forward");

        optimizer.backward_step(&loss)?;
        checkpoint!("backward");

        let loss = if options.fixed { loss.detach() } else { loss };
        history.push(loss); // the fault
        checkpoint!("log");
    }
    let report = finder.finish();

    if let [first, .., last] = history.as_slice() {
        eprintln!("loss: {:.3} -> {:.3}", first.to_scalar::<f32>()?, last.to_scalar::<f32>()?);
    }
    options.print(&report);
    Ok(())
}
