//! What a collection's items show of how it is used. The advice depends on that.

use leakfinder_recording::{Arrange, Container, Slots};

use super::graph::Graph;
use super::roles::commonest;
use super::shares::Witness;
use crate::trend::CLEARLY_FEWER;

/// A buffer is oversized if less than one part in this many is in use. Doubling leaves half.
const OVERSIZED: u64 = 4;

/// The size of a usual item's buffer and the bytes in use there, if most of the gain is in oversized ones.
pub(super) fn oversized(graph: &Graph<'_>, witnesses: &[Witness]) -> Option<(u64, u64)> {
    let (mut buffers, mut bytes) = (Vec::new(), 0.0);
    for witness in witnesses {
        let block = &graph.blocks[witness.block];
        // A `VecDeque` has its head where a `Vec` has its length.
        let is_a_queue = graph.site(witness.block).container == Some(Container::Queue);
        if !is_a_queue
            && let Some(filled) =
                block.filled.filter(|filled| filled.saturating_mul(OVERSIZED) < block.size)
        {
            buffers.push((block.size, filled));
            bytes += witness.bytes;
        }
    }
    buffers.arrange_by(Ord::cmp);
    let is_most = 2.0 * bytes > witnesses.iter().map(|witness| witness.bytes).sum();
    buffers.get(buffers.len() / 2).copied().filter(|_| is_most)
}

/// True if the site with most of the gain had blocks at the baseline, and still has them all.
pub(super) fn is_never_drained(graph: &Graph<'_>, witnesses: &[Witness]) -> bool {
    let largest = witnesses.iter().max_by(|a, b| a.bytes.total_cmp(&b.bytes));
    largest.is_some_and(|witness| {
        let history = &graph.histories[graph.blocks[witness.block].stack];
        history.then.blocks > 0
            && history.now.blocks.saturating_sub(history.new.blocks) >= history.then.blocks
    })
}

/// True if the site with most of the gain has gained blocks clearly more slowly since the baseline
/// than up to it.
pub(super) fn has_slowed(graph: &Graph<'_>, witnesses: &[Witness]) -> bool {
    let largest = witnesses.iter().max_by(|a, b| a.bytes.total_cmp(&b.bytes));
    largest.is_some_and(|witness| {
        let history = &graph.histories[graph.blocks[witness.block].stack];
        let (since, now) = (graph.scan.since, graph.scan.iteration);
        let before = history.then.blocks as f64 / since.max(1) as f64;
        let after = history.now.blocks.saturating_sub(history.then.blocks) as f64
            / now.saturating_sub(since).max(1) as f64;
        after < CLEARLY_FEWER * before
    })
}

/// How many items the array in `block` has room for, by the distance between its pointers.
pub(super) fn slots(graph: &Graph<'_>, block: usize) -> Option<Slots> {
    let mut edges: Vec<_> =
        graph.from(block).iter().filter(|edge| graph.is_in_a_pile(edge.to)).collect();
    let stack = commonest(edges.iter().map(|edge| graph.blocks[edge.to].stack))?;
    edges.retain(|edge| graph.blocks[edge.to].stack == stack);
    edges.arrange_by_key(|edge| edge.offset);
    let stride = commonest(edges.windows(2).map(|pair| pair[1].offset - pair[0].offset))?;
    let (capacity, history) =
        (graph.blocks[block].size.checked_div(stride as u64)?, &graph.histories[stack]);
    let gained = history.now.blocks.saturating_sub(history.then.blocks);
    (gained > 0 && history.now.blocks < capacity).then_some(Slots {
        capacity,
        filled: history.now.blocks,
        gained,
    })
}
