//! Lets the users of a library's [arena](Graph::is_arena) answer for all that the arena has gained.

use rustc_hash::FxHashSet;

use super::gains::Pile;
use super::graph::Graph;

/// Makes an arena's blocks that are in use the witnesses of its own site, and of its bookkeeping.
///
/// Its newest blocks would not do, since none of their users may have been read. The bookkeeping,
/// such as a table for each block, is known by coming from the same line in the same iterations.
pub(super) fn choose_witnesses(graph: &Graph<'_>, piles: &mut [Pile]) {
    let origin =
        |block: usize| (graph.place(block), graph.blocks[block].memory, graph.blocks[block].birth);
    for index in 0..piles.len() {
        let mut in_use = piles[index].blocks.clone();
        in_use.retain(|&block| graph.is_arena(block));
        if in_use.is_empty() {
            continue;
        }
        let extensions: FxHashSet<_> =
            piles[index].blocks.iter().map(|&block| origin(block)).collect();
        for pile in piles.iter_mut() {
            if pile.blocks.iter().all(|&block| extensions.contains(&origin(block))) {
                pile.witnesses.clone_from(&in_use);
            }
        }
    }
}
