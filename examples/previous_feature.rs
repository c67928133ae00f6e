//! Classic fault 4: a model stores its feature map to fuse it with the next frame's.
//!
//! Each fused map remembers all earlier ones, so `backward` also gets slower and slower. `--fixed`
//! detaches the stored map.

use candle_core::{Result, Tensor};
use candle_nn::{Optimizer, loss::cross_entropy};
use leakfinder::{LeakFinder, checkpoint};
use trainer::{Batching, Clusters, Cnn, Options, Weights};

#[global_allocator]
static ALLOC: leakfinder::Allocator = leakfinder::Allocator::system();

struct VideoClassifier {
    backbone: Cnn,
    previous: Option<Tensor>,
}

impl VideoClassifier {
    fn forward(&mut self, frames: &Tensor, options: &Options) -> Result<Tensor> {
        let mut features = self.backbone.features(frames)?;
        checkpoint!("backbone");

        if let Some(previous) = &self.previous {
            features = (features + (previous * 0.1)?)?; // the fault
        }
        self.previous = Some(options.detach_if_fixed(features.clone()));
        checkpoint!("fuse");

        self.backbone.classify(&features)
    }
}

fn main() -> Result<()> {
    let options = Options::from_args(120);
    let weights = Weights::new(0, &options.device);
    let mut model = VideoClassifier { backbone: Cnn::new(2, weights.builder())?, previous: None };
    let mut optimizer = weights.adamw(1e-2)?;
    let loader = Clusters::new(0, Batching::Fixed(4), &options.device).take(options.iterations);

    let finder = LeakFinder::new();
    for batch in finder.watch(loader) {
        let (frames, labels) = batch?;
        let loss = cross_entropy(&model.forward(&frames, &options)?, &labels)?;
        checkpoint!("head");

        optimizer.backward_step(&loss)?;
        checkpoint!("backward");
    }
    options.print(&finder.finish());
    Ok(())
}
