//! Leaks in only some iterations, or outside them.

use candle_core::{Result, bail};
use leakfinder::Kind::{GraphChain, GrowingCollection, RetainedGraph};
use leakfinder::checkpoint;

use crate::answer::next_line_keeps;
use crate::case::{Case, case};
use crate::run::Run;

pub(super) const CASES: &[Case] = &[
    case!(TensorLeak, skipped_batches).iterations(1000),
    case!(TensorLeak, only_in_validation).quick(),
    case!(TensorLeak, only_long_batches),
    // A search begins by measuring the uncut loop, which has not begun to leak by then.
    case!(TensorLeak, chain_after_warm_up).without_cuts(),
    case!(TensorLeak, collection_after_warm_up).without_cuts(),
    // No cut inside the loop can skip the code between epochs.
    case!(TensorLeak, between_epochs).without_cuts(),
];

fn check_budget(rows: usize) -> Result<()> {
    if rows > 128 {
        bail!("out of memory: {rows} rows are over the budget");
    }
    Ok(())
}

fn skipped_batches(run: &Run) -> Result<()> {
    let mut net = run.net()?;
    let mut outliers = run.loader();
    let mut to_retry = Vec::new();
    for batch in run.batches() {
        let batch = if run.every(37) { outliers.batch(256) } else { batch };
        let pass = net.forward(batch?)?;
        checkpoint!("forward", cut: continue);
        if check_budget(pass.features.dim(0)?).is_err() {
            next_line_keeps("recover", RetainedGraph);
            to_retry.push(run.detach_if_fixed(&pass.loss));
            checkpoint!("recover", cut: continue);
            continue;
        }
        net.learn(&pass.loss)?;
        checkpoint!("backward", cut: continue);
    }
    Ok(())
}

fn only_in_validation(run: &Run) -> Result<()> {
    let mut net = run.net()?;
    let held_out = run.loader().batch(128)?;
    let mut scores = Vec::new();
    for batch in run.batches() {
        let pass = net.forward(batch?)?;
        checkpoint!("forward", cut: continue);
        net.learn(&pass.loss)?;
        checkpoint!("backward", cut: continue);
        if run.every(10) {
            let validation = net.forward(held_out.clone())?;
            checkpoint!("validate", cut: continue);
            next_line_keeps("score", RetainedGraph);
            scores.push(run.detach_if_fixed(&validation.loss));
            checkpoint!("score", cut: continue);
        }
    }
    Ok(())
}

fn only_long_batches(run: &Run) -> Result<()> {
    let mut net = run.net()?;
    let mut data = run.loader();
    let mut hard_examples = Vec::new();
    for rows in run.watch((0..).map(|index| 8 + index * 29 % 53)) {
        let pass = net.forward(data.batch(rows)?)?;
        checkpoint!("forward", rows = rows, cut: continue);
        if rows > 48 {
            next_line_keeps("mine", RetainedGraph);
            hard_examples.push(run.detach_if_fixed(&pass.loss));
        }
        checkpoint!("mine", cut: continue);
        net.learn(&pass.loss)?;
        checkpoint!("backward", cut: continue);
    }
    Ok(())
}

fn chain_after_warm_up(run: &Run) -> Result<()> {
    let mut net = run.net()?;
    let mut total = run.zeros(())?;
    for batch in run.batches() {
        let pass = net.train(batch?)?;
        checkpoint!("train");
        if run.iteration() > 260 {
            next_line_keeps("average", GraphChain);
            total = (total + run.detach_if_fixed(&pass.loss))?;
        }
        checkpoint!("average");
    }
    Ok(())
}

fn collection_after_warm_up(run: &Run) -> Result<()> {
    let mut net = run.net()?;
    let mut negatives = Vec::new();
    for batch in run.batches() {
        let pass = net.forward(batch?)?;
        checkpoint!("forward");
        if run.fixed && negatives.len() > 4 {
            negatives.remove(0);
        }
        if run.iteration() > 180 {
            next_line_keeps("mine", GrowingCollection);
            negatives.push(pass.features.detach());
        }
        checkpoint!("mine");
        net.learn(&pass.loss)?;
        checkpoint!("backward");
    }
    Ok(())
}

fn between_epochs(run: &Run) -> Result<()> {
    let mut net = run.net()?;
    let held_out = run.loader().batch(256)?;
    let mut scores = Vec::new();
    while run.has_more() {
        for batch in run.epoch(20) {
            net.train(batch?)?;
            checkpoint!("train");
        }
        let validation = net.forward(held_out.clone())?;
        next_line_keeps("end", RetainedGraph);
        scores.push(run.detach_if_fixed(&validation.loss));
    }
    Ok(())
}
