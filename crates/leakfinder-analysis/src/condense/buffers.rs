//! Holders that are no pile of blocks, but one block that is replaced by ever larger ones.

use std::cmp::Reverse;

use leakfinder_recording::{Arrange, Holder, Holding, Kind, StepId};
use rustc_hash::{FxHashMap, FxHashSet};

use super::graph::{Graph, Role};
use super::holders::{born_with, sites};
use super::meetings::Group;

const MAX_BUFFERS: usize = 24;
/// A line that has live blocks of more iterations than this makes a pile.
const MOST_VERSIONS: usize = 3;

pub(super) fn add(
    graph: &Graph<'_>,
    groups: &[Group],
    before_loop: Option<StepId>,
    holders: &mut Vec<Holder>,
) {
    let mut items: FxHashSet<_> = groups.iter().flat_map(|group| &group.held).collect();
    groups.iter().flat_map(|group| &group.holders).for_each(|holder| _ = items.remove(holder));
    let mut places: FxHashMap<_, Vec<usize>> = FxHashMap::default();
    for (index, block) in graph.blocks.iter().enumerate() {
        if !items.contains(&index) && Some(block.step) != before_loop {
            places.entry((graph.place(index), block.memory, block.step)).or_default().push(index);
        }
    }
    let mut buffers: Vec<_> = places.values().filter_map(|blocks| buffer(graph, blocks)).collect();
    buffers.arrange_by_key(|(largest, holding)| (Reverse(holding.buffer), *largest));

    for (largest, holding) in buffers.into_iter().take(MAX_BUFFERS) {
        let kind =
            if holding.gain.is_some() { Kind::GrowingBuffer } else { Kind::GrowingCollection };
        let made = born_with(graph, largest, kind);
        let is_it = |holder: &&mut Holder| holder.path == made.path && holder.step == made.step;
        let Some(holder) = holders.iter_mut().find(is_it) else {
            let sites = sites(graph, &[(largest, 1.0)]);
            holders.push(Holder { holds: vec![holding], sites, ..made });
            continue;
        };
        let is_same = |old: &&mut Holding| old.memory == holding.memory && old.step == holding.step;
        match holder.holds.iter_mut().find(is_same) {
            Some(old) => (old.buffer, old.gain) = (holding.buffer, holding.gain),
            None => holder.holds.push(holding),
        }
    }
}

/// The largest of one place's blocks, and what they hold, if they may be a growing buffer.
fn buffer(graph: &Graph<'_>, blocks: &[usize]) -> Option<(usize, Holding)> {
    let size = |&block: &usize| graph.blocks[block].size;
    let largest = *blocks.iter().max_by_key(|block| size(block))?;
    let gain = match graph.site(largest).regrown {
        true => None,
        false if is_operand(graph, largest) => return None,
        false => Some(gain(graph, blocks).filter(|&gain| gain > 0)?),
    };
    let (memory, step) = (graph.blocks[largest].memory, graph.blocks[largest].step);
    let buffer = blocks.iter().map(size).sum();
    Some((largest, Holding { memory, step, items: Vec::new(), buffer, gain }))
}

/// Whether a block is the data of a tensor inside a graph, which is replaced along with that.
fn is_operand(graph: &Graph<'_>, data: usize) -> bool {
    let holders = |block: usize, role| {
        graph.to(block).iter().map(|e| e.from).filter(move |&b| graph.roles[b] == role)
    };
    let mut tensors =
        holders(data, Role::Storage).flat_map(|storage| holders(storage, Role::Tensor)).peekable();
    tensors.peek().is_some() && tensors.all(|tensor| holders(tensor, Role::Tensor).next().is_some())
}

/// An optimizer's state is large and replaced in every iteration too, but by its like.
fn gain(graph: &Graph<'_>, blocks: &[usize]) -> Option<u64> {
    let mut by_stack: FxHashMap<usize, u64> = FxHashMap::default();
    for block in blocks.iter().map(|&block| &graph.blocks[block]) {
        *by_stack.entry(block.stack).or_default() += block.size;
    }
    let gain = |(stack, now): (usize, u64)| {
        let (then, before) = graph.scan.stacks[stack].earlier?;
        let iterations = graph.scan.iteration.checked_sub(then).filter(|&n| n > 0)?;
        Some((now as f64 - before as f64) / iterations as f64)
    };
    let is_pile = graph.iterations_among(blocks.iter().copied()) > MOST_VERSIONS;
    (!is_pile).then(|| by_stack.into_iter().filter_map(gain).sum::<f64>().round() as u64)
}
