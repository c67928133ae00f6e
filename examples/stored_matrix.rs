//! Classic fault 1: a stored matrix is updated with a term computed from the model's output.
//!
//! Each new matrix remembers the old one and the forward pass behind the term. `--fixed` detaches
//! the term.

use candle_core::{D, DType, Module, Result, Tensor};
use candle_nn::{Optimizer, loss::cross_entropy, ops::softmax};
use leakfinder::{LeakFinder, checkpoint};
use trainer::{Batching, CLASSES, Clusters, Mlp, Options, Weights};

#[global_allocator]
static ALLOC: leakfinder::Allocator = leakfinder::Allocator::system();

/// How seldom each pair of classes is predicted together.
struct Affinity {
    matrix: Tensor,
}

impl Affinity {
    fn update(&mut self, logits: &Tensor) -> Result<()> {
        let probabilities = softmax(logits, D::Minus1)?;
        let together = (probabilities.t()?.matmul(&probabilities)? * 1e-3)?;
        self.matrix = (&self.matrix - together)?; // the fault
        Ok(())
    }
}

fn main() -> Result<()> {
    let options = Options::from_args(300);
    let weights = Weights::new(0, &options.device);
    let model = Mlp::new(64, weights.builder())?;
    let mut optimizer = weights.adamw(1e-2)?;
    let loader = Clusters::new(0, Batching::Fixed(32), &options.device).take(options.iterations);
    let matrix = Tensor::ones((CLASSES, CLASSES), DType::F32, &options.device)?;
    let mut affinity = Affinity { matrix };

    let finder = LeakFinder::new();
    for batch in finder.watch(loader) {
        let (x, y) = batch?;
        let logits = model.forward(&x)?;
        let loss = cross_entropy(&logits, &y)?;
        checkpoint!("forward");

        affinity.update(&options.detach_if_fixed(logits))?;
        checkpoint!("affinity");

        optimizer.backward_step(&loss)?;
        checkpoint!("backward");
    }
    options.print(&finder.finish());
    Ok(())
}
