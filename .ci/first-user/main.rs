//! A new user's program, which `check-package.sh` builds outside the checkout.

use candle_core::{DType, Device, Module, Result, Tensor};
use candle_nn::{AdamW, Optimizer, VarBuilder, VarMap, linear, loss::mse};
use leakfinder::{LeakFinder, checkpoint};

#[global_allocator]
static ALLOC: leakfinder::Allocator = leakfinder::Allocator::system();

fn main() -> Result<()> {
    let (device, weights) = (Device::Cpu, VarMap::new());
    let model = linear(64, 8, VarBuilder::from_varmap(&weights, DType::F32, &device))?;
    let mut optimizer = AdamW::new_lr(weights.all_vars(), 1e-2)?;
    let mut total = Tensor::new(0f32, &device)?;

    let finder = LeakFinder::new();
    for x in finder.watch((0..200).map(|_| Tensor::randn(0f32, 1.0, (32, 64), &device))) {
        let x = x?;
        let loss = mse(&model.forward(&x)?, &x.narrow(1, 0, 8)?)?;
        checkpoint!("forward");
        optimizer.backward_step(&loss)?;
        checkpoint!("backward");
        total = (total + loss)?; // the fault
        checkpoint!("log");
    }
    println!("{}", finder.finish());
    Ok(())
}
