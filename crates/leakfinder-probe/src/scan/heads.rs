//! What a block's words tell of it, apart from where they point.

use leakfinder_recording::Tensors;
use rustc_hash::FxHashMap;

use super::index::{WORD, looks_like_a_pointer};
use crate::blocks::LiveBlock;

/// An object that is larger than this is not searched for an ordinal.
const LARGEST_OBJECT: usize = 32 * WORD;

/// What a block's words tell of it.
#[derive(Clone, Debug, Default)]
pub struct Head {
    /// The strong count, if it begins as an `Arc` or `Rc` does.
    pub strong: Option<u32>,
    /// The product of its words, if it is small enough to be a tensor's dimensions.
    pub product: Option<u64>,
    /// A number that tells it from all other `Arc`s of its size, as a tensor's id does.
    pub ordinal: Option<u64>,
    /// A hash of all the words in it that may be pointers.
    pub fingerprint: u64,
    /// The tensor that it is, and the index of the block that has its elements.
    pub tensor: Option<Box<(Tensors, usize)>>,
    /// The bytes in use, if it is the buffer of a `Vec` or a `String` that lies in another block.
    pub filled: Option<u64>,
}

/// Collects the heads of some blocks, word by word.
pub(super) struct Heads<'a> {
    blocks: &'a [LiveBlock],
    heads: Vec<Head>,
    /// By the size of an `Arc` and an offset in it: the blocks that have a count there, and its value.
    counts: FxHashMap<(usize, usize), Vec<(u64, usize)>>,
}

impl<'a> Heads<'a> {
    pub(super) fn new(blocks: &'a [LiveBlock]) -> Self {
        Self { blocks, heads: vec![Head::default(); blocks.len()], counts: FxHashMap::default() }
    }

    /// A block's words must come in order.
    #[inline]
    pub(super) fn read(&mut self, block: usize, offset: usize, word: usize) {
        let (head, size) = (&mut self.heads[block], self.blocks[block].size);
        let pointer = if looks_like_a_pointer(word) { word as u64 } else { 0 };
        head.fingerprint =
            (head.fingerprint.rotate_left(5) ^ pointer).wrapping_mul(0x517c_c1b7_2722_0a95);
        let word = word as u64;
        match offset / WORD {
            0 if size > 2 * WORD => {
                head.strong = (1..1 << 24).contains(&word).then_some(word as u32)
            }
            // The weak count is 1 for the strong ones together, and seldom much more.
            1 if !(1..16).contains(&word) => head.strong = None,
            2.. if head.strong.is_some()
                && size <= LARGEST_OBJECT
                && (1..1 << 40).contains(&word) =>
            {
                self.counts.entry((size, offset)).or_default().push((word, block));
            }
            _ => {}
        }
        if size <= 8 * WORD {
            let so_far = if offset == 0 { Some(1) } else { head.product };
            head.product = so_far.and_then(|product| product.checked_mul(word));
        }
    }

    /// Takes the words on either side of a pointer to `buffer`. In a `Vec` they are its capacity and
    /// its length.
    pub(super) fn read_vec(&mut self, buffer: usize, capacity: usize, len: usize) {
        /// Small numbers divide a block's size by chance.
        const LEAST_CAPACITY: usize = 16;
        let size = self.blocks[buffer].size;
        if capacity >= LEAST_CAPACITY
            && (1..=capacity).contains(&len)
            && size.is_multiple_of(capacity)
        {
            self.heads[buffer].filled = Some((size / capacity * len) as u64);
        }
    }

    /// The compiler chooses the order of fields, so the ordinal is found by its values: it is the
    /// word in which the most objects of a size differ, and which is no address.
    pub(super) fn finish(mut self) -> Vec<Head> {
        let mut best = FxHashMap::<usize, Vec<(u64, usize)>>::default();
        for ((size, _), mut values) in self.counts {
            values.sort_unstable();
            values.dedup_by_key(|value| value.0);
            let known = best.entry(size).or_default();
            if values.len() > known.len() && values.iter().any(|value| value.0 % WORD as u64 != 0) {
                *known = values;
            }
        }
        for (value, block) in best.into_values().flatten() {
            self.heads[block].ordinal = Some(value);
        }
        self.heads
    }
}
