//! Collections of tensors that still have their graphs.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap, LinkedList, VecDeque};
use std::sync::mpsc;

use candle_core::{Result, Tensor, Var};
use candle_nn::Optimizer;
use indexmap::IndexMap;
use leakfinder::{Kind::RetainedGraph, checkpoint};

use crate::answer::{next_line_fills, next_line_keeps};
use crate::case::{Case, case};
use crate::net::{Net, Pass};
use crate::run::Run;

pub(super) const CASES: &[Case] = &[
    case!(TensorLeak, losses_in_a_vec).large(2048, 4096).quick(),
    case!(TensorLeak, losses_in_a_deque).large(2048, 4096),
    case!(TensorLeak, losses_in_a_hash_map).large(2048, 4096).quick(),
    case!(TensorLeak, losses_in_a_btree_map).large(2048, 4096),
    case!(TensorLeak, losses_in_a_linked_list).large(2048, 4096),
    case!(TensorLeak, losses_in_a_channel).large(2048, 4096),
    case!(TensorLeak, losses_in_a_reserved_vec).large(2048, 4096),
    case!(TensorLeak, metrics_by_name).large(2048, 4096),
    case!(TensorLeak, inference_scores_in_an_index_map).large(2048, 4096),
    case!(TensorLeak, gradient_norms).large(2048, 4096),
    case!(TensorLeak, deferred_callbacks).large(2048, 4096),
    case!(TensorLeak, thread_local_probe).large(2048, 4096),
];

fn losses_in_a_vec(run: &Run) -> Result<()> {
    let mut net = run.net()?;
    let mut history = Vec::new();
    for batch in run.batches() {
        let pass = net.forward(batch?)?;
        checkpoint!("forward", cut: continue);
        net.learn(&pass.loss)?;
        checkpoint!("backward", cut: continue);
        next_line_keeps("log", RetainedGraph);
        history.push(run.detach_if_fixed(&pass.loss));
        checkpoint!("log", cut: continue);
    }
    Ok(())
}

fn losses_in_a_deque(run: &Run) -> Result<()> {
    let mut net = run.net()?;
    let mut newest_first = VecDeque::new();
    for batch in run.batches() {
        let pass = net.forward(batch?)?;
        checkpoint!("forward", cut: continue);
        next_line_keeps("remember", RetainedGraph);
        newest_first.push_front(run.detach_if_fixed(&pass.loss));
        checkpoint!("remember", cut: continue);
        net.learn(&pass.loss)?;
        checkpoint!("backward", cut: continue);
    }
    Ok(())
}

fn losses_in_a_hash_map(run: &Run) -> Result<()> {
    let mut net = run.net()?;
    let mut by_iteration = HashMap::new();
    for batch in run.batches() {
        let pass = net.forward(batch?)?;
        checkpoint!("forward", cut: continue);
        net.learn(&pass.loss)?;
        checkpoint!("backward", cut: continue);
        next_line_keeps("record", RetainedGraph);
        by_iteration.insert(run.iteration(), run.detach_if_fixed(&pass.loss));
        checkpoint!("record", cut: continue);
        net.optimizer.set_learning_rate(1.0 / (100 + run.iteration()) as f64);
        checkpoint!("schedule", cut: continue);
    }
    Ok(())
}

fn losses_in_a_btree_map(run: &Run) -> Result<()> {
    let mut net = run.net()?;
    let mut by_name = BTreeMap::new();
    for batch in run.batches() {
        let name = format!("batch {:06}", run.iteration());
        checkpoint!("name", cut: continue);
        let pass = net.forward(batch?)?;
        checkpoint!("forward", cut: continue);
        next_line_keeps("record", RetainedGraph);
        by_name.insert(name, run.detach_if_fixed(&pass.loss));
        checkpoint!("record", cut: continue);
        net.learn(&pass.loss)?;
        checkpoint!("backward", cut: continue);
    }
    Ok(())
}

fn losses_in_a_linked_list(run: &Run) -> Result<()> {
    let mut net = run.net()?;
    let mut history = LinkedList::new();
    for batch in run.batches() {
        let pass = net.forward(batch?)?;
        checkpoint!("forward", cut: continue);
        net.learn(&pass.loss)?;
        checkpoint!("backward", cut: continue);
        next_line_keeps("log", RetainedGraph);
        history.push_back(run.detach_if_fixed(&pass.loss));
        checkpoint!("log", cut: continue);
    }
    Ok(())
}

fn losses_in_a_channel(run: &Run) -> Result<()> {
    let mut net = run.net()?;
    // With a number beside it, the tensor is not the first word of the channel's slot.
    let (sender, _read_after_training) = mpsc::channel();
    for (index, batch) in run.batches().enumerate() {
        let pass = net.forward(batch?)?;
        checkpoint!("forward", cut: continue);
        next_line_keeps("send", RetainedGraph);
        sender.send((index, run.detach_if_fixed(&pass.loss))).expect("the receiver lives");
        checkpoint!("send", cut: continue);
        net.learn(&pass.loss)?;
        checkpoint!("backward", cut: continue);
    }
    Ok(())
}

