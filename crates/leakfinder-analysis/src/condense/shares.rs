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
        let mut witnesses = pile.witnesses.clone();
        let mut claims = rank_claims(graph, pile, &witnesses, groups, &has_grown);
        if let Some(lost) = lost_blocks(graph, pile, groups, &fates, claims.first()) {
            // After a short time the stale slots of a queue may point at all of the new blocks.
            witnesses = lost;
            claims = rank_claims(graph, pile, &witnesses, groups, &has_grown);
        }
        drop_unread_orphans(graph, &fates, &mut claims);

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

/// The groups that hold any of the `witnesses`, as indices, with the best claim first.
fn rank_claims(
    graph: &Graph<'_>,
    pile: &Pile,
    witnesses: &[usize],
    groups: &[Group],
    has_grown: &[bool],
) -> Vec<(usize, Claim)> {
    let mut older = pile.blocks.clone();
    older.retain(|&block| graph.blocks[block].birth < Some(graph.scan.since));
    let mut claims = Vec::new();
    for (index, group) in groups.iter().enumerate() {
        let held = group.held.count_of(witnesses);
        if held > 0 {
            let older_blocks = group.held.count_of(&older);
            claims.push((
                index,
                Claim { witnesses: held, older_blocks, has_grown: has_grown[index] },
            ));
        }
    }
    // Of equal claims the innermost wins: a sum over a chain's outputs reaches that chain too.
    claims.arrange_by_key(|&(index, claim)| (Reverse(claim), groups[index].held.members.len()));
    claims
}

/// A pile's blocks that have no owner, if most of it has none. The words that point at its other
/// blocks are then stale.
///
/// `fates` is by group, and has what the sweep has shown of the orphans.
fn lost_blocks(
    graph: &Graph<'_>,
    pile: &Pile,
    groups: &[Group],
    fates: &[Option<Swept>],
    best_claim: Option<&(usize, Claim)>,
) -> Option<Vec<usize>> {
    let has_most = |index: usize| 2 * groups[index].held.count_of(&pile.blocks) > pile.blocks.len();
    let is_lost = |&index: &usize| match fates[index] {
        Some(Swept::Unreachable) => {
            has_most(index) || best_claim.is_some_and(|best| best.0 == index)
        }
        // Where every block was read, orphans count until a sweep finds their holder.
        Some(Swept::Unknown) => has_most(index) && !is_partial(graph),
        Some(Swept::Held) | None => false,
    };
    let orphans = &groups[(0..groups.len()).find(is_lost)?].held;
    let is_witness =
        |&block: &usize| orphans.contains(block) && graph.blocks[block].birth.is_some();
    Some(pile.blocks.iter().copied().filter(is_witness).collect())
}

/// In a partial scan, orphans beside a holder hang from a part of that holder which was not read.
fn drop_unread_orphans(
    graph: &Graph<'_>,
    fates: &[Option<Swept>],
    claims: &mut Vec<(usize, Claim)>,
) {
    let Some(&(best, _)) = claims.first() else { return };
    let is_unread = |index: usize| match fates[index] {
        Some(Swept::Held) => true,
        // Where most are orphans, a sweep has yet to tell.
        Some(Swept::Unknown) => fates[best].is_none() || !graph.scan.complete,
        _ => false,
    };
    if is_partial(graph) && claims.iter().any(|claim| fates[claim.0].is_none()) {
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
