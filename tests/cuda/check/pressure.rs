//! A device that is full, or looks it.

use candle_core::{DType, Device, Tensor};
use leakfinder::{LeakFinder, checkpoint};
use leakfinder_probe::cuda;
use serde_json::Value;

use crate::driver::{self, StandIn};
use crate::{Result, ensure, expect, parse};

const ITERATIONS: usize = 150;
const SMALL: usize = 1 << 16;

fn block(bytes: usize, device: &Device) -> candle_core::Result<Tensor> {
    Tensor::zeros(bytes, DType::U8, device)
}

fn stand_in() -> Result<StandIn> {
    Ok(StandIn::find().ok_or("only the stand-in driver can play another process")?)
}

fn expect_failure(report: &Value, filled_by: &str, requested: usize) -> Result {
    println!("{}", report["out_of_memory"]["explanation"]);
    expect(report, "/out_of_memory/filled_by", filled_by)?;
    expect(report, "/out_of_memory/requested", requested)?;
    expect(report, "/out_of_memory/step", "forward")
}

/// Keeps every output, until one no longer fits.
pub(crate) fn filled_by_leak() -> Result {
    let (device, free) = driver::open()?;
    let (finder, mut outputs, bytes) = (LeakFinder::new(), Vec::new(), free / ITERATIONS);
    for _ in finder.watch(0..2 * ITERATIONS) {
        let Ok(output) = block(bytes, &device) else { break };
        checkpoint!("forward");
        outputs.push(output);
        checkpoint!("log");
    }
    let report = parse(&finder.finish())?;
    expect_failure(&report, "leak", bytes)?;
    expect(&report, "/out_of_memory/live/0/bytes", outputs.len() * bytes)?;
    expect(&report, "/leaks/0/memory", "cuda:0")?;
    expect(&report, "/leaks/0/step", "log")
}

/// The same within ten iterations, on a device of which another process may hold most.
pub(crate) fn early_death() -> Result {
    let (device, mut free) = driver::open()?;
    if let Some(stand_in) = StandIn::find() {
        stand_in.set_others(0, free / 8 * 5);
        free -= free / 8 * 5;
    }
    let (finder, mut outputs, bytes) = (LeakFinder::new(), Vec::new(), free / 21 * 2);
    let (mut line, mut forecast) = (0, None);
    for iteration in finder.watch(0..ITERATIONS) {
        if iteration == 4 {
            forecast = finder.report().findings().usage.last().and_then(|u| u.iterations_left);
        }
        let Ok(output) = block(bytes, &device) else { break };
        checkpoint!("forward");
        line = line!() + 1;
        outputs.push(output);
        checkpoint!("log");
    }
    let report = parse(&finder.finish())?;
    expect_failure(&report, "leak", bytes)?;
    expect(&report, "/leaks/0/kept_at/line", line)?;
    let left = outputs.len() as u64 - 4;
    let is_right = forecast.is_some_and(|forecast| forecast.abs_diff(left) <= 1);
    ensure(is_right, format_args!("{left} iterations were left, and the forecast was {forecast:?}"))
}

/// Skips one batch whose activations do not fit, and keeps nothing.
pub(crate) fn filled_by_peak() -> Result {
    let (device, free) = driver::open()?;
    let (finder, large) = (LeakFinder::new(), free / 7 * 2);
    for iteration in finder.watch(0..ITERATIONS) {
        let bytes = if iteration == ITERATIONS / 2 { large } else { SMALL };
        let activations: candle_core::Result<Vec<_>> =
            (0..4).map(|_| block(bytes, &device)).collect();
        let Ok(_activations) = activations else { continue };
        checkpoint!("forward");
    }
    let report = parse(&finder.finish())?;
    expect_failure(&report, "peak", large)?;
    expect(&report, "/verdict", "no_leak")
}

/// Runs a clean loop while another process takes more and more of the device, at last all of it.
pub(crate) fn filled_by_others() -> Result {
    let (stand_in, (device, free)) = (stand_in()?, driver::open()?);
    let finder = LeakFinder::new();
    for iteration in finder.watch(1..=ITERATIONS) {
        // The pool gives its empty chunks back, so each iteration has to ask the device.
        device.synchronize()?;
        stand_in.set_others(0, free * iteration / ITERATIONS);
        let Ok(_output) = block(SMALL, &device) else { break };
        checkpoint!("forward");
    }
    let report = parse(&finder.finish())?;
    expect_failure(&report, "elsewhere", SMALL)?;
    expect(&report, "/verdict", "no_leak")
}

/// Sets a higher peak in every iteration, so that the pool's reserve rises over a flat floor.
pub(crate) fn high_reserve() -> Result {
    let (device, free) = driver::open()?;
    let (finder, _weights) = (LeakFinder::new(), block(SMALL, &device)?);
    for iteration in finder.watch(1..=ITERATIONS) {
        let _activations = block(free / 4 * iteration / ITERATIONS, &device)?;
        checkpoint!("forward");
    }
    let pool = cuda::pool(0).ok_or("the device has no pool")?;
    println!("the pool has reserved {} B and uses {} B", pool.reserved, pool.used);
    ensure(pool.reserved > 100 * pool.used, "the reserve is not high, so nothing was tested")?;
    expect(&parse(&finder.finish())?, "/verdict", "no_leak")
}
