//! Tensors computed from their own earlier value.

use std::collections::HashMap;

use candle_core::{Result, Tensor};
use candle_nn::rnn::{GRUState, LSTMState};
use candle_nn::{RNN, gru, loss::cross_entropy, lstm};
use leakfinder::{Kind::GraphChain, checkpoint};

use crate::answer::next_line_keeps;
use crate::case::{Case, case};
use crate::run::Run;

pub(super) const CASES: &[Case] = &[
    case!(TensorLeak, running_total).large(2048, 4096).quick(),
    case!(TensorLeak, penalty_average).large(2048, 4096),
    case!(TensorLeak, stored_matrix).large(8, 2400),
    case!(TensorLeak, running_maximum).large(2048, 4096),
    case!(TensorLeak, prototypes_in_a_map).large(2048, 4096),
    case!(TensorLeak, weight_average).large(4, 400_000),
    case!(TensorLeak, own_momentum).large(4, 400_000),
    case!(TensorLeak, streaming_lstm).large(40_000, 256),
    // These back-propagate through the whole chain, so a long run takes quadratic time.
    case!(TensorLeak, previous_feature).large(2048, 4096).iterations(150).without_cuts(),
    case!(TensorLeak, trained_gru_state).large(40_000, 256).iterations(100).without_cuts(),
    case!(TensorLeak, memory_bank).large(2048, 4096),
];

fn running_total(run: &Run) -> Result<()> {
    let mut net = run.net()?;
    let mut total = run.zeros(())?;
    for batch in run.batches() {
        let pass = net.forward(batch?)?;
        checkpoint!("forward", cut: continue);
        net.learn(&pass.loss)?;
        checkpoint!("backward", cut: continue);
        next_line_keeps("log", GraphChain);
        total = (total + run.detach_if_fixed(&pass.loss))?;
        checkpoint!("log", cut: continue);
    }
    Ok(())
}

fn penalty_average(run: &Run) -> Result<()> {
    let mut net = run.net()?;
    let mut average = run.zeros(())?;
    for batch in run.batches() {
        let pass = net.forward(batch?)?;
        checkpoint!("forward", cut: continue);
        let penalty = run.detach_if_fixed(&pass.features.sqr()?.mean_all()?);
        checkpoint!("penalty", cut: continue);
        next_line_keeps("average", GraphChain);
        average = ((average * 0.99)? + (penalty * 0.01)?)?;
        checkpoint!("average", cut: continue);
        net.learn(&pass.loss)?;
        checkpoint!("backward", cut: continue);
    }
    Ok(())
}

struct Affinity(Tensor);

impl Affinity {
    fn update(&mut self, features: &Tensor) -> Result<()> {
        let similarity = (features.t()?.matmul(features)? * 1e-3)?;
        next_line_keeps("affinity", GraphChain);
        self.0 = (&self.0 - similarity)?;
        Ok(())
    }
}

fn stored_matrix(run: &Run) -> Result<()> {
    let mut net = run.net()?;
    let mut affinity = Affinity(run.zeros((run.size.width, run.size.width))?);
    for batch in run.batches() {
        let pass = net.forward(batch?)?;
        checkpoint!("forward", cut: continue);
        affinity.update(&run.detach_if_fixed(&pass.features))?;
        checkpoint!("affinity", cut: continue);
        net.learn(&pass.loss)?;
        checkpoint!("backward", cut: continue);
    }
    Ok(())
}

fn running_maximum(run: &Run) -> Result<()> {
    let mut net = run.net()?;
    let mut range = run.zeros(run.size.width)?;
    for batch in run.batches() {
        let pass = net.forward(batch?)?;
        checkpoint!("forward", cut: continue);
        net.learn(&pass.loss)?;
        checkpoint!("backward", cut: continue);
        let highest = run.detach_if_fixed(&pass.features.max(0)?);
        checkpoint!("observe", cut: continue);
        next_line_keeps("calibrate", GraphChain);
        range = range.maximum(&highest)?;
        checkpoint!("calibrate", cut: continue);
    }
    Ok(())
}

fn prototypes_in_a_map(run: &Run) -> Result<()> {
    let mut net = run.net()?;
    let mut prototypes = HashMap::new();
    for batch in run.batches() {
        let pass = net.train(batch?)?;
        checkpoint!("train", cut: continue);
        let centre = run.detach_if_fixed(&pass.features.mean(0)?);
        let prototype = prototypes.entry(run.iteration() % 3).or_insert_with(|| centre.clone());
        checkpoint!("look_up", cut: continue);
        next_line_keeps("blend", GraphChain);
        *prototype = ((&*prototype + centre)? * 0.5)?;
        checkpoint!("blend", cut: continue);
    }
    Ok(())
}

