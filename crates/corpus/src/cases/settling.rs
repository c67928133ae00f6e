//! Look-alikes that grow and then stop, or grow too little to matter.

use std::collections::HashMap;
use std::hint::black_box;

use candle_core::Result;
use leakfinder::checkpoint;

use crate::case::{Case, case};
use crate::run::Run;

pub(super) const CASES: &[Case] = &[
    case!(LookAlike, warm_up),
    case!(LookAlike, state_built_late).quick(),
    case!(LookAlike, cache_over_fixed_shapes),
    case!(LookAlike, ever_rarer_highs),
    case!(LookAlike, best_weights_replaced),
    case!(LookAlike, reserved_buffer_becomes_resident),
    case!(LookAlike, losses_as_floats).quick(),
];

fn warm_up(run: &Run) -> Result<()> {
    let mut net = run.net()?;
    let mut calibration = Vec::new();
    for batch in run.batches() {
        let pass = net.train(batch?)?;
        checkpoint!("train");
        if run.iteration() <= 150 {
            calibration.push(pass.features);
        }
        checkpoint!("calibrate");
    }
    Ok(())
}

/// A single jump, in the last third of the run.
fn state_built_late(run: &Run) -> Result<()> {
    let mut net = run.net()?;
    let mut teacher = None;
    for batch in run.batches() {
        net.train(batch?)?;
        checkpoint!("train");
        if teacher.is_none() && run.iteration() >= 330 {
            teacher = Some(run.zeros((1024, 1024))?.affine(1.0, 1.0)?);
        }
        checkpoint!("distil");
    }
    Ok(())
}

fn cache_over_fixed_shapes(run: &Run) -> Result<()> {
    let mut net = run.net()?;
    let mut masks = HashMap::new();
    for batch in run.batches() {
        let (x, y) = batch?;
        let shape = (x.dim(0)?, 16 * (1 + run.iteration() % 3));
        masks.entry(shape).or_insert(run.zeros(shape)?);
        checkpoint!("mask");
        net.train((x, y))?;
        checkpoint!("train");
    }
    Ok(())
}

/// Scratch space is regrown for each longest sequence so far.
fn ever_rarer_highs(run: &Run) -> Result<()> {
    let mut net = run.net()?;
    const RECORDS: [usize; 10] = [1, 2, 4, 9, 17, 38, 71, 150, 290, 370];
    let mut scratch = run.zeros((1, 1024))?;
    for batch in run.batches() {
        let longest = 16 * RECORDS.partition_point(|&at| at <= run.iteration());
        if longest > scratch.dim(0)? {
            scratch = run.zeros((longest, 1024))?;
        }
        checkpoint!("reserve");
        net.train(batch?)?;
        checkpoint!("train");
    }
    Ok(())
}

fn best_weights_replaced(run: &Run) -> Result<()> {
    let mut net = run.net()?;
    let mut best = Vec::new();
    for batch in run.batches() {
        net.train(batch?)?;
        checkpoint!("train");
        if run.every(45) {
            best.clear();
            for var in net.weights.vars() {
                best.push(var.as_detached_tensor().copy()?);
            }
            checkpoint!("snapshot");
        }
    }
    Ok(())
}

fn reserved_buffer_becomes_resident(run: &Run) -> Result<()> {
    let mut net = run.net()?;
    let mut outputs: Vec<f32> = Vec::with_capacity(400 * 8 * run.size.rows * run.size.width);
    for batch in run.batches() {
        let pass = net.train(batch?)?;
        checkpoint!("train");
        outputs.extend(pass.values()?.repeat(8));
        black_box(&outputs);
        checkpoint!("collect");
    }
    Ok(())
}

fn losses_as_floats(run: &Run) -> Result<()> {
    let mut net = run.net()?;
    let mut history = Vec::new();
    for batch in run.batches() {
        let pass = net.train(batch?)?;
        checkpoint!("train");
        history.push(pass.loss.to_scalar::<f32>()?);
        checkpoint!("log");
    }
    Ok(())
}
