//! Classic fault 3: a large batch runs out of memory and is skipped, but its activations stay.
//!
//! Only one batch in forty fails, and the skip jumps over the clean-up. `--fixed` cleans up on the
//! error path too.

use candle_core::{DType, Device, Result, Tensor, bail};
use candle_nn::{Optimizer, loss::cross_entropy};
use leakfinder::{LeakFinder, checkpoint};
use trainer::{Batching, Clusters, Mlp, Options, Weights};

#[global_allocator]
static ALLOC: leakfinder::Allocator = leakfinder::Allocator::system();

const MOST_ROWS_THAT_FIT: usize = 256;
const MORE_THAN_ANY_DEVICE_HAS: usize = 1 << 42;

/// Scratch space for a batch, which a large batch does not get.
///
/// On CUDA the driver itself refuses. A host would rather kill the process, so it has a budget.
fn workspace(rows: usize, device: &Device) -> Result<Tensor> {
    if rows <= MOST_ROWS_THAT_FIT {
        Tensor::zeros((rows, rows), DType::F32, device)
    } else if device.is_cuda() {
        Tensor::zeros(MORE_THAN_ANY_DEVICE_HAS, DType::U8, device)
    } else {
        bail!("out of memory: {rows} rows are over the budget of {MOST_ROWS_THAT_FIT}")
    }
}

fn main() -> Result<()> {
    let options = Options::from_args(1200);
    let weights = Weights::new(0, &options.device);
    let model = Mlp::new(32, weights.builder())?;
    let mut optimizer = weights.adamw(1e-2)?;
    let mut data = Clusters::new(0, Batching::Fixed(16), &options.device);
    let sizes = (1..=options.iterations).map(|i| if i % 40 == 0 { 512 } else { 8 + i % 17 });
    let mut in_flight = Vec::new();
    let mut skipped = 0;

    let finder = LeakFinder::new();
    for batch in finder.watch(sizes.map(|rows| data.batch(rows))) {
        let (x, y) = batch?;
        let rows = x.dim(0)?;
        let features = model.features(&x)?;
        checkpoint!("encode", rows = rows);

        in_flight.push(features.clone()); // the fault
        checkpoint!("stash");

        let Ok(_workspace) = workspace(rows, &options.device) else {
            skipped += 1;
            if options.fixed {
                in_flight.pop();
            }
            checkpoint!("recover");
            continue;
        };
        optimizer.backward_step(&cross_entropy(&model.classify(&features)?, &y)?)?;
        in_flight.pop();
        checkpoint!("backward");
    }
    let report = finder.finish();

    eprintln!("skipped {skipped} batches that did not fit");
    options.print(&report);
    Ok(())
}