fn weight_average(run: &Run) -> Result<()> {
    let mut net = run.net()?;
    let vars = net.weights.vars();
    let mut shadows = vars.iter().map(|var| var.zeros_like()).collect::<Result<Vec<_>>>()?;
    for batch in run.batches() {
        let pass = net.forward(batch?)?;
        checkpoint!("forward", cut: continue);
        net.learn(&pass.loss)?;
        checkpoint!("backward", cut: continue);
        for (shadow, var) in shadows.iter_mut().zip(&vars) {
            let weight = run.detach_if_fixed(var);
            next_line_keeps("shadow", GraphChain);
            *shadow = ((&*shadow * 0.99)? + (weight * 0.01)?)?;
        }
        checkpoint!("shadow", cut: continue);
    }
    Ok(())
}

fn own_momentum(run: &Run) -> Result<()> {
    let net = run.net()?;
    let vars = net.weights.vars();
    let mut velocities = vars.iter().map(|var| var.zeros_like()).collect::<Result<Vec<_>>>()?;
    for batch in run.batches() {
        let pass = net.forward(batch?)?;
        checkpoint!("forward", cut: continue);
        let gradients = pass.loss.backward()?;
        checkpoint!("backward", cut: continue);
        for (velocity, var) in velocities.iter_mut().zip(&vars) {
            let Some(gradient) = gradients.get(var) else { continue };
            let decayed = run.detach_if_fixed(&(gradient + (var.as_tensor() * 1e-4)?)?);
            next_line_keeps("update", GraphChain);
            *velocity = ((&*velocity * 0.9)? + decayed)?;
            var.set(&var.sub(&(&*velocity * 1e-2)?)?)?;
        }
        checkpoint!("update", cut: continue);
    }
    Ok(())
}

fn streaming_lstm(run: &Run) -> Result<()> {
    let net = run.net()?;
    let cell = lstm(run.size.width, run.size.width, Default::default(), run.weights().builder())?;
    let mut state = cell.zero_state(1)?;
    for batch in run.batches() {
        let frame = net.model.features(&batch?.0)?.mean_keepdim(0)?;
        checkpoint!("encode", cut: continue);
        state = LSTMState::new(run.detach_if_fixed(&state.h), run.detach_if_fixed(&state.c));
        next_line_keeps("recur", GraphChain);
        state = cell.step(&frame, &state)?;
        checkpoint!("recur", cut: continue);
        net.model.classify(&state.h)?.argmax(1)?;
        checkpoint!("decode", cut: continue);
    }
    Ok(())
}

fn previous_feature(run: &Run) -> Result<()> {
    let mut net = run.net()?;
    let mut context = run.zeros(run.size.width)?;
    for batch in run.batches() {
        let (x, y) = batch?;
        let features = net.model.features(&x)?;
        checkpoint!("encode");
        next_line_keeps("fuse", GraphChain);
        context = ((run.detach_if_fixed(&context) + features.mean(0)?)? * 0.1)?;
        checkpoint!("fuse");
        let logits = net.model.classify(&features.broadcast_add(&context)?)?;
        net.learn(&cross_entropy(&logits, &y)?)?;
        checkpoint!("backward");
    }
    Ok(())
}

fn trained_gru_state(run: &Run) -> Result<()> {
    let mut net = run.net()?;
    let cell = gru(run.size.width, run.size.width, Default::default(), net.weights.builder())?;
    net.optimizer = net.weights.adamw(1e-2)?;
    let mut state = cell.zero_state(1)?;
    for batch in run.batches() {
        let (x, y) = batch?;
        let features = net.model.features(&x)?;
        state = GRUState { h: run.detach_if_fixed(&state.h) };
        checkpoint!("encode");
        next_line_keeps("recur", GraphChain);
        state = cell.step(&features.mean_keepdim(0)?, &state)?;
        checkpoint!("recur");
        let logits = net.model.classify(&features.broadcast_add(&state.h)?)?;
        net.learn(&cross_entropy(&logits, &y)?)?;
        checkpoint!("backward");
    }
    Ok(())
}

/// Each slot is a chain of its own, and gets its turn less often than a first search lasts.
fn memory_bank(run: &Run) -> Result<()> {
    let mut net = run.net()?;
    let mut bank = vec![run.zeros(())?; 40];
    for batch in run.batches() {
        let pass = net.train(batch?)?;
        checkpoint!("train", cut: continue);
        let (slot, mean) = (&mut bank[run.iteration() % 40], pass.features.mean_all()?);
        next_line_keeps("remember", GraphChain);
        *slot = (&*slot + run.detach_if_fixed(&mean))?;
        checkpoint!("remember", cut: continue);
    }
    Ok(())
}
