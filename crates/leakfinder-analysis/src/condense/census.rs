//! Live memory by the line and the op that made it.

use std::cmp::Reverse;

use leakfinder_recording::scan::{Scan, Site, Tally};
use leakfinder_recording::{Arrange, CensusLine, DependencyCall, Frame, Memory};
use rustc_hash::FxHashMap;

use super::graph::Graph;
use super::roles::Role;

/// A failure's report has no use for more lines than this.
const MAX_LINES: usize = 100;

/// What a scan says of the failed allocation that it followed.
#[derive(Clone, Debug, Default)]
pub struct FailedRequest {
    /// The user's call.
    pub frame: Option<Frame>,
    /// The calls that go on from there through dependencies.
    pub inside: Vec<DependencyCall>,
    /// What was live of that memory, by line.
    pub lines: Vec<CensusLine>,
}

impl FailedRequest {
    /// A request of which only the site is known.
    pub fn at(site: &Site) -> Self {
        Self { frame: site.path.first().cloned(), inside: site.inside.clone(), lines: Vec::new() }
    }
}

/// The live tensors by line, largest first, and the blocks that hold their data.
pub fn tensor_lines(scan: &Scan) -> (Vec<CensusLine>, Vec<usize>) {
    let graph = Graph::new(scan);
    let storages = (0..scan.blocks.len()).filter(|&block| graph.roles[block] == Role::Storage);
    let storages: Vec<_> = storages.filter_map(|made| Some((made, graph.data_of(made)?))).collect();
    let parts = storages.iter().map(|&(made, data)| {
        let data = &scan.blocks[data];
        (graph.site(made), data.memory, Tally { blocks: 1, bytes: data.size })
    });
    (lines(parts), storages.iter().map(|&(_, data)| data).collect())
}

/// The request whose failure a scan followed, if it followed one.
pub fn failed_request(scan: &Scan) -> Option<FailedRequest> {
    let (memory, failed) = scan.failed?;
    let stacks = scan.stacks.iter().filter(|s| {
        s.memory == Some(memory) && s.history.live.blocks > 0 && !s.site.path.is_empty()
    });
    let mut lines = lines(stacks.map(|stack| (&*stack.site, memory, stack.history.live)));
    lines.truncate(MAX_LINES);
    Some(FailedRequest { lines, ..FailedRequest::at(&scan.stacks[failed].site) })
}

/// Adds up what each line and op has made, largest first.
fn lines<'a>(parts: impl Iterator<Item = (&'a Site, Memory, Tally)>) -> Vec<CensusLine> {
    let (mut lines, mut known) = (Vec::<CensusLine>::new(), FxHashMap::default());
    for (site, memory, tally) in parts {
        let frame = site.path.first();
        let line = frame.map(|f| f.at.as_ref().map(|at| (&at.file, at.line)).ok_or(&f.function));
        let index = *known.entry((line, &site.op, memory)).or_insert(lines.len());
        if index == lines.len() {
            let (frame, op) = (frame.cloned(), site.op.clone());
            lines.push(CensusLine { frame, op, memory, count: 0, bytes: 0 });
        }
        lines[index].count = lines[index].count.saturating_add(tally.blocks);
        lines[index].bytes = lines[index].bytes.saturating_add(tally.bytes);
    }
    lines.arrange_by_key(|line| Reverse(line.bytes));
    lines
}
