//! Lasting blocks that no collection or chain leads to.

use leakfinder_recording::scan::Edge;
use rustc_hash::FxHashSet;

use super::graph::Graph;
use super::meetings::{Group, MAX_GROUPS, Shape, by_place};

pub(super) fn add(graph: &Graph<'_>, groups: &mut Vec<Group>) {
    let claimed: FxHashSet<_> = groups.iter().flat_map(|group| &group.held).copied().collect();
    let is_loose = |block: usize| graph.kept_since(block).is_some() && !claimed.contains(&block);
    for roots in by_place(graph, roots(graph, &is_loose).into_iter()).into_iter().take(MAX_GROUPS) {
        // What an orphan shares with a collection lives on when that lets it go.
        let is_shared = |edge: &Edge| {
            claimed.contains(&edge.from) || graph.blocks[edge.to].strong.is_some_and(|n| n > 1)
        };
        let held = graph.reach(roots.iter().copied(), |edge| is_loose(edge.to) || is_shared(edge));
        // A queue's older segment predates the scan, but holds items like those of the newer.
        let stack = graph.blocks[roots[0]].stack;
        let oldest_like = |group: &Group| {
            let like = group.roots.iter().copied().find(|&r| graph.blocks[r].stack == stack);
            like.filter(|_| group.shape == Shape::Collection)
        };
        let takers = groups.iter_mut().filter_map(|group| Some((oldest_like(group)?, group)));
        if let Some((_, group)) = takers.min_by_key(|taker| taker.0) {
            group.roots.extend(roots);
            group.roots.sort_unstable();
            group.held.extend(held);
        } else if graph.iterations_among(roots.iter().copied()) >= 2 {
            groups.push(Group { shape: Shape::Orphans, holders: Vec::new(), roots, held });
        }
    }
}

/// The loose blocks that no other points to, and the oldest block of each cycle, oldest first.
fn roots(graph: &Graph<'_>, is_loose: &impl Fn(usize) -> bool) -> Vec<usize> {
    let loose = || (0..graph.blocks.len()).filter(|&block| is_loose(block));
    let holder = |block: usize| graph.to(block).iter().map(|edge| edge.from).find(|&b| is_loose(b));
    let mut roots: Vec<_> = loose().filter(|&block| holder(block).is_none()).collect();
    let mut reached = graph.reach(roots.iter().copied(), |edge| is_loose(edge.to));
    for start in loose() {
        if reached.contains(&start) {
            continue;
        }
        // Every block left has a holder, so walking up from any ends in a cycle.
        let mut seen = FxHashSet::default();
        let upwards = |from: usize| std::iter::successors(Some(from), |&block| holder(block));
        let entry = upwards(start).find(|&block| !seen.insert(block)).unwrap_or(start);
        let cycle = upwards(entry).skip(1).take_while(|&block| block != entry).chain([entry]);
        let root = cycle
            .min_by_key(|&block| (graph.blocks[block].strong.is_none(), block))
            .unwrap_or(entry);
        roots.push(root);
        let more = graph.reach([root], |edge| is_loose(edge.to) && !reached.contains(&edge.to));
        reached.extend(more);
    }
    roots.sort_unstable();
    roots
}
