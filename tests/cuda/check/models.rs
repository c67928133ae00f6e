//! Trains the example models on batches of random size.

use candle_core::{Device, Module};
use candle_nn::{Optimizer, loss::cross_entropy};
use leakfinder::{LeakFinder, Memory, Report, checkpoint};
use trainer::{
    Batch, Batching, Clusters, Lstm, Mlp, Text, Transformer, TransformerConfig, Weights,
};

use crate::driver::StandIn;
use crate::{Result, ensure, expect, parse};

type Batches = Box<dyn Iterator<Item = candle_core::Result<Batch>>>;

/// Returns the report, and the line that keeps the losses if `is_leaking`.
fn train(model: &str, iterations: usize, is_leaking: bool) -> Result<(Report, u32)> {
    let finder = LeakFinder::new();
    let device = Device::new_cuda(0)?;
    let (weights, config) = (Weights::new(0, &device), TransformerConfig::default());
    let text = || Box::new(Text::new(0, Batching::Random(32), config.context, &device));
    let (model, batches): (Box<dyn Module>, Batches) = match model {
        "mlp" => (
            Box::new(Mlp::new(256, weights.builder())?),
            Box::new(Clusters::new(0, Batching::Random(256), &device)),
        ),
        "lstm" => (Box::new(Lstm::new(64, weights.builder())?), text()),
        "transformer" => (Box::new(Transformer::new(config, weights.builder())?), text()),
        _ => return Err("the model must be mlp, lstm or transformer".into()),
    };
    let mut optimizer = weights.adamw(1e-3)?;
    let (mut losses, mut keeper_line) = (Vec::new(), 0);
    for batch in finder.watch(batches.take(iterations)) {
        let (inputs, targets) = batch?;
        let logits = model.forward(&inputs)?.flatten_to(targets.rank() - 1)?;
        let loss = cross_entropy(&logits, &targets.flatten_all()?)?;
        checkpoint!("forward");
        optimizer.backward_step(&loss)?;
        checkpoint!("backward");
        if is_leaking {
            losses.push(loss);
            keeper_line = line!() - 1;
        }
        checkpoint!("log");
    }
    Ok((finder.finish(), keeper_line))
}

/// The clean loop is cleared, and the leaking one gets its line.
pub(crate) fn random_lengths(model: &str) -> Result {
    expect(&parse(&train(model, 200, false)?.0)?, "/verdict", "no_leak")?;
    let (report, keeper_line) = train(model, 40, true)?;
    let report = parse(&report)?;
    expect(&report, "/leaks/0/memory", "cuda:0")?;
    expect(&report, "/leaks/0/kept_at/line", keeper_line)
}

/// Sets the device's peak against the driver's own count.
pub(crate) fn peak(model: &str) -> Result {
    let (report, _) = train(model, 40, false)?;
    parse(&report)?;
    let peak = report.peaks().iter().find(|peak| peak.memory == Memory::Cuda(0));
    let peak = peak.ok_or("the device has no peak")?;
    let explained = 100.0 * (peak.bytes - peak.other) as f64 / peak.bytes as f64;
    println!("sites explain {explained:.1}% of {} B", peak.bytes);
    ensure(explained >= 95.0, "sites explain under 95% of the peak")?;
    let Some(counted) = StandIn::find().map(|driver| driver.highest_bytes(0)) else {
        return Ok(());
    };
    println!("the stand-in counted {counted} B");
    ensure(counted.abs_diff(peak.bytes) <= counted / 100, "the peak is off by over 1%")
}
