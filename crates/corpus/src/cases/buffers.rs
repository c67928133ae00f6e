//! One buffer, replaced again and again by a larger one.

use candle_core::{Result, Tensor};
use candle_nn::kv_cache::Cache;
use leakfinder::{Kind::GrowingBuffer, checkpoint};

use crate::answer::next_line_keeps;
use crate::case::{Case, case};
use crate::run::Run;

pub(super) const CASES: &[Case] = &[
    case!(TensorLeak, outputs_concatenated).large(4608, 5120).quick(),
    case!(TensorLeak, own_kv_cache).large(4608, 5120),
    case!(TensorLeak, candle_kv_cache).large(4608, 5120),
    case!(HostLeak, floats_concatenated).large(4608, 5120),
];

/// How often a fixed twin resets its buffer.
fn request_length(run: &Run) -> usize {
    run.by_size(20, 1)
}

fn outputs_concatenated(run: &Run) -> Result<()> {
    let mut net = run.net()?;
    let mut outputs = run.zeros((1, run.size.width))?;
    for batch in run.batches() {
        let pass = net.forward(batch?)?;
        checkpoint!("forward", cut: continue);
        net.learn(&pass.loss)?;
        checkpoint!("backward", cut: continue);
        if run.fixed && run.every(request_length(run)) {
            outputs = run.zeros((1, run.size.width))?;
        }
        next_line_keeps("gather", GrowingBuffer);
        outputs = Tensor::cat(&[&outputs, &pass.features.detach()], 0)?;
        checkpoint!("gather", cut: continue);
    }
    Ok(())
}

#[derive(Default)]
struct Attention {
    keys: Option<Tensor>,
}

impl Attention {
    fn attend(&mut self, key: Tensor) -> Result<Tensor> {
        let past = self.keys.get_or_insert_with(|| key.clone());
        next_line_keeps("attend", GrowingBuffer);
        *past = Tensor::cat(&[&*past, &key], 0)?;
        past.narrow(0, past.dim(0)? - 1, 1)?.matmul(&key.t()?)
    }
}

fn own_kv_cache(run: &Run) -> Result<()> {
    let net = run.net()?;
    let mut attention = Attention::default();
    for batch in run.batches() {
        if run.fixed && run.every(request_length(run)) {
            attention.keys = None;
        }
        let key = net.model.features(&batch?.0)?.detach();
        checkpoint!("project", cut: continue);
        let scores = attention.attend(key)?;
        checkpoint!("attend", cut: continue);
        scores.argmax(1)?;
        checkpoint!("sample", cut: continue);
    }
    Ok(())
}

fn candle_kv_cache(run: &Run) -> Result<()> {
    let net = run.net()?;
    let mut cache = Cache::new(0, run.by_size(64, run.size.rows));
    for batch in run.batches() {
        let key = net.model.features(&batch?.0)?.detach();
        checkpoint!("project", cut: continue);
        if run.fixed && run.every(request_length(run)) {
            cache = Cache::new(0, run.by_size(64, run.size.rows));
        }
        next_line_keeps("append", GrowingBuffer);
        cache.append(&key)?;
        checkpoint!("append", cut: continue);
        net.model.classify(&key)?;
        checkpoint!("decode", cut: continue);
    }
    Ok(())
}

fn floats_concatenated(run: &Run) -> Result<()> {
    let mut net = run.net()?;
    let mut all: Box<[f32]> = Box::default();
    for batch in run.batches() {
        let pass = net.forward(batch?)?;
        checkpoint!("forward", cut: continue);
        let values = pass.values()?;
        checkpoint!("download", cut: continue);
        if run.fixed && run.every(request_length(run)) {
            all = Box::default();
        }
        next_line_keeps("join", GrowingBuffer);
        all = [&all[..], &values[..]].concat().into_boxed_slice();
        checkpoint!("join", cut: continue);
        net.learn(&pass.loss)?;
        checkpoint!("backward", cut: continue);
    }
    Ok(())
}
