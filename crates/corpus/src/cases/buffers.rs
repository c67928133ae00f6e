//! One buffer, replaced again and again by a larger one.

use candle_core::{Result, Tensor};
use candle_nn::kv_cache::Cache;
use leakfinder::{Kind::GrowingBuffer, checkpoint};

use crate::case::{Case, case, next_line_keeps};
use crate::run::{Run, WIDTH};

pub(super) const CASES: &[Case] = &[
    case!(TensorLeak, outputs_concatenated).quick(),
    case!(TensorLeak, own_kv_cache),
    case!(TensorLeak, candle_kv_cache),
    case!(HostLeak, floats_concatenated),
];

/// How often a fixed twin resets its buffer.
const REQUEST_LENGTH: usize = 20;

fn outputs_concatenated(run: &Run) -> Result<()> {
    let mut net = run.net()?;
    let mut outputs = run.zeros((1, WIDTH))?;
    for batch in run.batches() {
        let pass = net.forward(batch?)?;
        checkpoint!("forward", cut: continue);
        net.learn(&pass.loss)?;
        checkpoint!("backward", cut: continue);
        if run.fixed && run.every(REQUEST_LENGTH) {
            outputs = run.zeros((1, WIDTH))?;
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
        if run.fixed && run.every(REQUEST_LENGTH) {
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
    let mut cache = Cache::new(0, 64);
    for batch in run.batches() {
        let key = net.model.features(&batch?.0)?.detach();
        checkpoint!("project", cut: continue);
        if run.fixed && run.every(REQUEST_LENGTH) {
            cache = Cache::new(0, 64);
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
        if run.fixed && run.every(REQUEST_LENGTH) {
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
