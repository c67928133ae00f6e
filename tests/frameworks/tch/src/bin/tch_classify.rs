//! Classifies images with libtorch outside `no_grad`, so each collected result keeps its graph.

use leakfinder::{LeakFinder, checkpoint};
use tch::nn::{ModuleT, VarStore};
use tch::{Device, Kind, Tensor, kind::FLOAT_CPU, vision::resnet::resnet18};

#[global_allocator]
static ALLOC: leakfinder::Allocator = leakfinder::Allocator::system();

fn main() -> trial::Result {
    let mut variables = VarStore::new(Device::Cpu);
    let model = resnet18(&variables.root(), 1000);
    variables.load(trial::model_file("timm/resnet18.a1_in1k/model.safetensors"))?;
    let _no_grad = trial::is_fixed().then(tch::no_grad_guard);
    let mut results = Vec::new();

    let finder = LeakFinder::new();
    for _ in finder.watch(0..60) {
        let image = Tensor::rand([1, 3, 64, 64], FLOAT_CPU);
        checkpoint!("load");

        let probabilities = model.forward_t(&image, false).softmax(-1, Kind::Float);
        checkpoint!("forward");

        results.push(probabilities.max()); // the fault
        checkpoint!("collect");
    }
    trial::check(&finder.finish(), &[])
}
