//! Trains with burn on the ndarray backend, and keeps each batch's predictions.

use burn::backend::{Autodiff, NdArray};
use burn::nn::LinearConfig;
use burn::nn::loss::{MseLoss, Reduction};
use burn::optim::{AdamConfig, GradientsParams, Optimizer};
use burn::tensor::{Distribution, Tensor};
use leakfinder::{LeakFinder, checkpoint};

#[global_allocator]
static ALLOC: leakfinder::Allocator = leakfinder::Allocator::system();

type Backend = Autodiff<NdArray>;

fn main() -> trial::Result {
    let device = Default::default();
    let mut model = LinearConfig::new(64, 32).init::<Backend>(&device);
    let (mut optimizer, mut history) = (AdamConfig::new().init(), Vec::new());

    let finder = LeakFinder::new();
    for _ in finder.watch(0..300) {
        let inputs = Tensor::<Backend, 2>::random([32, 64], Distribution::Default, &device);
        let predictions = model.forward(inputs.clone());
        let targets = inputs.narrow(1, 0, 32);
        let loss = MseLoss::new().forward(predictions.clone(), targets, Reduction::Mean);
        checkpoint!("forward");

        let gradients = GradientsParams::from_grads(loss.backward(), &model);
        model = optimizer.step(1e-2, model, gradients);
        checkpoint!("backward");

        if trial::is_fixed() {
            history.clear();
        }
        history.push(predictions); // the fault
        checkpoint!("log");
    }
    trial::check(&finder.finish(), &[])
}
