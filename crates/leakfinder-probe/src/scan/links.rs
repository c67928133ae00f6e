//! Finds the pointers among a set of blocks.

use std::io;
use std::time::Instant;

use leakfinder_recording::Arrange;
use leakfinder_recording::scan::Edge;

use super::heads::{Head, Heads};
use super::index::{Index, WORD, looks_like_a_pointer, span};
use super::tensors::SmallBlocks;
use crate::blocks::LiveBlock;
use crate::os::Reader;

/// Blocks this close are copied in one call, with what lies between them.
const MAX_GAP: usize = 1024;
/// Bounds the memory of a scan, and the time of the analysis that follows it.
const MAX_EDGES_PER_BLOCK: usize = 4;
/// Every tensor points at its device's handles, which would use up all the edges.
const MAX_EDGES_INTO_A_BLOCK: u8 = u8::MAX;
/// A block of this size is sampled first, since it may well be the data of a tensor of `f64`.
const SAMPLED_FROM: usize = 256 * 1024;

/// The pointers among a set of blocks.
#[derive(Debug, Default)]
pub struct Links {
    /// By block.
    pub heads: Vec<Head>,
    /// With indices into the blocks.
    pub edges: Vec<Edge>,
    /// Whether every block was read in time.
    pub complete: bool,
}

/// Finds the words in `blocks` that point into `blocks`.
///
/// # Errors
/// If the process may not read its own memory.
pub fn links(blocks: &[LiveBlock], deadline: Instant) -> io::Result<Links> {
    let mut reader = Reader::open()?;
    let index = Index::new(blocks);
    let mut holders = index.order.clone();
    holders
        .retain(|&block| blocks[block].may_hold_pointers && !is_data(&blocks[block], &mut reader));
    let is_near = |&a: &usize, &b: &usize| span(&blocks[b]).start <= span(&blocks[a]).end + MAX_GAP;
    let range_of =
        |run: &[usize]| span(&blocks[run[0]]).start..span(&blocks[run[run.len() - 1]]).end;
    // One huge collection must not use up the time of all the others.
    let mut runs: Vec<_> = holders.chunk_by(is_near).collect();
    runs.arrange_by_key(|run| range_of(run).len());

    let (mut heads, mut edges, mut complete) = (Heads::new(blocks), Vec::new(), true);
    let max_edges = MAX_EDGES_PER_BLOCK * blocks.len().max(1024);
    let (mut incoming, mut small) = (vec![0; blocks.len()], SmallBlocks::new(blocks));
    // For each target, the last block with an interior pointer to it. Repeats make one edge, or an
    // arena's own table would use up all the edges into its blocks.
    let mut last_interior = vec![usize::MAX; blocks.len()];
    for run in runs {
        let mut rest = run.iter().copied().peekable();
        // The last word, and if that was a pointer, its target and the word before it.
        let (mut previous, mut pointer) = (0, None);
        complete &= reader.words(range_of(run), Some(deadline), |at, word| {
            while rest.next_if(|&from| span(&blocks[from]).end < at + WORD).is_some() {}
            let Some(&from) = rest.peek() else { return };
            let Some(offset) = at.checked_sub(blocks[from].address.get()) else { return };
            heads.read(from, offset, word);
            small.read(from, offset, word);
            if let Some((buffer, capacity)) = pointer.filter(|_| offset >= 2 * WORD) {
                heads.read_vec(buffer, capacity, word);
            }
            let target = index.find(word);
            let buffer = target.filter(|&to| word == blocks[to].address.get());
            (pointer, previous) = (buffer.map(|to| (to, previous)), word);
            let Some(to) = target.filter(|&to| to != from) else { return };
            let interior = buffer.is_none();
            let is_repeated = interior && std::mem::replace(&mut last_interior[to], from) == from;
            if !is_repeated && incoming[to] < MAX_EDGES_INTO_A_BLOCK && edges.len() < max_edges {
                incoming[to] += 1;
                edges.push(Edge { from, offset, to, interior });
            }
        });
    }
    let mut heads = heads.finish();
    small.find_tensors(&index, &mut heads);
    Ok(Links { heads, complete: complete && edges.len() < max_edges, edges })
}

/// Whether a block is large, and has numbers and no pointer at several places from end to end.
fn is_data(block: &LiveBlock, reader: &mut Reader) -> bool {
    const PLACES: usize = 8;
    const LEN: usize = 1024;

    if block.size < SAMPLED_FROM {
        return false;
    }
    let (mut has_numbers, mut has_pointers) = (false, false);
    for place in 0..PLACES {
        let start = block.address.get() + (block.size - LEN) / (PLACES - 1) * place;
        reader.words(start..start + LEN, None, |_, word| {
            has_pointers |= looks_like_a_pointer(word);
            // An empty hash table is all ones and zeroes.
            has_numbers |= word != 0 && word != usize::MAX;
        });
    }
    has_numbers && !has_pointers
}
