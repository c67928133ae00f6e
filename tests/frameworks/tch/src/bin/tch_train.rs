//! Trains with libtorch, and adds each loss to a running total with its graph.

use leakfinder::{LeakFinder, checkpoint};
use tch::nn::{self, Module, OptimizerConfig};
use tch::{Device, Reduction, Tensor, kind::FLOAT_CPU};

#[global_allocator]
static ALLOC: leakfinder::Allocator = leakfinder::Allocator::system();

fn main() -> trial::Result {
    let variables = nn::VarStore::new(Device::Cpu);
    let layer = |name, from, to| nn::linear(variables.root() / name, from, to, Default::default());
    let model = nn::seq().add(layer("in", 64, 128)).add_fn(Tensor::relu).add(layer("out", 128, 64));
    let mut optimizer = nn::Adam::default().build(&variables, 1e-3)?;
    let mut total = Tensor::zeros([], FLOAT_CPU);

    let finder = LeakFinder::new();
    for _ in finder.watch(0..300) {
        let inputs = Tensor::randn([32, 64], FLOAT_CPU);
        let loss = model.forward(&inputs).mse_loss(&inputs, Reduction::Mean);
        checkpoint!("forward");

        optimizer.backward_step(&loss);
        checkpoint!("backward");

        total += if trial::is_fixed() { loss.detach() } else { loss }; // the fault
        checkpoint!("log");
    }
    trial::check(&finder.finish(), &[])
}
