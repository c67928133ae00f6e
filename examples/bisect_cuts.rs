//! Proves the leaking step by cutting the loop short at checkpoints that offer a `cut:`.
//!
//! A cut before `flush` also makes `pending` grow, and faster than the real leak. The search sees
//! that whole iterations undo this, and does not blame it.
//!
//! The builder asks for the search here. Without that, `leakfinder bisect -- COMMAND` starts it.

use candle_core::{D, Module, Result};
use candle_nn::{Optimizer, loss::cross_entropy};
use leakfinder::{LeakFinder, checkpoint};
use trainer::{Batching, Clusters, Mlp, Options, Weights};

#[global_allocator]
static ALLOC: leakfinder::Allocator = leakfinder::Allocator::system();

fn main() -> Result<()> {
    let options = Options::from_args(1000);
    let weights = Weights::new(0, &options.device);
    let model = Mlp::new(32, weights.builder())?;
    let mut optimizer = weights.adamw(1e-2)?;
    let loader = Clusters::new(0, Batching::Fixed(16), &options.device).take(options.iterations);
    let (mut pending, mut confidences) = (Vec::new(), Vec::new());

    let finder = LeakFinder::builder().bisect(true).build();
    for batch in finder.watch(loader) {
        let (x, y) = batch?;
        pending.push(x.repeat((16, 1))?);
        checkpoint!("stage", cut: continue);

        let logits = model.forward(&x)?;
        let loss = cross_entropy(&logits, &y)?;
        checkpoint!("forward", cut: continue);

        optimizer.backward_step(&loss)?;
        checkpoint!("backward", cut: continue);

        let confidence = options.detach_if_fixed(logits.max(D::Minus1)?.mean_all()?);
        confidences.push(confidence); // the fault
        checkpoint!("metrics", cut: continue);

        pending.clear();
        checkpoint!("flush", cut: continue);
    }
    options.print(&finder.finish());
    Ok(())
}
