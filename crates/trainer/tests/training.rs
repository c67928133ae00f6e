//! The models learn, the same seed gives the same run, and devices are named clearly.

use candle_core::{Device, Module, Result, Tensor};
use candle_nn::{Optimizer, VarBuilder, loss::cross_entropy};
use trainer::{
    Batch, Batching, Clusters, Cnn, DeviceChoice, Lstm, Mlp, Text, Transformer, TransformerConfig,
    Weights, next_token_loss,
};

fn losses<M: Module>(
    seed: u64,
    build: impl FnOnce(VarBuilder) -> Result<M>,
    data: impl Iterator<Item = Result<Batch>>,
    loss: fn(&Tensor, &Tensor) -> Result<Tensor>,
) -> Result<Vec<f32>> {
    let weights = Weights::new(seed, &Device::Cpu);
    let model = build(weights.builder())?;
    let mut optimizer = weights.adamw(2e-2)?;
    let train = |batch: Result<Batch>| {
        let (x, y) = batch?;
        let loss = loss(&model.forward(&x)?, &y)?;
        optimizer.backward_step(&loss)?;
        loss.to_scalar()
    };
    data.take(60).map(train).collect()
}

fn clusters(batching: Batching) -> Clusters {
    Clusters::new(1, batching, &Device::Cpu)
}

#[test]
fn every_model_halves_its_loss() -> Result<()> {
    let points = || clusters(Batching::Fixed(16));
    let text = || Text::new(1, Batching::Fixed(8), 6, &Device::Cpu);
    let small = TransformerConfig { width: 16, layers: 1, ..TransformerConfig::default() };
    for (name, losses) in [
        ("mlp", losses(1, |w| Mlp::new(16, w), points(), cross_entropy)?),
        ("cnn", losses(1, |w| Cnn::new(2, w), points(), cross_entropy)?),
        ("lstm", losses(1, |w| Lstm::new(16, w), text(), next_token_loss)?),
        ("transformer", losses(1, |w| Transformer::new(small, w), text(), next_token_loss)?),
    ] {
        let last = losses.iter().rev().take(5).sum::<f32>() / 5.0;
        assert!(last < losses[0] / 2.0, "{name} went from {} to {last}", losses[0]);
    }
    Ok(())
}

#[test]
fn the_seed_decides_the_run() -> Result<()> {
    let run = |seed| losses(seed, |w| Mlp::new(8, w), clusters(Batching::Random(8)), cross_entropy);
    assert_eq!(run(1)?, run(1)?);
    assert_ne!(run(1)?, run(2)?);
    Ok(())
}

#[test]
fn batches_follow_their_pattern() -> Result<()> {
    let rows = |batching| -> Result<Vec<usize>> {
        clusters(batching).take(13).map(|batch| batch?.0.dim(0)).collect()
    };
    assert_eq!(rows(Batching::Fixed(12))?, [12; 13]);
    assert_eq!(rows(Batching::Ragged(12))?[11..], [12, 4]);
    let random = rows(Batching::Random(12))?;
    assert!(random.iter().all(|rows| (3..=12).contains(rows)));
    assert!(random.iter().any(|&rows| rows != random[0]));
    Ok(())
}

#[test]
fn device_names_parse_or_say_what_is_allowed() {
    assert_eq!("cuda".parse(), Ok(DeviceChoice::Cuda(0)));
    assert_eq!("cuda:3".parse(), Ok(DeviceChoice::Cuda(3)));
    assert!("cuda:x".parse::<DeviceChoice>().unwrap_err().contains("cpu, cuda or cuda:N"));
}

#[test]
fn a_missing_device_says_what_to_do() {
    let message = DeviceChoice::Cuda(999).open().unwrap_err().to_string();
    assert!(message.contains("cuda:999") && message.contains("--device cpu"), "{message}");
}
