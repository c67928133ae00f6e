//! Divides each pile's gain among the groups that hold its witnesses.

use std::cmp::Reverse;

use leakfinder_recording::{Arrange, Gain};

use super::gains::Pile;
use super::graph::Graph;
use super::holders::{Group, Shape};
use super::orphans::{Swept, swept};

/// What one group is blamed for.
#[derive(Clone, Default)]
pub(super) struct Share {
    pub(super) blocks: Vec<Witness>,
    /// The part of their bytes that another group holds just as well.
    pub(super) contested: f64,
}

#[derive(Clone, Copy)]
pub(super) struct Witness {
    pub(super) block: usize,
    /// The part of its pile's gain that it stands for.
    pub(super) bytes: f64,
    pub(super) gain: Gain,
}

/// How good a group's claim to a pile is. The fields count in this order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Claim {
    witnesses: usize,
    /// A queue that has handed its items on may still have their addresses, but not the oldest.
    older_blocks: usize,
    /// Nor does a queue that is full need more room.
    has_grown: bool,
}

/// By group.
pub(super) fn divide(graph: &Graph<'_>, piles: &[Pile], groups: &[Group]) -> Vec<Share> {
    let has_grown: Vec<_> = groups.iter().map(|group| has_grown(graph, group)).collect();
    let fates: Vec<_> = groups
        .iter()
        .map(|group| (group.shape == Shape::Orphans).then(|| swept(graph, group)))
        .collect();
    let mut shares = vec![Share::default(); groups.len()];
    for pile in piles {
        let mut older = pile.blocks.clone();
        older.retain(|&block| graph.blocks[block].birth < Some(graph.scan.since));
        let lost = mostly_lost(graph, pile, groups, &fates);
        let witnesses = lost.as_ref().unwrap_or(&pile.witnesses);
        let mut claims = Vec::new();
        for (index, group) in groups.iter().enumerate() {
            let witnesses = group.held.count_of(witnesses);
            if witnesses > 0 {
                let older_blocks = group.held.count_of(&older);
                claims
                    .push((index, Claim { witnesses, older_blocks, has_grown: has_grown[index] }));
            }
        }
        // Of equal claims the innermost wins: a sum over a chain's outputs reaches that chain too.
        claims.arrange_by_key(|&(index, claim)| (Reverse(claim), groups[index].held.members.len()));
        drop_false_claims(graph, &fates, &mut claims);

        let holder_of = |block: usize| claims.iter().position(|c| groups[c.0].held.contains(block));
        let held = || witnesses.iter().filter_map(|&block| Some((block, holder_of(block)?)));
        let size = |block: usize| graph.blocks[block].size as f64;
        let scale = pile.gained as f64 / held().map(|(block, _)| size(block)).sum::<f64>().max(1.0);
        for (block, rank) in held() {
            let (index, claim) = claims[rank];
            let is_rival = |&(other, its_claim): &(usize, Claim)| {
                its_claim == claim
                    && groups[other].shape == Shape::Collection
                    && groups[other].held.contains(block)
            };
            let bytes = scale * size(block);
            shares[index].blocks.push(Witness { block, bytes, gain: pile.gain });
            if claims[rank + 1..].iter().any(is_rival) {
                shares[index].contested += bytes;
            }
        }
    }
    shares
}

/// A pile's unreachable blocks, if they are most of it. They are then its witnesses, since after a
/// short time the stale slots of a queue may point at all of its new blocks.
fn mostly_lost(
    graph: &Graph<'_>,
    pile: &Pile,
    groups: &[Group],
    fates: &[Option<Swept>],
) -> Option<Vec<usize>> {
    let is_most = |group: &Group| 2 * group.held.count_of(&pile.blocks) > pile.blocks.len();
    // Where every block was read, orphans count until a sweep finds their holder.
    let may_be_lost = |fate: Option<Swept>| match fate {
        Some(Swept::Unreachable) => true,
        Some(Swept::Unknown) => !is_partial(graph),
        Some(Swept::Held) | None => false,
    };
    let (group, _) =
        groups.iter().zip(fates).find(|(g, fate)| may_be_lost(**fate) && is_most(g))?;
    let is_lost =
        |&block: &usize| group.held.contains(block) && graph.blocks[block].birth.is_some();
    Some(pile.blocks.iter().copied().filter(is_lost).collect())
}

/// Settles a pile of which only some blocks are orphans. The pointers to the others may be stale,
/// or the orphans may hang from blocks that were not read.
///
/// `fates` is by group, and has what the sweep has shown of the orphans.
fn drop_false_claims(graph: &Graph<'_>, fates: &[Option<Swept>], claims: &mut Vec<(usize, Claim)>) {
    let Some(&(best, _)) = claims.first() else { return };
    let is_unread = |index: usize| match fates[index] {
        Some(Swept::Held) => true,
        // Where most are orphans, a sweep has yet to tell.
        Some(Swept::Unknown) => fates[best].is_none() || !graph.scan.complete,
        _ => false,
    };
    if fates[best] == Some(Swept::Unreachable) {
        // Most of them have no owner, so the words that point at the others are stale.
        claims.retain(|claim| fates[claim.0].is_some());
    } else if is_partial(graph) && claims.iter().any(|claim| fates[claim.0].is_none()) {
        // The rest hang from a part of the same holder that was not read.
        claims.retain(|claim| !is_unread(claim.0));
    }
}

fn is_partial(graph: &Graph<'_>) -> bool {
    graph.scan.sample_width.is_some() || !graph.scan.complete
}

fn has_grown(graph: &Graph<'_>, group: &Group) -> bool {
    group.holders.iter().any(|&block| {
        let history = &graph.histories[graph.blocks[block].stack];
        history.now.bytes > history.then.bytes
    })
}
