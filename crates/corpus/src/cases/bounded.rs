//! Look-alikes that grow and then let go: sawtooths, windows and peaks.

use std::collections::VecDeque;
use std::num::NonZeroUsize;

use candle_core::{Result, Tensor};
use candle_nn::rnn::GRUState;
use candle_nn::{RNN, gru};
use leakfinder::checkpoint;
use lru::LruCache;

use crate::case::{Case, case};
use crate::run::Run;

pub(super) const CASES: &[Case] = &[
    case!(LookAlike, plain_training),
    case!(LookAlike, replay_buffer).quick(),
    case!(LookAlike, lru_at_its_bound),
    case!(LookAlike, window_of_undetached_losses),
    case!(LookAlike, outputs_cleared_each_epoch).quick(),
    case!(LookAlike, outputs_cleared_out_of_step),
    case!(LookAlike, gradient_accumulation),
    case!(LookAlike, truncated_backpropagation),
    case!(LookAlike, kv_cache_per_request),
    case!(LookAlike, high_peak_over_a_flat_floor),
    case!(LookAlike, growing_peak),
];

fn plain_training(run: &Run) -> Result<()> {
    let mut net = run.net()?;
    for batch in run.batches() {
        net.train(batch?)?;
        checkpoint!("train");
    }
    Ok(())
}

fn replay_buffer(run: &Run) -> Result<()> {
    let mut net = run.net()?;
    let mut replay = VecDeque::new();
    for batch in run.batches() {
        replay.push_front(batch?);
        replay.truncate(200);
        checkpoint!("store");
        net.train(replay[run.iteration() * 7 % replay.len()].clone())?;
        checkpoint!("train");
    }
    Ok(())
}

fn lru_at_its_bound(run: &Run) -> Result<()> {
    let mut net = run.net()?;
    let mut cache = LruCache::new(NonZeroUsize::new(128).expect("it is not 0"));
    for batch in run.batches() {
        let pass = net.train(batch?)?;
        checkpoint!("train");
        cache.put(run.iteration(), pass.features.detach());
        checkpoint!("cache");
    }
    Ok(())
}

fn window_of_undetached_losses(run: &Run) -> Result<()> {
    let mut net = run.net()?;
    let mut window = VecDeque::new();
    for batch in run.batches() {
        let pass = net.train(batch?)?;
        checkpoint!("train");
        window.push_front(pass.loss);
        window.truncate(50);
        checkpoint!("log");
    }
    Ok(())
}

fn outputs_cleared_each_epoch(run: &Run) -> Result<()> {
    let mut net = run.net()?;
    while run.has_more() {
        let mut outputs = Vec::new();
        for batch in run.epoch(50) {
            let pass = net.train(batch?)?;
            checkpoint!("train");
            outputs.push(pass.logits);
            checkpoint!("collect");
        }
        Tensor::cat(&outputs, 0)?.argmax(1)?;
    }
    Ok(())
}

/// The run ends most of the way up a tooth.
fn outputs_cleared_out_of_step(run: &Run) -> Result<()> {
    let mut net = run.net()?;
    let mut outputs = Vec::new();
    for batch in run.batches() {
        let pass = net.train(batch?)?;
        checkpoint!("train");
        outputs.push(pass.logits);
        checkpoint!("collect");
        if run.every(83) {
            outputs.clear();
            checkpoint!("evaluate");
        }
    }
    Ok(())
}

fn gradient_accumulation(run: &Run) -> Result<()> {
    let mut net = run.net()?;
    let mut total = run.zeros(())?;
    for batch in run.batches() {
        total = (total + net.forward(batch?)?.loss)?;
        checkpoint!("forward");
        if run.every(16) {
            net.learn(&(total / 16.0)?)?;
            total = run.zeros(())?;
            checkpoint!("backward");
        }
    }
    Ok(())
}

fn truncated_backpropagation(run: &Run) -> Result<()> {
    let mut net = run.net()?;
    let cell = gru(run.size.width, run.size.width, Default::default(), net.weights.builder())?;
    net.optimizer = net.weights.adamw(1e-2)?;
    let mut state = cell.zero_state(1)?;
    for batch in run.batches() {
        let pass = net.forward(batch?)?;
        state = cell.step(&pass.features.mean_keepdim(0)?, &state)?;
        checkpoint!("forward");
        if run.every(35) {
            net.learn(&(pass.loss + state.h.sqr()?.mean_all()?)?)?;
            state = GRUState { h: state.h.detach() };
            checkpoint!("backward");
        }
    }
    Ok(())
}

fn kv_cache_per_request(run: &Run) -> Result<()> {
    let net = run.net()?;
    let mut lengths = [12, 55, 31, 8, 70, 24, 43].into_iter().cycle();
    while let (true, Some(tokens)) = (run.has_more(), lengths.next()) {
        let mut keys = run.zeros((1, run.size.width))?;
        for batch in run.epoch(tokens) {
            let key = net.model.features(&batch?.0)?.detach();
            checkpoint!("project");
            keys = Tensor::cat(&[&keys, &key], 0)?;
            checkpoint!("attend");
        }
    }
    Ok(())
}

/// On a device this leaves the pool's reserve high while its use is flat.
fn high_peak_over_a_flat_floor(run: &Run) -> Result<()> {
    let mut net = run.net()?;
    for batch in run.batches() {
        net.train(batch?)?;
        checkpoint!("train");
        if run.every(90) {
            run.zeros((2048, 1024))?.affine(1.0, 1.0)?;
            checkpoint!("evaluate");
        }
    }
    Ok(())
}

fn growing_peak(run: &Run) -> Result<()> {
    let mut net = run.net()?;
    for batch in run.batches() {
        net.train(batch?)?;
        checkpoint!("train");
        run.zeros((run.iteration(), 512))?.affine(1.0, 1.0)?;
        checkpoint!("attend");
    }
    Ok(())
}
