//! Trains a LoRA adapter from peft-rs, and merges it into the base weight every ten steps.
//!
//! The merged weight is computed from the adapter's variables and from its own earlier value.

use candle_core::{DType, Device, Tensor};
use candle_nn::{AdamW, Optimizer, VarBuilder, VarMap, loss::mse};
use leakfinder::{LeakFinder, checkpoint};
use peft_rs::{Adapter, LoraConfig, LoraLayer, Mergeable};

#[global_allocator]
static ALLOC: leakfinder::Allocator = leakfinder::Allocator::system();

const WIDTH: usize = 128;

fn main() -> trial::Result {
    let (device, variables) = (Device::Cpu, VarMap::new());
    let builder = VarBuilder::from_varmap(&variables, DType::F32, &device);
    let adapter = LoraLayer::new(WIDTH, WIDTH, LoraConfig::default(), builder)?;
    let mut base = Tensor::randn(0_f32, 0.02, (WIDTH, WIDTH), &device)?;
    let mut optimizer = AdamW::new_lr(variables.all_vars(), 1e-3)?;

    let finder = LeakFinder::new();
    for step in finder.watch(0..300) {
        let inputs = Tensor::randn(0_f32, 1.0, (16, WIDTH), &device)?;
        let outputs = adapter.forward(&inputs, Some(&inputs.matmul(&base.t()?)?))?;
        let loss = mse(&outputs, &inputs)?;
        checkpoint!("forward");

        optimizer.backward_step(&loss)?;
        checkpoint!("backward");

        if step % 10 == 9 {
            base = adapter.merge(&base)?; // the fault
            if trial::is_fixed() {
                base = base.detach();
            }
        }
        checkpoint!("merge");
    }
    trial::check(&finder.finish(), &[])
}
