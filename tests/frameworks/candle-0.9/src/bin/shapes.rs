//! Checks the shapes and dtypes that are read on candle 0.9.1, whose dtypes have other numbers.

#[path = "../../../../shapes/compare.rs"]
mod compare;

use candle_core::{Device, Result};

#[global_allocator]
static ALLOCATOR: leakfinder::Allocator = leakfinder::Allocator::system();

fn main() -> Result<()> {
    compare::check_peak(&Device::Cpu)?;
    println!("{} tensors were read right", compare::check_models(&Device::Cpu)?);
    Ok(())
}
