//! Classifies images with ResNet-18, and collects the probabilities.
//!
//! The weights were loaded as variables, as they are after fine-tuning, so each result keeps the
//! graph of its whole forward pass.

use candle_core::{D, DType, Device, Module, Tensor};
use candle_nn::{VarBuilder, VarMap};
use candle_transformers::models::resnet::resnet18;
use leakfinder::{LeakFinder, checkpoint};

#[global_allocator]
static ALLOC: leakfinder::Allocator = leakfinder::Allocator::system();

fn main() -> trial::Result {
    let (device, mut variables) = (Device::Cpu, VarMap::new());
    let model = resnet18(1000, VarBuilder::from_varmap(&variables, DType::F32, &device))?;
    variables.load(trial::model_file("timm/resnet18.a1_in1k/model.safetensors"))?;
    let mut results = Vec::new();

    let finder = LeakFinder::new();
    for _ in finder.watch(0..40) {
        let image = Tensor::rand(0_f32, 1.0, (1, 3, 64, 64), &device)?;
        checkpoint!("load");

        let probabilities = candle_nn::ops::softmax(&model.forward(&image)?, D::Minus1)?;
        checkpoint!("forward");

        let best = probabilities.max(D::Minus1)?;
        results.push(if trial::is_fixed() { best.detach() } else { best }); // the fault
        checkpoint!("collect");
    }
    trial::check(&finder.finish(), &[])
}
