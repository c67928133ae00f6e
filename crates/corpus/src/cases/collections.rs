//! Collections of plain data or detached tensors.

use std::collections::{HashMap, VecDeque};
use std::fmt::Write;
use std::num::NonZeroUsize;

use candle_core::Result;
use leakfinder::{Kind::GrowingCollection, checkpoint};
use lru::LruCache;

use crate::answer::{next_line_fills, next_line_keeps};
use crate::case::{Case, case};
use crate::run::Run;

pub(super) const CASES: &[Case] = &[
    case!(TensorLeak, detached_features).large(4608, 5120).quick(),
    case!(TensorLeak, replay_without_a_bound).large(1_200_000, 2),
    case!(TensorLeak, masks_by_shape).large(24, 33),
    case!(TensorLeak, unbounded_lru).large(4608, 5120),
    case!(TensorLeak, row_kept_as_a_view).large(8, 3700),
    case!(TensorLeak, replaying_loader).large(1_200_000, 2).without_cuts(),
    case!(HostLeak, embeddings_by_prompt).large(4608, 5120),
    case!(HostLeak, rows_in_a_reserved_vec).large(4608, 5120),
    case!(HostLeak, extended_vec_of_floats).large(4608, 5120),
    case!(HostLeak, text_log).large(24, 33),
];

/// How many entries a fixed twin keeps.
fn bound(run: &Run) -> usize {
    run.by_size(16, 1)
}

fn detached_features(run: &Run) -> Result<()> {
    let mut net = run.net()?;
    let mut bank = Vec::new();
    for batch in run.batches() {
        let pass = net.forward(batch?)?;
        checkpoint!("forward", cut: continue);
        net.learn(&pass.loss)?;
        checkpoint!("backward", cut: continue);
        next_line_keeps("bank", GrowingCollection);
        bank.push(pass.features.detach());
        if run.fixed && bank.len() > bound(run) {
            bank.remove(0);
        }
        checkpoint!("bank", cut: continue);
    }
    Ok(())
}

fn replay_without_a_bound(run: &Run) -> Result<()> {
    let mut net = run.net()?;
    let mut replay = VecDeque::new();
    for batch in run.batches() {
        let batch = batch?;
        let augmented = ((&batch.0 * 0.9)?, batch.1);
        checkpoint!("augment", cut: continue);
        if run.fixed {
            replay.truncate(bound(run));
        }
        next_line_keeps("store", GrowingCollection);
        replay.push_front(augmented);
        checkpoint!("store", cut: continue);
        net.train(replay[run.iteration() % replay.len().min(bound(run))].clone())?;
        checkpoint!("train", cut: continue);
    }
    Ok(())
}

fn masks_by_shape(run: &Run) -> Result<()> {
    let mut net = run.net()?;
    let mut masks = HashMap::new();
    for batch in run.batches() {
        let shape = (1, run.by_size(1000, 14 << 20) + run.iteration());
        let mask = run.zeros(shape)?;
        checkpoint!("mask", cut: continue);
        if run.fixed && masks.len() >= bound(run) {
            masks.clear();
        }
        next_line_keeps("cache", GrowingCollection);
        masks.insert(shape, mask);
        checkpoint!("cache", cut: continue);
        let pass = net.forward(batch?)?;
        checkpoint!("forward", cut: continue);
        net.learn(&pass.loss)?;
        checkpoint!("backward", cut: continue);
    }
    Ok(())
}

fn unbounded_lru(run: &Run) -> Result<()> {
    let mut net = run.net()?;
    let most = NonZeroUsize::new(bound(run)).filter(|_| run.fixed);
    let mut cache = most.map_or_else(LruCache::unbounded, LruCache::new);
    for batch in run.batches() {
        let pass = net.forward(batch?)?;
        checkpoint!("forward", cut: continue);
        next_line_keeps("cache", GrowingCollection);
        cache.put(run.iteration(), pass.features.detach());
        checkpoint!("cache", cut: continue);
        net.learn(&pass.loss)?;
        checkpoint!("backward", cut: continue);
    }
    Ok(())
}

