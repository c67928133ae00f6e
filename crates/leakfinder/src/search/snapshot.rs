//! Joins the probe's blocks, pointers and stacks into the plain data that the analysis takes.

use leakfinder_probe::scan::Links;
use leakfinder_probe::{LiveBlock, StackId};
use leakfinder_recording::heap::{Block, Snapshot};
use leakfinder_recording::{Recording, StepId};
use rustc_hash::FxHashMap;

use super::symbols::Symbols;
use crate::session::{Builtin, Meter};

/// The snapshot, and the id of each of its stacks.
pub(super) fn build(
    recording: &mut Recording,
    meter: &mut Meter,
    symbols: &mut Symbols,
    (blocks, links): (&[LiveBlock], Links),
    iteration_of: impl Fn(&LiveBlock) -> Option<u32>,
) -> (Snapshot, Vec<Option<StackId>>) {
    let mut ids = Vec::new();
    let mut known = FxHashMap::default();
    let mut heads = links.heads.into_iter();
    let mut block = |live: &LiveBlock| {
        let head = heads.next().unwrap_or_default();
        let stack = *known.entry(live.stack).or_insert_with(|| {
            ids.push(live.stack);
            ids.len() - 1
        });
        Block {
            memory: live.memory,
            size: live.size as u64,
            step: birth_step(recording, meter, live),
            iteration: iteration_of(live),
            stack,
            strong: head.strong,
            product: head.product,
        }
    };
    let blocks = blocks.iter().map(&mut block).collect();
    (Snapshot { blocks, edges: links.edges, stacks: symbols.describe(&ids) }, ids)
}

fn birth_step(recording: &mut Recording, meter: &mut Meter, block: &LiveBlock) -> StepId {
    let origin = meter.ledger.origin(block);
    meter.steps.of(recording, origin).unwrap_or_else(|| running_step(recording, meter))
}

/// The likely name of the step that has not ended yet.
pub(super) fn running_step(recording: &mut Recording, meter: &mut Meter) -> StepId {
    let usual = meter.steps.forecast().map(|forecast| forecast.step);
    usual.unwrap_or_else(|| meter.steps.builtin(recording, Builtin::End))
}
