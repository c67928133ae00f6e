//! Tells candle's tensors and storages among the blocks.
//!
//! They are known by their shape, and not by a layout: an `Arc` that candle made, around another
//! `Arc`. So this holds for any version or fork of candle.

use std::hash::Hash;

use leakfinder_recording::scan::Scan;
use rustc_hash::FxHashMap;

/// What a block is to candle.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    Tensor,
    Storage,
    /// The list of a tensor's operands, as `cat` has one.
    Operands,
    Other,
}

/// An `Arc` of a storage is larger than this.
const SMALLEST_ARC: u64 = 48;

/// The role of each block.
pub(super) fn roles(scan: &Scan) -> Vec<Role> {
    let blocks = &scan.blocks;
    let by_candle = |block: usize| scan.stacks[blocks[block].stack].site.by_candle;
    let is_arc =
        |block: usize| blocks[block].strong.is_some() && blocks[block].size >= SMALLEST_ARC;
    let exact_edges = || scan.edges.iter().filter(|edge| !edge.interior);

    let nested = exact_edges().filter(|e| is_arc(e.from) && is_arc(e.to) && by_candle(e.from));
    let sizes = nested.map(|edge| (blocks[edge.from].size, blocks[edge.to].size));
    let Some((tensor, storage)) = commonest(sizes.filter(|(outer, inner)| outer > inner)) else {
        return vec![Role::Other; blocks.len()];
    };
    let role = |block: usize| match blocks[block].size {
        size if size == tensor && is_arc(block) => Role::Tensor,
        size if size == storage && is_arc(block) && by_candle(block) => Role::Storage,
        _ => Role::Other,
    };
    let mut roles: Vec<_> = (0..blocks.len()).map(role).collect();

    let mut lists_tensors = vec![false; blocks.len()];
    for edge in exact_edges() {
        lists_tensors[edge.from] |= roles[edge.from] == Role::Other
            && roles[edge.to] == Role::Tensor
            && by_candle(edge.from);
    }
    for edge in exact_edges() {
        if roles[edge.from] == Role::Tensor && lists_tensors[edge.to] {
            roles[edge.to] = Role::Operands;
        }
    }
    roles
}

/// Whether a candle function's results have no graph, so that the room for one holds stale words.
pub(super) fn makes_a_leaf(op: &str) -> bool {
    const PREFIXES: [&str; 7] =
        ["from_vec", "from_slice", "from_iter", "rand", "zeros", "ones", "arange"];
    ["detach", "new", "full", "eye"].contains(&op) || PREFIXES.iter().any(|p| op.starts_with(p))
}

/// The most frequent value, and of several the largest.
pub(super) fn commonest<T: Copy + Ord + Hash>(values: impl Iterator<Item = T>) -> Option<T> {
    let mut counts = FxHashMap::<T, usize>::default();
    for value in values {
        *counts.entry(value).or_default() += 1;
    }
    counts.into_iter().max_by_key(|&(value, count)| (count, value)).map(|(value, _)| value)
}
