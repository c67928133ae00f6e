//! What is live, by line and by step.

use std::cmp::Reverse;

use leakfinder_recording::{Arrange, Census, Memory, Step, StepBytes, StepId, in_key_order};
use rustc_hash::FxHashMap;

use crate::engine::meter::Meter;
use crate::engine::search::Counted;

const MAX_LINES: usize = 1000;
const MAX_ROWS: usize = 100;

/// The tensors that were `counted`, and the rest of what the ledger has.
pub(super) fn of(meter: &mut Meter, Counted { mut lines, by_step, .. }: Counted) -> Census {
    let mut rest = meter.live();
    rest.extend(by_step.into_iter().map(|(step, memory, bytes)| (step, memory, -bytes)));
    lines.truncate(MAX_LINES);
    Census { iteration: meter.iterations, lines, other: rows(meter.steps.table(), rest) }
}

/// Adds up the bytes of each step and memory, largest first.
pub(super) fn rows(steps: &[Step], parts: Vec<(StepId, Memory, i64)>) -> Vec<StepBytes> {
    let mut sums = FxHashMap::<_, i64>::default();
    parts
        .into_iter()
        .for_each(|(step, memory, bytes)| *sums.entry((step, memory)).or_default() += bytes);
    let row = |((step, memory), bytes): ((StepId, Memory), i64)| {
        (bytes > 0).then(|| StepBytes {
            step: steps[step].name.clone(),
            memory,
            bytes: bytes as u64,
        })
    };
    let mut rows: Vec<_> = in_key_order(sums).into_iter().filter_map(row).collect();
    rows.arrange_by_key(|row| Reverse(row.bytes));
    rows.truncate(MAX_ROWS);
    rows
}
