//! For how long bounded holders keep their blocks. Bisection has to wait that long after a cut.

use leakfinder_recording::{Memory, StepId, in_key_order};
use rustc_hash::FxHashMap;

use super::gains::Pile;
use super::graph::Graph;
use super::holders::{Group, Shape};
use super::shares::Share;

/// The age of the oldest block that a bounded holder has of each account.
pub(super) fn of_accounts(
    graph: &Graph<'_>,
    piles: &[Pile],
    groups: &[Group],
    shares: &[Share],
) -> Vec<(Memory, StepId, u64)> {
    let scan = graph.scan;
    let mut ages = FxHashMap::<(Memory, StepId), u64>::default();
    let mut note = |block: usize| {
        let block = &graph.blocks[block];
        let age = scan.iteration.saturating_sub(block.birth.unwrap_or(scan.iteration));
        let oldest = ages.entry((block.memory, block.step)).or_default();
        *oldest = age.max(*oldest);
    };

    // A window over the very items that leak is blamed for none of them.
    let is_recent =
        |&block: &usize| graph.blocks[block].birth >= Some(scan.iteration - scan.iteration / 8);
    for (group, share) in groups.iter().zip(shares) {
        let items =
            || group.held.members.iter().copied().filter(|&block| graph.is_in_a_pile(block));
        let is_window = group.shape == Shape::Collection
            && share.blocks.is_empty()
            && graph.iterations_among(items()) > 2
            && items().any(|block| is_recent(&block));
        if is_window {
            items().for_each(&mut note);
        }
    }
    // A buffer with items of its own has replaced all that it had at the earlier moment.
    for (index, block) in graph.blocks.iter().enumerate() {
        let history = &scan.stacks[block.stack].history;
        let is_pile = piles.binary_search_by_key(&block.stack, |pile| pile.stack).is_ok();
        if !is_pile && history.has_several_births && history.new == history.now {
            note(index);
        }
    }
    in_key_order(ages).into_iter().map(|((memory, step), age)| (memory, step, age)).collect()
}
