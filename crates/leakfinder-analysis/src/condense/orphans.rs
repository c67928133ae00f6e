//! The blocks of piles that no holder leads to, grouped by the line that made the block at their top.

use std::cmp::Reverse;

use leakfinder_recording::Arrange;

use super::gains::Pile;
use super::graph::{BlockSet, Graph};
use super::holders::{Group, MAX_GROUPS, Shape};

pub(super) fn add(graph: &Graph<'_>, piles: &[Pile], groups: &mut Vec<Group>) {
    let mut claimed = BlockSet::default();
    for group in groups.iter() {
        claimed.extend(group.held.members.iter().copied());
    }
    let is_loose = |block: usize| graph.is_in_a_pile(block) && !claimed.contains(block);
    let blocks = piles.iter().flat_map(|pile| pile.blocks.iter().copied());
    let settled = blocks.filter(|&block| graph.blocks[block].birth < Some(graph.scan.iteration));
    let mut places = graph.by_place(roots(graph, settled, &is_loose).into_iter());
    places.arrange_by_key(|roots| Reverse(roots.len()));
    places.truncate(MAX_GROUPS);
    for roots in places {
        // What an orphan shares with a bounded collection lives on when that lets it go.
        let held = graph.reach(roots.iter().copied(), |edge| graph.is_in_a_pile(edge.to));
        groups.push(Group { shape: Shape::Orphans, holders: roots, held, has_rival: false });
    }
}

/// The loose blocks at or above `blocks` that no other points at, and one block of each cycle.
fn roots(
    graph: &Graph<'_>,
    blocks: impl Iterator<Item = usize>,
    is_loose: &dyn Fn(usize) -> bool,
) -> Vec<usize> {
    let owners = |block: usize| graph.to(block).iter().map(|e| e.from).filter(|&b| is_loose(b));
    let mut above = BlockSet::default();
    above.extend(blocks.filter(|&block| is_loose(block)));
    let mut visited = 0;
    while let Some(&block) = above.members.get(visited) {
        visited += 1;
        above.extend(owners(block));
    }

    let mut roots = above.members.clone();
    roots.retain(|&block| owners(block).next().is_none());
    let mut reached = graph.reach(roots.iter().copied(), |edge| is_loose(edge.to));
    for &start in &above.members {
        if reached.contains(start) {
            continue;
        }
        // Every block that is left has an owner, so walking up from any ends in a cycle.
        let (mut way, mut block) = (BlockSet::default(), start);
        while way.insert(block) {
            block = owners(block).next().unwrap_or(start);
        }
        let cycle = way.members.iter().copied().skip_while(|&passed| passed != block);
        // A cycle is made of `Rc`s or `Arc`s, and of what they own.
        let rank = |block: usize| (graph.blocks[block].strong.is_none(), graph.place(block));
        let root = cycle.min_by_key(|&block| rank(block)).unwrap_or(start);
        roots.push(root);
        let mut pending = vec![root];
        while let Some(block) = pending.pop() {
            if is_loose(block) && reached.insert(block) {
                pending.extend(graph.from(block).iter().map(|edge| edge.to));
            }
        }
    }
    roots
}

/// What a sweep has shown of a group of orphans.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Swept {
    /// Something that the scan did not read points at them.
    Held,
    Unreachable,
    /// There was no sweep, or it ran out of time.
    Unknown,
}

pub(super) fn swept(graph: &Graph<'_>, orphans: &Group) -> Swept {
    // A holder points at every one of them, while stale words point at some.
    let unheld = orphans.holders.iter().filter(|&&root| !graph.blocks[root].rooted).count();
    if 4 * unheld < orphans.holders.len() {
        Swept::Held
    } else if graph.scan.swept && graph.scan.complete {
        Swept::Unreachable
    } else {
        Swept::Unknown
    }
}
