//! Loops with a second thread. Each waits for the other, so that no case depends on timing.

use std::sync::mpsc::{self, Receiver};
use std::thread;

use candle_core::{Result, Tensor};
use leakfinder::Kind::{GrowingCollection, RetainedGraph};
use leakfinder::checkpoint;
use trainer::Batch;

use crate::answer::next_line_keeps;
use crate::case::{Case, case};
use crate::run::Run;

pub(super) const CASES: &[Case] = &[
    case!(TensorLeak, cache_on_the_loader_thread).without_cuts(),
    case!(TensorLeak, history_on_the_logger_thread).without_cuts(),
    case!(TensorLeak, slow_consumer).without_cuts(),
    case!(LookAlike, prefetch_queue).quick(),
    case!(LookAlike, thread_per_batch),
];

/// Loads on a thread named `loader`, at most `depth` batches ahead.
fn prefetch(
    loader: impl Iterator<Item = Result<Batch>> + Send + 'static,
    depth: usize,
) -> Result<Receiver<Result<Batch>>> {
    let (sender, receiver) = mpsc::sync_channel(depth);
    let load = move || loader.map(|batch| sender.send(batch)).all(|sent| sent.is_ok());
    thread::Builder::new().name("loader".into()).spawn(load)?;
    Ok(receiver)
}

fn cache_on_the_loader_thread(run: &Run) -> Result<()> {
    let mut net = run.net()?;
    let (mut decoded, fixed) = (Vec::new(), run.fixed);
    let loader = run.loader().inspect(move |batch| {
        if let (Ok((x, _)), false) = (batch, fixed) {
            next_line_keeps("thread:loader", GrowingCollection);
            decoded.push(x.clone());
        }
    });
    for batch in run.watch(prefetch(loader, 2)?) {
        net.train(batch?)?;
        checkpoint!("train");
    }
    Ok(())
}

fn history_on_the_logger_thread(run: &Run) -> Result<()> {
    let mut net = run.net()?;
    let (sender, receiver) = mpsc::sync_channel::<Tensor>(0);
    let fixed = run.fixed;
    thread::Builder::new().name("logger".into()).spawn(move || {
        let mut history = Vec::new();
        for loss in receiver {
            next_line_keeps("thread:logger", RetainedGraph);
            history.push(if fixed { loss.detach() } else { loss });
        }
        history
    })?;
    for batch in run.batches() {
        let pass = net.train(batch?)?;
        checkpoint!("train");
        sender.send(pass.loss).expect("the logger lives");
        checkpoint!("send");
    }
    Ok(())
}

fn slow_consumer(run: &Run) -> Result<()> {
    let mut net = run.net()?;
    let (sender, queue) = mpsc::channel::<Tensor>();
    let (wake, turns) = mpsc::sync_channel(0);
    let write = move || turns.iter().zip(queue).count();
    thread::Builder::new().name("writer".into()).spawn(write)?;
    for batch in run.batches() {
        let pass = net.train(batch?)?;
        checkpoint!("train");
        next_line_keeps("send", GrowingCollection);
        sender.send(pass.features.detach()).expect("the writer lives");
        checkpoint!("send");
        if run.fixed || run.every(4) {
            wake.send(()).expect("the writer lives");
        }
        checkpoint!("wait");
    }
    Ok(())
}

fn prefetch_queue(run: &Run) -> Result<()> {
    let mut net = run.net()?;
    for batch in run.watch(prefetch(run.loader(), 32)?) {
        net.train(batch?)?;
        checkpoint!("train");
    }
    Ok(())
}

fn thread_per_batch(run: &Run) -> Result<()> {
    let mut net = run.net()?;
    let mut data = run.loader();
    for rows in run.watch((8..24).cycle()) {
        let loaded = thread::scope(|scope| scope.spawn(|| data.batch(rows)).join());
        let batch = loaded.expect("loading does not panic");
        checkpoint!("load");
        net.train(batch?)?;
        checkpoint!("train");
    }
    Ok(())
}
