//! Sets what a scan reads of each tensor beside what candle says of it.
//!
//! The check for a GPU and the project on an earlier candle run this too.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use candle_core::{DType, Device, Module, Result, Tensor, Var};
use candle_nn::loss::cross_entropy;
use leakfinder::LeakFinder;
use leakfinder_probe::{OwnMemory, live_blocks, scan};
use trainer::{
    Batch, Batching, Clusters, Cnn, Lstm, Mlp, Text, Transformer, TransformerConfig, Weights,
};

/// Panics unless every tensor of each example model is read as candle has it. Returns how many were.
pub(crate) fn check_models(device: &Device) -> Result<usize> {
    let (weights, config) = (Weights::new(0, device), TransformerConfig::default());
    let points = || Clusters::new(0, Batching::Fixed(24), device).next().unwrap();
    let text = || Text::new(0, Batching::Fixed(3), config.context, device).next().unwrap();
    let losses = [
        loss(&Mlp::new(48, weights.builder().pp("mlp"))?, points()?)?,
        loss(&Cnn::new(4, weights.builder().pp("cnn"))?, points()?)?,
        loss(&Lstm::new(16, weights.builder().pp("lstm"))?, text()?)?,
        loss(&Transformer::new(config, weights.builder().pp("transformer"))?, text()?)?,
    ];
    let mut tensors: Vec<Tensor> = losses.iter().flat_map(Tensor::sorted_nodes).cloned().collect();
    for loss in &losses {
        let gradients = loss.backward()?;
        tensors.extend(weights.vars().iter().filter_map(|var| gradients.get(var)).cloned());
    }
    tensors.extend(odd_tensors(device)?);

    let read = read_by_id();
    for tensor in &tensors {
        let id: u64 =
            format!("{:?}", tensor.id()).trim_matches(|c: char| !c.is_numeric()).parse().unwrap();
        let shape = tensor.dims().iter().map(|&length| length as u64).collect();
        let has_graph = tensor.track_op() && !tensor.is_variable();
        let expected = (shape, tensor.dtype().as_str().to_owned(), Some(has_graph));
        assert_eq!(read.get(&id), Some(&expected), "tensor {id}");
    }
    Ok(tensors.len())
}

fn loss(model: &dyn Module, (inputs, targets): Batch) -> Result<Tensor> {
    let logits = model.forward(&inputs)?.flatten_to(targets.rank() - 1)?;
    cross_entropy(&logits, &targets.flatten_all()?)
}

/// Each dtype, and views of every sort.
fn odd_tensors(device: &Device) -> Result<Vec<Tensor>> {
    let mut tensors = Vec::new();
    for dtype in
        [DType::U8, DType::U32, DType::I64, DType::BF16, DType::F16, DType::F32, DType::F64]
    {
        // A small count could be taken for the number of a dtype.
        for count in 1..10 {
            tensors.push(Tensor::zeros(count, dtype, device)?);
        }
        let whole = Tensor::zeros((2, 3, 1, 5), dtype, device)?;
        tensors.push(whole.transpose(0, 3)?);
        tensors.push(whole.narrow(3, 1, 2)?.squeeze(2)?);
        tensors.push(whole.broadcast_as((7, 2, 3, 4, 5))?);
        tensors.push(whole.flatten_all()?.get(7)?);
    }
    Ok(tensors)
}

/// The shape, the dtype and whether it has a graph, for each tensor that a scan of all blocks reads.
fn read_by_id() -> HashMap<u64, (Vec<u64>, String, Option<bool>)> {
    let _own = OwnMemory::enter();
    let mut blocks = Vec::new();
    live_blocks(|block| blocks.push(*block));
    let links = scan::links(&blocks, Instant::now() + Duration::from_secs(600)).unwrap();
    let described = links.heads.into_iter().filter_map(|head| {
        let (tensor, _) = *head.tensor?;
        Some((head.ordinal?, (tensor.shape, tensor.dtype.to_string(), tensor.has_graph)))
    });
    described.collect()
}

/// Panics unless a peak has the shapes of tensors that were freed before it was read.
pub(crate) fn check_peak(device: &Device) -> Result<()> {
    let weight = Var::zeros((64, 512), DType::F32, device)?;
    let finder = LeakFinder::new();
    for _ in finder.watch(0..3) {
        let _plain = Tensor::zeros((3, 200, 1, 100), DType::BF16, device)?;
        let _in_a_graph =
            Tensor::zeros((300, 64), DType::F32, device)?.matmul(&weight)?.sum_all()?;
    }
    let report = finder.finish();
    let peak = report.peaks().iter().find(|peak| peak.memory.is_host() == device.is_cpu()).unwrap();
    let described = |site: &leakfinder::findings::PeakSite| {
        Some((site.shape.clone()?, site.dtype?.to_string()))
    };
    let read: Vec<_> = peak.sites.iter().filter_map(described).collect();
    for (shape, dtype) in
        [(&[3, 200, 1, 100][..], "bf16"), (&[300, 512], "f32"), (&[64, 512], "f32")]
    {
        assert!(read.contains(&(shape.to_vec(), dtype.to_owned())), "no {shape:?} in {report:#}");
    }
    Ok(())
}
