//! Leaks beside something that draws the eye: churn, a bounded buffer, another leak.

use std::collections::VecDeque;
use std::hint::black_box;

use candle_core::{Module, Result};
use candle_nn::{linear, loss::cross_entropy};
use leakfinder::Kind::{GraphChain, GrowingCollection, RetainedGraph};
use leakfinder::checkpoint;

use crate::answer::next_line_keeps;
use crate::case::{Case, case};
use crate::run::Run;

pub(super) const CASES: &[Case] = &[
    case!(MinorGrowth, few_bytes_beside_churn).quick(),
    case!(TensorLeak, chain_and_collection).quick(),
    case!(TensorLeak, two_collections),
    case!(TensorLeak, beside_a_bounded_buffer),
    case!(TensorLeak, beside_a_sawtooth),
    case!(TensorLeak, shared_with_a_window).quick(),
    case!(TensorLeak, after_growth_that_a_cut_causes).quick(),
    case!(TensorLeak, in_one_layer_of_many).without_cuts(),
    case!(TensorLeak, in_a_while_loop),
];

fn few_bytes_beside_churn(run: &Run) -> Result<()> {
    let mut net = run.net()?;
    let mut digests = Vec::new();
    for batch in run.batches() {
        black_box(vec![1_u8; (2 << 20) + run.iteration() % 7 * 4096]);
        checkpoint!("decode");
        net.train(batch?)?;
        checkpoint!("train");
        let digest = vec![run.iteration() as u8; 48];
        checkpoint!("hash");
        if run.fixed {
            digests.clear();
        }
        next_line_keeps("audit", GrowingCollection);
        digests.push(digest);
        checkpoint!("audit");
    }
    Ok(())
}

fn chain_and_collection(run: &Run) -> Result<()> {
    let mut net = run.net()?;
    let (mut inputs, mut total) = (Vec::new(), run.zeros(())?);
    for batch in run.batches() {
        let (x, y) = batch?;
        if run.fixed {
            inputs.clear();
        }
        next_line_keeps("archive", GrowingCollection);
        inputs.push((&x * 255.0)?);
        checkpoint!("archive", cut: continue);
        let pass = net.train((x, y))?;
        checkpoint!("train", cut: continue);
        next_line_keeps("sum", GraphChain);
        total = (total + run.detach_if_fixed(&pass.loss))?;
        checkpoint!("sum", cut: continue);
    }
    Ok(())
}

fn two_collections(run: &Run) -> Result<()> {
    let mut net = run.net()?;
    let (mut losses, mut grams) = (Vec::new(), VecDeque::new());
    for batch in run.batches() {
        let pass = net.forward(batch?)?;
        checkpoint!("forward", cut: continue);
        next_line_keeps("log", RetainedGraph);
        losses.push(run.detach_if_fixed(&pass.loss));
        checkpoint!("log", cut: continue);
        net.learn(&pass.loss)?;
        checkpoint!("backward", cut: continue);
        let gram = pass.features.t()?.matmul(&pass.features)?.detach();
        if run.fixed {
            grams.truncate(4);
        }
        next_line_keeps("style", GrowingCollection);
        grams.push_front(gram);
        checkpoint!("style", cut: continue);
    }
    Ok(())
}

fn beside_a_bounded_buffer(run: &Run) -> Result<()> {
    let mut net = run.net()?;
    let (mut recent, mut bank) = (VecDeque::new(), Vec::new());
    for batch in run.batches() {
        let (x, y) = batch?;
        recent.truncate(30);
        recent.push_front(x.repeat((8, 1))?);
        checkpoint!("window", cut: continue);
        let pass = net.train((x, y))?;
        checkpoint!("train", cut: continue);
        if run.fixed {
            bank.clear();
        }
        next_line_keeps("bank", GrowingCollection);
        bank.push(pass.features.detach());
        checkpoint!("bank", cut: continue);
    }
    Ok(())
}

fn beside_a_sawtooth(run: &Run) -> Result<()> {
    let mut net = run.net()?;
    let (mut staged, mut total) = (Vec::new(), run.zeros(())?);
    for batch in run.batches() {
        let (x, y) = batch?;
        if run.every(16) {
            staged.clear();
        }
        staged.push(x.repeat((8, 1))?);
        checkpoint!("stage", cut: continue);
        let pass = net.train((x, y))?;
        checkpoint!("train", cut: continue);
        next_line_keeps("sum", GraphChain);
        total = (total + run.detach_if_fixed(&pass.loss))?;
        checkpoint!("sum", cut: continue);
    }
    Ok(())
}

/// `recent` holds the very tensors that leak, but only for a while.
fn shared_with_a_window(run: &Run) -> Result<()> {
    let mut net = run.net()?;
    let (mut recent, mut history) = (VecDeque::new(), Vec::new());
    for batch in run.batches() {
        let pass = net.train(batch?)?;
        checkpoint!("train", cut: continue);
        recent.truncate(29);
        recent.push_front(pass.loss.clone());
        checkpoint!("smooth", cut: continue);
        next_line_keeps("log", RetainedGraph);
        history.push(run.detach_if_fixed(&pass.loss));
        checkpoint!("log", cut: continue);
    }
    Ok(())
}

/// Any cut before `flush` makes `staged` grow, earlier and faster than the real leak.
fn after_growth_that_a_cut_causes(run: &Run) -> Result<()> {
    let mut net = run.net()?;
    let (mut staged, mut history) = (Vec::new(), Vec::new());
    for batch in run.batches() {
        let (x, y) = batch?;
        staged.push(x.repeat((16, 1))?);
        checkpoint!("stage", cut: continue);
        let pass = net.forward((x, y))?;
        checkpoint!("forward", cut: continue);
        net.learn(&pass.loss)?;
        checkpoint!("backward", cut: continue);
        next_line_keeps("log", RetainedGraph);
        history.push(run.detach_if_fixed(&pass.loss));
        checkpoint!("log", cut: continue);
        staged.clear();
        checkpoint!("flush", cut: continue);
    }
    Ok(())
}

fn in_one_layer_of_many(run: &Run) -> Result<()> {
    let mut net = run.net()?;
    let layer = |index| linear(run.size.width, run.size.width, net.weights.builder().pp(index));
    let layers = (0..3).map(layer).collect::<Result<Vec<_>>>()?;
    let mut activity = Vec::new();
    for batch in run.batches() {
        let (x, y) = batch?;
        let mut hidden = net.model.features(&x)?;
        for (index, layer) in layers.iter().enumerate() {
            hidden = layer.forward(&hidden)?.relu()?;
            checkpoint!("layer", index = index);
            if index == 1 {
                next_line_keeps("hook", RetainedGraph);
                activity.push(run.detach_if_fixed(&hidden.mean_all()?));
            }
            checkpoint!("hook");
        }
        net.learn(&cross_entropy(&net.model.classify(&hidden)?, &y)?)?;
        checkpoint!("backward");
    }
    Ok(())
}

fn in_a_while_loop(run: &Run) -> Result<()> {
    let mut net = run.net()?;
    let mut history = Vec::new();
    while let Some(batch) = run.next_batch() {
        run.finder.next_iteration();
        let pass = net.forward(batch?)?;
        checkpoint!("forward", cut: continue);
        next_line_keeps("log", RetainedGraph);
        history.push(run.detach_if_fixed(&pass.loss));
        checkpoint!("log", cut: continue);
        net.learn(&pass.loss)?;
        checkpoint!("backward", cut: continue);
    }
    Ok(())
}
