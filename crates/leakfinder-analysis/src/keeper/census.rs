//! Live tensors by the line and the op that made them.

use leakfinder_recording::CensusLine;
use leakfinder_recording::heap::Snapshot;
use rustc_hash::FxHashMap;

use super::graph::{Graph, Role};

/// Each tensor storage in a snapshot: the block that candle made for it, and the block of its data.
pub fn tensor_storages(snapshot: &Snapshot) -> Vec<(usize, usize)> {
    let graph = Graph::new(snapshot, 0);
    let storages = (0..snapshot.blocks.len()).filter(|&block| graph.roles[block] == Role::Storage);
    storages.filter_map(|storage| Some((storage, graph.data_of(storage)?))).collect()
}

/// Adds up pairs of a block whose stack names the line and a block of data, largest line first.
pub fn census_lines(snapshot: &Snapshot, storages: &[(usize, usize)]) -> Vec<CensusLine> {
    let mut lines: Vec<CensusLine> = Vec::new();
    let mut known = FxHashMap::default();
    for &(made, data) in storages {
        let (stack, data) = (&snapshot.stacks[snapshot.blocks[made].stack], &snapshot.blocks[data]);
        let frame = stack.path.first();
        let line = frame.map(|f| f.at.as_ref().map(|at| (&at.file, at.line)).ok_or(&f.function));
        let index = *known.entry((line, &stack.op, data.memory)).or_insert(lines.len());
        if index == lines.len() {
            let (frame, op) = (frame.cloned(), stack.op.clone());
            lines.push(CensusLine { frame, op, memory: data.memory, count: 0, bytes: 0 });
        }
        lines[index].count += 1;
        lines[index].bytes += data.size;
    }
    lines.sort_by_key(|line| std::cmp::Reverse(line.bytes));
    lines
}
