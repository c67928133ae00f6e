//! The shapes and dtypes that the finder reads are candle's own.

mod compare;
#[path = "../../crates/leakfinder/tests/support/mod.rs"]
mod support;

use candle_core::Device;
use support::isolated;

#[global_allocator]
static ALLOCATOR: leakfinder::Allocator = leakfinder::Allocator::system();

#[test]
fn every_tensor_of_the_example_models_is_read_right() {
    isolated(|| assert!(compare::check_models(&Device::Cpu).unwrap() > 300));
}

#[test]
fn a_peak_has_the_shapes_of_tensors_that_are_gone() {
    isolated(|| compare::check_peak(&Device::Cpu).unwrap());
}
