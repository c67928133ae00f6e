//! Classic fault 2: a moving average of a penalty that is never back-propagated.
//!
//! The average is a chain through every forward pass so far. `--fixed` detaches the penalty. For
//! this fault's sibling, a list of undetached losses, see `quickstart`.

use candle_core::{DType, Result, Tensor};
use candle_nn::{Optimizer, loss::cross_entropy};
use leakfinder::{LeakFinder, checkpoint};
use trainer::{Batching, Clusters, Mlp, Options, Weights};

#[global_allocator]
static ALLOC: leakfinder::Allocator = leakfinder::Allocator::system();

fn main() -> Result<()> {
    let options = Options::from_args(300);
    let weights = Weights::new(0, &options.device);
    let model = Mlp::new(64, weights.builder())?;
    let mut optimizer = weights.adamw(1e-2)?;
    let loader = Clusters::new(0, Batching::Ragged(32), &options.device).take(options.iterations);
    let mut average = Tensor::zeros((), DType::F32, &options.device)?;

    let finder = LeakFinder::new();
    for batch in finder.watch(loader) {
        let (x, y) = batch?;
        let features = model.features(&x)?;
        let loss = cross_entropy(&model.classify(&features)?, &y)?;
        checkpoint!("forward");

        let penalty = options.detach_if_fixed(features.sqr()?.mean_all()?);
        checkpoint!("penalty");

        optimizer.backward_step(&loss)?;
        checkpoint!("backward");

        average = ((average * 0.99)? + (penalty * 0.01)?)?; // the fault
        checkpoint!("metrics");
    }
    let report = finder.finish();

    eprintln!("average penalty: {:.3}", average.to_scalar::<f32>()?);
    options.print(&report);
    Ok(())
}