fn row_kept_as_a_view(run: &Run) -> Result<()> {
    let mut net = run.net()?;
    let mut first_rows = Vec::new();
    for batch in run.batches() {
        let pass = net.train(batch?)?;
        checkpoint!("train", cut: continue);
        let similarities = pass.features.t()?.matmul(&pass.features)?;
        checkpoint!("compare", cut: continue);
        let row = similarities.narrow(0, 0, 1)?.detach();
        let row = if run.fixed { row.force_contiguous()? } else { row };
        checkpoint!("slice", cut: continue);
        next_line_keeps("keep", GrowingCollection);
        first_rows.push(row);
        checkpoint!("keep", cut: continue);
    }
    Ok(())
}

fn replaying_loader(run: &Run) -> Result<()> {
    let mut net = run.net()?;
    let mut seen = Vec::new();
    let loader = run.loader().inspect(|batch| {
        if let (Ok(batch), false) = (batch, run.fixed) {
            next_line_keeps("next", GrowingCollection);
            seen.push(batch.clone());
        }
    });
    for batch in run.watch(loader) {
        let pass = net.forward(batch?)?;
        checkpoint!("forward");
        net.learn(&pass.loss)?;
        checkpoint!("backward");
    }
    Ok(())
}

fn embeddings_by_prompt(run: &Run) -> Result<()> {
    let net = run.net()?;
    let mut cache = HashMap::new();
    for batch in run.batches() {
        let prompt = format!("request {}", run.iteration());
        let pass = net.forward(batch?)?;
        checkpoint!("forward", cut: continue);
        let embedding = pass.values()?;
        checkpoint!("download", cut: continue);
        if run.fixed && cache.len() >= bound(run) {
            cache.clear();
        }
        next_line_keeps("cache", GrowingCollection);
        cache.insert(prompt, embedding);
        checkpoint!("cache", cut: continue);
    }
    Ok(())
}

fn rows_in_a_reserved_vec(run: &Run) -> Result<()> {
    let mut net = run.net()?;
    let (mut outputs, reserved_at) = (Vec::with_capacity(10_000), line!());
    for batch in run.batches() {
        let pass = net.forward(batch?)?;
        checkpoint!("forward", cut: continue);
        let values = pass.values()?;
        checkpoint!("download", cut: continue);
        if run.fixed {
            outputs.clear();
        }
        next_line_fills(reserved_at, "collect", GrowingCollection);
        outputs.push(values);
        checkpoint!("collect", cut: continue);
        net.learn(&pass.loss)?;
        checkpoint!("backward", cut: continue);
    }
    Ok(())
}

fn extended_vec_of_floats(run: &Run) -> Result<()> {
    let mut net = run.net()?;
    let mut activations: Vec<f32> = Vec::new();
    for batch in run.batches() {
        let pass = net.forward(batch?)?;
        checkpoint!("forward", cut: continue);
        if run.fixed && run.every(bound(run)) {
            activations.clear();
        }
        next_line_keeps("collect", GrowingCollection);
        activations.extend(pass.values()?);
        checkpoint!("collect", cut: continue);
        net.learn(&pass.loss)?;
        checkpoint!("backward", cut: continue);
    }
    Ok(())
}

fn text_log(run: &Run) -> Result<()> {
    let mut net = run.net()?;
    let mut lines = Vec::new();
    for batch in run.batches() {
        let pass = net.train(batch?)?;
        checkpoint!("train", cut: continue);
        let mut line = String::with_capacity(run.by_size(2048, 56 << 20));
        for value in pass.values()?.iter().take(100) {
            write!(line, "{value:.4} ").expect("a string takes any text");
        }
        checkpoint!("format", cut: continue);
        if run.fixed && lines.len() >= bound(run) {
            lines.clear();
        }
        next_line_keeps("log", GrowingCollection);
        lines.push(line);
        checkpoint!("log", cut: continue);
    }
    Ok(())
}