fn losses_in_a_reserved_vec(run: &Run) -> Result<()> {
    let mut net = run.net()?;
    let (mut history, reserved_at) = (Vec::with_capacity(10_000), line!());
    for batch in run.batches() {
        let pass = net.forward(batch?)?;
        checkpoint!("forward", cut: continue);
        net.learn(&pass.loss)?;
        checkpoint!("backward", cut: continue);
        next_line_fills(reserved_at, "log", RetainedGraph);
        history.push(run.detach_if_fixed(&pass.loss));
        checkpoint!("log", cut: continue);
        pass.logits.argmax(1)?;
        checkpoint!("predict", cut: continue);
    }
    Ok(())
}

#[derive(Default)]
struct Metrics(HashMap<&'static str, Vec<Tensor>>);

impl Metrics {
    fn record(&mut self, name: &'static str, value: Tensor) {
        let series = self.0.entry(name).or_default();
        next_line_keeps("metrics", RetainedGraph);
        series.push(value);
    }
}

fn metrics_by_name(run: &Run) -> Result<()> {
    let mut net = run.net()?;
    let mut metrics = Metrics::default();
    for batch in run.batches() {
        let pass = net.forward(batch?)?;
        checkpoint!("forward", cut: continue);
        net.learn(&pass.loss)?;
        checkpoint!("backward", cut: continue);
        metrics.record("loss", run.detach_if_fixed(&pass.loss));
        metrics.record("activity", run.detach_if_fixed(&pass.features.mean_all()?));
        checkpoint!("metrics", cut: continue);
    }
    Ok(())
}

fn inference_scores_in_an_index_map(run: &Run) -> Result<()> {
    let net = run.net()?;
    let mut cache = IndexMap::new();
    for batch in run.batches() {
        let pass = net.forward(batch?)?;
        checkpoint!("forward", cut: continue);
        let score = pass.logits.max_all()?;
        checkpoint!("score", cut: continue);
        next_line_keeps("cache", RetainedGraph);
        cache.insert(run.iteration(), run.detach_if_fixed(&score));
        checkpoint!("cache", cut: continue);
    }
    Ok(())
}

fn gradient_norms(run: &Run) -> Result<()> {
    let mut net = run.net()?;
    // The gradient of a `Var` has a graph where the other operand has one.
    let scale = Var::new(1f32, &run.device)?;
    let mut norms = Vec::new();
    for batch in run.batches() {
        let pass = net.forward(batch?)?;
        checkpoint!("forward", cut: continue);
        let gradients = (pass.loss * scale.as_tensor())?.backward()?;
        checkpoint!("backward", cut: continue);
        let gradient = gradients.get(&scale).expect("the loss depends on it");
        let norm = gradient.sqr()?.sum_all()?.sqrt()?;
        next_line_keeps("monitor", RetainedGraph);
        norms.push(run.detach_if_fixed(&norm));
        checkpoint!("monitor", cut: continue);
        net.optimizer.step(&gradients)?;
        checkpoint!("update", cut: continue);
    }
    Ok(())
}

fn deferred_callbacks(run: &Run) -> Result<()> {
    let mut net = run.net()?;
    let mut after_training: Vec<Box<dyn Fn() -> Result<f32>>> = Vec::new();
    for batch in run.batches() {
        let pass = net.train(batch?)?;
        checkpoint!("train", cut: continue);
        let loss = run.detach_if_fixed(&pass.loss);
        let read_loss = Box::new(move || loss.to_scalar());
        checkpoint!("wrap", cut: continue);
        next_line_keeps("defer", RetainedGraph);
        after_training.push(read_loss);
        checkpoint!("defer", cut: continue);
    }
    Ok(())
}

/// The cuts are in a callee, and the collection is out of the loop's sight.
fn thread_local_probe(run: &Run) -> Result<()> {
    let mut net = run.net()?;
    thread_local!(static PROBED: RefCell<Vec<Tensor>> = const { RefCell::new(Vec::new()) });

    fn finish_step(run: &Run, net: &mut Net, pass: &Pass) -> Result<()> {
        let activity = run.detach_if_fixed(&pass.features.mean_all()?);
        next_line_keeps("probe", RetainedGraph);
        PROBED.with_borrow_mut(|probed| probed.push(activity));
        checkpoint!("probe", cut: return Ok(()));
        net.learn(&pass.loss)?;
        checkpoint!("backward", cut: return Ok(()));
        Ok(())
    }

    for batch in run.batches() {
        let pass = net.forward(batch?)?;
        checkpoint!("forward", cut: continue);
        finish_step(run, &mut net, &pass)?;
    }
    Ok(())
}
