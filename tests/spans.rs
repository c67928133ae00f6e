//! A candle loop with spans and no checkpoints. It is alone here, to have a process to itself.

use std::sync::Arc;

use candle_core::{Device, Module, Result};
use candle_nn::{Optimizer, loss::cross_entropy};
use leakfinder::{Kind, LeakFinder, SpanLayer};
use tracing::info_span;
use tracing_subscriber::prelude::*;
use trainer::{Batching, Clusters, Mlp, Weights};

#[global_allocator]
static ALLOC: leakfinder::Allocator = leakfinder::Allocator::system();

#[test]
fn spans_are_the_iterations_and_steps() -> Result<()> {
    let finder = Arc::new(LeakFinder::new());
    let layer = SpanLayer::new(Arc::clone(&finder), "batch");
    let _subscriber = tracing::subscriber::set_default(tracing_subscriber::registry().with(layer));

    let weights = Weights::new(0, &Device::Cpu);
    let model = Mlp::new(16, weights.builder())?;
    let mut optimizer = weights.adamw(1e-2)?;
    let (mut history, mut keeper_line) = (Vec::new(), 0);
    for batch in Clusters::new(0, Batching::Fixed(8), &Device::Cpu).take(100) {
        let _batch = info_span!("batch").entered();
        let (x, y) = batch?;
        let loss = info_span!("forward").in_scope(|| {
            let logits = info_span!("inner").in_scope(|| model.forward(&x))?;
            cross_entropy(&logits, &y)
        })?;
        info_span!("backward").in_scope(|| optimizer.backward_step(&loss))?;
        let _log = info_span!("log").entered();
        keeper_line = line!() + 1;
        history.push(loss);
    }

    let report = finder.report();
    assert_eq!(report.findings().iterations, 100);
    let [leak] = report.leaks() else { panic!("{report}") };
    assert_eq!((leak.step.as_deref(), leak.kind), (Some("log"), Kind::RetainedGraph));
    assert_eq!(leak.kept_at.as_ref().map(|at| at.line), Some(keeper_line));
    assert_eq!(leak.allocated_in[0], "forward");
    assert!(report.findings().steps.iter().all(|row| row.step != "inner"));
    Ok(())
}
