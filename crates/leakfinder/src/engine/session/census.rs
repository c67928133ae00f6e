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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::fixtures::{BACKWARD, FORWARD, LOAD, recording};

    #[test]
    fn rows_are_summed_and_sorted_and_empty_ones_are_dropped() {
        let parts = [(LOAD, 5), (FORWARD, 4), (BACKWARD, 9), (FORWARD, 4), (BACKWARD, -9)];
        let parts = parts.map(|(step, bytes)| (step, Memory::Heap, bytes));
        let rows = rows(&recording([]).steps, parts.to_vec());
        let rows: Vec<_> = rows.iter().map(|row| (&*row.step, row.bytes)).collect();
        assert_eq!(rows, [("forward", 8), ("load", 5)]);
    }

    #[test]
    fn the_smallest_rows_are_dropped_beyond_the_limit() {
        let parts = (0..=MAX_ROWS as u16).map(|n| (LOAD, Memory::Cuda(n), i64::from(n) + 1));
        let rows = rows(&recording([]).steps, parts.collect());
        assert_eq!((rows.len(), rows[MAX_ROWS - 1].bytes), (MAX_ROWS, 2));
    }
}
