//! Live memory by the line and the op that made it.

use leakfinder_recording::scan::Scan;
use leakfinder_recording::{Arrange, CensusLine, Frame};
use rustc_hash::FxHashMap;

use super::graph::{Graph, Role};

/// A failure's report has no use for more lines than this.
const MAX_LINES: usize = 100;

/// The live tensors by line, largest first, and the blocks that hold their data.
pub fn tensor_lines(scan: &Scan) -> (Vec<CensusLine>, Vec<usize>) {
    let graph = Graph::new(scan);
    let storages = (0..scan.blocks.len()).filter(|&block| graph.roles[block] == Role::Storage);
    let storages: Vec<_> = storages.filter_map(|made| Some((made, graph.data_of(made)?))).collect();
    (lines(scan, storages.iter().copied()), storages.into_iter().map(|(_, data)| data).collect())
}

/// The call whose failure a scan followed, and the listed blocks of that memory by line.
pub fn failed_request(scan: &Scan) -> Option<(Option<Frame>, Vec<CensusLine>)> {
    let (memory, stack) = scan.failed?;
    let has_line = |&block: &usize| {
        let block = &scan.blocks[block];
        block.memory == memory && !scan.stacks[block.stack].site.path.is_empty()
    };
    let mut lines = lines(scan, (0..scan.blocks.len()).filter(has_line).map(|b| (b, b)));
    lines.truncate(MAX_LINES);
    Some((scan.stacks[stack].site.path.first().cloned(), lines))
}

/// Adds up pairs of a block whose stack names the line and a block of data, largest line first.
fn lines(scan: &Scan, storages: impl Iterator<Item = (usize, usize)>) -> Vec<CensusLine> {
    let mut lines: Vec<CensusLine> = Vec::new();
    let mut known = FxHashMap::default();
    for (made, data) in storages {
        let (site, data) = (&scan.stacks[scan.blocks[made].stack].site, &scan.blocks[data]);
        let frame = site.path.first();
        let line = frame.map(|f| f.at.as_ref().map(|at| (&at.file, at.line)).ok_or(&f.function));
        let index = *known.entry((line, &site.op, data.memory)).or_insert(lines.len());
        if index == lines.len() {
            let (frame, op) = (frame.cloned(), site.op.clone());
            lines.push(CensusLine { frame, op, memory: data.memory, count: 0, bytes: 0 });
        }
        lines[index].count += 1;
        lines[index].bytes += data.size;
    }
    lines.arrange_by_key(|line| std::cmp::Reverse(line.bytes));
    lines
}
