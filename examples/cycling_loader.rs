//! Classic fault 5: an endless loader remembers every batch, and a running total leaks beside it.
//!
//! These are two separate leaks, each with its own line and rate. `--fixed` restarts the source
//! instead of replaying it, and detaches the loss.

use candle_core::{DType, Module, Result, Tensor};
use candle_nn::{Optimizer, loss::cross_entropy};
use leakfinder::{LeakFinder, checkpoint};
use trainer::{Batch, Batching, Clusters, Mlp, Options, Weights};

#[global_allocator]
static ALLOC: leakfinder::Allocator = leakfinder::Allocator::system();

const BATCHES_PER_EPOCH: usize = 1_000_000;

/// Goes through its source once, then replays what it saw for ever.
struct Replay<I> {
    source: I,
    seen: Vec<Batch>,
    replayed: usize,
}

impl<I: Iterator<Item = Result<Batch>>> Iterator for Replay<I> {
    type Item = Result<Batch>;

    fn next(&mut self) -> Option<Self::Item> {
        let Some(batch) = self.source.next() else {
            let index = self.replayed.checked_rem(self.seen.len())?;
            self.replayed += 1;
            return Some(Ok(self.seen[index].clone()));
        };
        if let Ok(batch) = &batch {
            self.seen.push(batch.clone()); // the fault
        }
        Some(batch)
    }
}

fn main() -> Result<()> {
    let options = Options::from_args(300);
    let weights = Weights::new(0, &options.device);
    let model = Mlp::new(64, weights.builder())?;
    let mut optimizer = weights.adamw(1e-2)?;
    let source = Clusters::new(0, Batching::Fixed(32), &options.device).take(BATCHES_PER_EPOCH);
    let loader: Box<dyn Iterator<Item = Result<Batch>>> = if options.fixed {
        Box::new(source.cycle())
    } else {
        Box::new(Replay { source, seen: Vec::new(), replayed: 0 })
    };
    let mut total = Tensor::zeros((), DType::F32, &options.device)?;

    let finder = LeakFinder::new();
    for batch in finder.watch(loader.take(options.iterations)) {
        let (x, y) = batch?;
        let normalised = (x * 0.5)?;
        let loss = cross_entropy(&model.forward(&normalised)?, &y)?;
        checkpoint!("forward");

        optimizer.backward_step(&loss)?;
        checkpoint!("backward");

        total = (total + options.detach_if_fixed(loss))?; // the fault
        checkpoint!("log");
    }
    let report = finder.finish();

    eprintln!("total loss: {:.1}", total.to_scalar::<f32>()?);
    options.print(&report);
    Ok(())
}
