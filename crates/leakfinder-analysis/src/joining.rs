//! Which blocks of the running iteration have become joined to what earlier ones left.

use leakfinder_recording::Arrange;
use leakfinder_recording::scan::Edge;

/// What a block is at one checkpoint.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    /// It was born in the running iteration.
    New {
        /// Whether its first two words look like the counts of an `Arc` or an `Rc`.
        is_arc: bool,
    },
    /// It is older.
    Old {
        /// Whether a pointer in it has changed in this iteration. If not, a word in it that
        /// points at a new block is a leftover.
        has_changed: bool,
        /// Whether an earlier iteration left it. Every graph points at the weights, which none did.
        is_survivor: bool,
        /// Its strong count. A block without one has one owner.
        strong: Option<u32>,
    },
}

/// By block: the one through which it is joined, if it is new and joined.
///
/// That is an old block that has taken it in, or a new one that leads back to a survivor.
pub fn joined(blocks: &[Standing], edges: &[Edge]) -> Vec<Option<usize>> {
    let (mut pending, mut links) = (Vec::new(), Vec::new());
    let [mut onward, mut back] = [(); 2].map(|()| vec![Vec::new(); blocks.len()]);
    let mut old_owners = vec![0; blocks.len()];
    let is_old = |block: usize| matches!(blocks[block], Standing::Old { .. });
    let from_old = edges.iter().filter(|edge| is_old(edge.from) && !edge.interior);
    from_old.for_each(|edge| old_owners[edge.to] += 1);
    for edge in edges {
        match (blocks[edge.from], blocks[edge.to]) {
            (Standing::New { .. }, Standing::New { .. }) => {
                onward[edge.from].push(edge.to);
                back[edge.to].extend((!edge.interior).then_some(edge.from));
            }
            (Standing::Old { has_changed: true, .. }, Standing::New { .. }) => {
                pending.push((edge.to, edge.from))
            }
            // In a chain of `Arc`s, such as tensors, the older node is an `Arc` too. Any other target
            // is a stale address in padding, or a buffer that was moved in, and neither is a link.
            // The count of owners below would miss that if the real owner is on the stack.
            (Standing::New { is_arc: true }, Standing::Old { strong: None, .. }) => {}
            // If older blocks account for all of the target's owners, the address is stale.
            (Standing::New { .. }, Standing::Old { is_survivor: true, strong, .. })
                if !edge.interior && old_owners[edge.to] < strong.unwrap_or(1) =>
            {
                links.push(edge.from);
            }
            _ => {}
        }
    }
    // In `old * 0.99 + new`, the product is the link, and the sum joins `new` to it.
    while let Some(link) = links.pop() {
        pending.push((link, link));
        links.append(&mut back[link]);
    }
    let mut through = vec![None; blocks.len()];
    while let Some((block, joint)) = pending.pop() {
        if through[block].is_none() {
            through[block] = Some(joint);
            pending.extend(onward[block].iter().map(|&next| (next, joint)));
        }
    }
    through
}

/// By block: the newest that leads to it, which may be itself. `births` orders the new blocks,
/// which come first.
///
/// What is joined to nothing older, as a cycle is not, has been kept since that one was made.
pub fn newest_owners(births: &[u64], edges: &[Edge]) -> Vec<usize> {
    let mut onward = vec![Vec::new(); births.len()];
    let among_new = edges.iter().filter(|edge| edge.from.max(edge.to) < births.len());
    among_new.for_each(|edge| onward[edge.from].push(edge.to));
    let mut pending: Vec<_> = (0..births.len()).map(|block| (block, block)).collect();
    pending.arrange_by_key(|&(block, _)| births[block]);
    let mut owners = vec![None; births.len()];
    while let Some((block, owner)) = pending.pop() {
        if owners[block].is_none() {
            owners[block] = Some(owner);
            pending.extend(onward[block].iter().map(|&next| (next, owner)));
        }
    }
    owners.into_iter().flatten().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const NEW: Standing = Standing::New { is_arc: false };

    #[test]
    fn a_cycle_owns_what_was_made_before_it() {
        let edge = |(from, to)| Edge { from, to, offset: 0, interior: false };
        let edges = [(1, 1), (1, 2), (2, 0), (4, 3)].map(edge);
        assert_eq!(newest_owners(&[10, 30, 20, 5], &edges), [1, 1, 1, 3]);
    }

    #[test]
    fn a_link_needs_an_owner_to_spare() {
        let edges =
            [(0, 1), (2, 1)].map(|(from, to)| Edge { from, to, offset: 0, interior: false });
        let links = |owners| {
            let old = Standing::Old { has_changed: false, is_survivor: true, strong: Some(owners) };
            joined(&[old, old, NEW], &edges)[2].is_some()
        };
        assert_eq!([1, 2].map(links), [false, true]);
    }

    #[test]
    fn a_tensor_links_to_an_older_tensor_and_not_to_the_buffer_of_a_collection() {
        let links = |strong| {
            let old = Standing::Old { has_changed: false, is_survivor: true, strong };
            let edge = Edge { from: 1, to: 0, offset: 96, interior: false };
            joined(&[old, Standing::New { is_arc: true }], &[edge])[1].is_some()
        };
        assert_eq!([Some(1), None].map(links), [true, false]);
    }

    #[test]
    fn a_push_and_a_link_join_and_weights_and_leftovers_do_not() {
        let old =
            |has_changed, is_survivor| Standing::Old { has_changed, is_survivor, strong: None };
        let through = |other: Standing, from: usize, to: usize| {
            let edge = |(from, to)| Edge { from, to, offset: 0, interior: false };
            joined(&[other, NEW, NEW], &[(1, 2), (from, to)].map(edge))[2]
        };
        assert_eq!(
            [through(old(true, false), 0, 1), through(old(false, true), 1, 0)],
            [Some(0), Some(1)]
        );
        assert_eq!(
            [through(old(false, true), 0, 1), through(old(true, false), 1, 0)],
            [None, None]
        );
        let edges = [(1, 0), (2, 1), (2, 3)].map(|(from, to)| Edge {
            from,
            to,
            offset: 0,
            interior: false,
        });
        let sum = joined(&[old(false, true), NEW, NEW, NEW], &edges);
        assert!(sum[3].is_some());
    }
}
