//! Live memory by the line and the op that made it.

use std::cmp::Reverse;

use leakfinder_recording::scan::{Block, Scan, Site, Tally};
use leakfinder_recording::{Arrange, CensusLine, DependencyCall, Frame, Memory};
use rustc_hash::FxHashMap;

use super::graph::Graph;
use super::roles::Role;
use super::tensors::ScannedTensors;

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
        let Block { memory, size, .. } = scan.blocks[data];
        Part {
            site: graph.site(made),
            memory,
            tally: Tally { blocks: 1, bytes: size },
            data: vec![data],
        }
    });
    (lines(&graph.tensors, parts), storages.iter().map(|&(_, data)| data).collect())
}

/// The request whose failure a scan followed, if it followed one.
pub fn failed_request(scan: &Scan) -> Option<FailedRequest> {
    let (memory, failed) = scan.failed?;
    let tensors = ScannedTensors::new(scan);
    let mut data_by_stack = vec![Vec::new(); scan.stacks.len()];
    for data in tensors.data() {
        data_by_stack[scan.blocks[data].stack].push(data);
    }
    let mut parts = Vec::new();
    for (stack, data) in scan.stacks.iter().zip(data_by_stack) {
        let (site, mut tally) = (&*stack.site, stack.history.live);
        if stack.memory != Some(memory) || tally.blocks == 0 || site.path.is_empty() {
            continue;
        }
        // An op also allocates a tensor's header and its lists, which are no storages.
        if site.op.is_some() && data.is_empty() && memory.is_host() {
            tally.blocks = 0;
        }
        parts.push(Part { site, memory, tally, data });
    }
    let mut lines = lines(&tensors, parts.into_iter());
    lines.truncate(MAX_LINES);
    Some(FailedRequest { lines, ..FailedRequest::at(&scan.stacks[failed].site) })
}

/// Some live memory of one site.
struct Part<'a> {
    site: &'a Site,
    memory: Memory,
    tally: Tally,
    /// The blocks that were read of it and have a tensor's elements.
    data: Vec<usize>,
}

/// Adds up what each line and op has made, largest first.
fn lines<'a>(
    tensors: &ScannedTensors<'_>,
    parts: impl Iterator<Item = Part<'a>>,
) -> Vec<CensusLine> {
    let (mut lines, mut known) = (Vec::<(CensusLine, Vec<usize>)>::new(), FxHashMap::default());
    for Part { site, memory, tally, data } in parts {
        let frame = site.path.first();
        let line = frame.map(|f| f.at.as_ref().map(|at| (&at.file, at.line)).ok_or(&f.function));
        let index = *known.entry((line, &site.inside, &site.op, memory)).or_insert(lines.len());
        if index == lines.len() {
            let (frame, inside, op) = (frame.cloned(), site.inside.clone(), site.op.clone());
            let line =
                CensusLine { frame, inside, op, memory, count: 0, bytes: 0, tensors: Vec::new() };
            lines.push((line, Vec::new()));
        }
        let (line, its_data) = &mut lines[index];
        line.count = line.count.saturating_add(tally.blocks);
        line.bytes = line.bytes.saturating_add(tally.bytes);
        its_data.extend(data);
    }
    lines.arrange_by_key(|(line, _)| Reverse(line.bytes));
    let with_tensors = |(line, data): (CensusLine, Vec<usize>)| {
        let tensors = tensors.among(data.into_iter()).into_iter().map(|(_, tensors)| tensors);
        CensusLine { tensors: tensors.collect(), ..line }
    };
    lines.into_iter().map(with_tensors).collect()
}
