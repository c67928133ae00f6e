//! Narrows a loop of thirty statements to the one that leaks, with no checkpoint written.
//!
//! `#[leakfinder::steps]` offers a cut after each statement of the watched loop.

use candle_core::{D, DType, Result};
use candle_nn::{Optimizer, loss::nll, ops::log_softmax};
use leakfinder::LeakFinder;
use trainer::{Batching, Clusters, Mlp, Options, Weights};

#[global_allocator]
static ALLOC: leakfinder::Allocator = leakfinder::Allocator::system();

#[leakfinder::steps]
fn main() -> Result<()> {
    let options = Options::from_args(1200);
    let weights = Weights::new(0, &options.device);
    let model = Mlp::new(32, weights.builder())?;
    let mut optimizer = weights.adamw(1e-2)?;
    let loader = Clusters::new(0, Batching::Fixed(16), &options.device).take(options.iterations);
    let (mut seen, mut correct, mut total_loss) = (0, 0.0, 0.0);
    let mut entropies = Vec::new();

    let finder = LeakFinder::builder().bisect(true).build();
    for batch in finder.watch(loader) {
        let (x, y) = batch?;
        let rows = x.dim(0)?;
        let mean = x.mean_keepdim(1)?;
        let centred = x.broadcast_sub(&mean)?;
        let variance = centred.sqr()?.mean_keepdim(1)?;
        let deviation = (variance + 1e-5)?.sqrt()?;
        let normalised = centred.broadcast_div(&deviation)?;
        let features = model.features(&normalised)?;
        let logits = model.classify(&features)?;
        let log_probabilities = log_softmax(&logits, D::Minus1)?;
        let probabilities = log_probabilities.exp()?;
        let fit = nll(&log_probabilities, &y)?;
        let smoothing = log_probabilities.mean_all()?.neg()?;
        let activity = features.sqr()?.mean_all()?;
        let smoothed = ((fit * 0.95)? + (smoothing * 0.05)?)?;
        let loss = (smoothed + (activity * 1e-3)?)?;
        let gradients = loss.backward()?;
        optimizer.step(&gradients)?;
        let surprise = (probabilities * &log_probabilities)?.neg()?;
        let entropy = options.detach_if_fixed(surprise.sum(1)?.mean_all()?);
        entropies.push(entropy); // the fault
        let predictions = logits.argmax(D::Minus1)?;
        let hits = predictions.eq(&y)?.to_dtype(DType::F32)?;
        let hit_count = hits.sum_all()?.to_scalar::<f32>()?;
        let loss_value = loss.to_scalar::<f32>()?;
        correct += hit_count;
        total_loss += loss_value * rows as f32;
        seen += rows;
        let learning_rate = 1e-2 / (1.0 + seen as f64 / 1e4);
        optimizer.set_learning_rate(learning_rate);
    }
    let report = finder.finish();

    let seen = seen.max(1) as f32;
    eprintln!("mean loss {:.3}, accuracy {:.3}", total_loss / seen, correct / seen);
    options.print(&report);
    Ok(())
}
