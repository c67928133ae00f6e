//! Finds the block that an address lies in.

use std::ops::Range;

use crate::blocks::{Address, LiveBlock};

pub(super) use crate::candle::WORD;

/// Whether a word could be the address of a block. Counts and ids are smaller, and floats larger.
#[inline]
pub(super) fn looks_like_a_pointer(word: usize) -> bool {
    (1 << 22..1 << 48).contains(&(word as u64))
}

pub(super) fn span(block: &LiveBlock) -> Range<usize> {
    block.address.get()..block.address.get() + block.size
}

pub(super) struct Index<'a> {
    blocks: &'a [LiveBlock],
    /// Indices into the blocks, by address.
    pub(super) order: Vec<usize>,
    /// Their addresses in that order, side by side for the search.
    starts: Vec<Address>,
    bounds: Range<usize>,
}

impl<'a> Index<'a> {
    pub(super) fn new(blocks: &'a [LiveBlock]) -> Self {
        let mut order = Vec::from_iter(0..blocks.len());
        order.sort_unstable_by_key(|&block| blocks[block].address.get());
        Self::of_sorted(blocks, order)
    }

    /// An index of some of the same blocks.
    pub(super) fn filter(&self, include: impl Fn(&LiveBlock) -> bool) -> Self {
        let order = self.order.iter().copied().filter(|&block| include(&self.blocks[block]));
        Self::of_sorted(self.blocks, order.collect())
    }

    fn of_sorted(blocks: &'a [LiveBlock], order: Vec<usize>) -> Self {
        let start = order.first().map_or(0, |&block| span(&blocks[block]).start);
        let end = order.last().map_or(0, |&block| span(&blocks[block]).end);
        let starts = order.iter().map(|&block| blocks[block].address).collect();
        Self { blocks, order, starts, bounds: start..end }
    }

    #[inline]
    pub(super) fn find(&self, address: usize) -> Option<usize> {
        if !self.bounds.contains(&address) {
            return None;
        }
        let after = self.starts.partition_point(|start| start.get() <= address);
        let block = *self.order.get(after.checked_sub(1)?)?;
        span(&self.blocks[block]).contains(&address).then_some(block)
    }

    /// The block whose first byte is at `address`.
    pub(super) fn starting_at(&self, address: usize) -> Option<usize> {
        self.find(address).filter(|&block| self.blocks[block].address.get() == address)
    }

    /// The parts of `range` that lie in no block.
    pub(super) fn gaps(&self, range: Range<usize>) -> Vec<Range<usize>> {
        let first = self.order.partition_point(|&i| span(&self.blocks[i]).end <= range.start);
        let spans = self.order[first..].iter().map(|&i| span(&self.blocks[i]));
        let (mut gaps, mut start) = (Vec::new(), range.start);
        for block in spans.take_while(|block| block.start < range.end) {
            gaps.push(std::mem::replace(&mut start, block.end)..block.start);
        }
        gaps.push(start..range.end);
        gaps.retain(|gap| !gap.is_empty());
        gaps
    }
}
