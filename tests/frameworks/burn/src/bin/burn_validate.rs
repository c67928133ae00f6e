//! Validates on burn's autodiff backend, which keeps each graph until a backward pass releases it.

use burn::backend::{Autodiff, NdArray};
use burn::module::AutodiffModule;
use burn::nn::LinearConfig;
use burn::tensor::{Distribution, Tensor};
use leakfinder::{Kind, LeakFinder, checkpoint};

#[global_allocator]
static ALLOC: leakfinder::Allocator = leakfinder::Allocator::system();

type Backend = Autodiff<NdArray>;

fn main() -> trial::Result {
    let device = Default::default();
    let model = LinearConfig::new(64, 32).init::<Backend>(&device);

    let finder = LeakFinder::new();
    for _ in finder.watch(0..300) {
        let inputs = Tensor::<Backend, 2>::random([32, 64], Distribution::Default, &device);
        if trial::is_fixed() {
            drop(model.valid().forward(inputs.inner()));
        } else {
            drop(model.forward(inputs)); // the fault
        }
        checkpoint!("validate");
    }
    let report = finder.finish();
    trial::check(&report, &[])?;
    match report.leaks().first() {
        Some(leak) if leak.kind != Kind::RetainedGraph => Err("the graph is not called one".into()),
        _ => Ok(()),
    }
}
