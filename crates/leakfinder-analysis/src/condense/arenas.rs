//! Blames the growth of a library's [arena](Graph::is_arena) on the holder of the items that lie in it.

use rustc_hash::FxHashSet;

use super::gains::Pile;
use super::graph::Graph;

/// Makes the arena's blocks that items point into its only witnesses, since a scan may have read no
/// item of the newest ones.
///
/// They also stand for the arena's bookkeeping, such as a table for each block. That is known by
/// coming from the same line in the same iterations.
pub(super) fn choose_witnesses(graph: &Graph<'_>, piles: &mut [Pile]) {
    let origin =
        |block: usize| (graph.place(block), graph.blocks[block].memory, graph.blocks[block].birth);
    for index in 0..piles.len() {
        let mut in_use = piles[index].blocks.clone();
        in_use.retain(|&block| graph.is_arena(block));
        // An arena has more items than blocks. A few stray pointers into one block of many make none.
        let items: usize = in_use.iter().map(|&block| graph.to(block).len()).sum();
        if items <= piles[index].blocks.len() {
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
