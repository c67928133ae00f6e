//! Sets a device's peak against the driver's own count, on batches of random size.

use candle_core::{Device, Module};
use candle_nn::{Optimizer, loss::cross_entropy};
use leakfinder::{LeakFinder, Memory, checkpoint};
use trainer::{
    Batch, Batching, Clusters, Lstm, Mlp, Text, Transformer, TransformerConfig, Weights,
};

use crate::driver::StandIn;
use crate::{Result, ensure, parse};

type Batches = Box<dyn Iterator<Item = candle_core::Result<Batch>>>;

pub(crate) fn check(model: &str) -> Result {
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
    for batch in finder.watch(batches.take(40)) {
        let (inputs, targets) = batch?;
        let logits = model.forward(&inputs)?.flatten_to(targets.rank() - 1)?;
        let loss = cross_entropy(&logits, &targets.flatten_all()?)?;
        checkpoint!("forward");
        optimizer.backward_step(&loss)?;
        checkpoint!("backward");
    }
    let report = finder.finish();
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
