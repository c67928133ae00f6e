//! Fits a linear model with the L-BFGS of candle-optimisers, whose history was meant to be switched off.
//!
//! The fault is the crate's own: it drops an entry only when the history has exactly `history_size`
//! entries, so a size of 0 keeps them all.

use candle_core::{DType, Device, Result, Tensor, Var};
use candle_optimisers::lbfgs::{Lbfgs, ParamsLBFGS};
use candle_optimisers::{LossOptimizer, Model};
use leakfinder::{LeakFinder, checkpoint};

#[global_allocator]
static ALLOC: leakfinder::Allocator = leakfinder::Allocator::system();

const WIDTH: usize = 48;

/// Each loss is that of a new batch.
#[derive(Clone)]
struct Regression(Tensor);

impl Model for Regression {
    fn loss(&self) -> Result<Tensor> {
        let inputs = Tensor::randn(0.0, 1.0, (64, WIDTH), &Device::Cpu)?;
        candle_nn::loss::mse(&inputs.matmul(&self.0)?, &inputs.tanh()?)
    }
}

fn main() -> trial::Result {
    let weights = Var::zeros((WIDTH, WIDTH), DType::F64, &Device::Cpu)?;
    let model = Regression(weights.as_tensor().clone());
    let history_size = if trial::is_fixed() { 10 } else { 0 };
    let parameters = ParamsLBFGS { lr: 0.1, history_size, ..ParamsLBFGS::default() };
    let mut optimizer = Lbfgs::new(vec![weights], parameters, model.clone())?;

    let finder = LeakFinder::new();
    for _ in finder.watch(0..100) {
        let loss = model.loss()?;
        checkpoint!("forward");

        optimizer.backward_step(&loss)?; // the fault
        checkpoint!("step");
    }
    trial::check(&finder.finish(), &["src/lbfgs.rs:207"])
}
