//! Finds the tensors among the blocks of a scan, with their shapes and dtypes.
//!
//! A tensor's unused room may hold a stale copy of another's fields. So all blocks of one size
//! vote on where the fields lie, and each is then read at those places.

use std::cmp::Reverse;
use std::ops::RangeInclusive;

use leakfinder_recording::Tensors;
use rustc_hash::{FxHashMap, FxHashSet};

use super::heads::Head;
use super::index::{Index, looks_like_a_pointer};
use crate::blocks::LiveBlock;
use crate::candle::{Elements, FIRST_FIELD, Layout, List, MAX_WORDS, WORD};

/// candle stores "no op" as the first number after that of its last op: 34 in 0.8, and 36 in 0.11.
const NO_OP: RangeInclusive<u8> = 33..=47;

/// Keeps the words of the small blocks while a scan reads them.
pub(super) struct SmallBlocks<'a> {
    blocks: &'a [LiveBlock],
    /// By block: where its words begin if it is small, and how many of them were read.
    read: Vec<Option<(u32, u8)>>,
    /// Inverted, so that no later sweep takes these copies for pointers.
    words: Vec<usize>,
}

/// A copy of one small block.
struct Words {
    all: [usize; MAX_WORDS],
    len: usize,
}

impl std::ops::Deref for Words {
    type Target = [usize];

    fn deref(&self) -> &[usize] {
        &self.all[..self.len]
    }
}

/// Where the fields lie in the tensors of one build of candle, as indices of words.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Places {
    layout: usize,
    storage: usize,
}

impl<'a> SmallBlocks<'a> {
    pub(super) fn new(blocks: &'a [LiveBlock]) -> Self {
        Self { blocks, read: vec![None; blocks.len()], words: Vec::new() }
    }

    /// A block's words must come in order, with no other block's between them.
    #[inline]
    pub(super) fn read(&mut self, block: usize, offset: usize, word: usize) {
        let len = self.blocks[block].size / WORD;
        if offset == 0 && len <= MAX_WORDS && self.words.try_reserve(len).is_ok() {
            self.read[block] = u32::try_from(self.words.len()).ok().map(|start| (start, 0));
        }
        if let Some((_, count)) = &mut self.read[block] {
            *count += 1;
            self.words.push(!word);
        }
    }

    fn words_of(&self, block: usize) -> Option<Words> {
        let (start, len) = self.read[block].map(|(start, count)| (start as usize, count.into()))?;
        if len != self.blocks[block].size / WORD {
            return None;
        }
        let mut words = Words { all: [0; MAX_WORDS], len };
        for (word, inverted) in words.all.iter_mut().zip(self.words.get(start..start + len)?) {
            *word = !inverted;
        }
        Some(words)
    }

    /// Gives each head that is a tensor's its description.
    pub(super) fn find_tensors(&self, index: &Index<'_>, heads: &mut [Head]) {
        let mut by_size = FxHashMap::<usize, Vec<usize>>::default();
        for block in (0..heads.len()).filter(|&block| heads[block].strong.is_some()) {
            by_size.entry(self.blocks[block].size).or_default().push(block);
        }
        for blocks in by_size.into_values() {
            let Some(places) = self.vote(index, &blocks) else { continue };
            let mut found = Vec::new();
            for block in blocks {
                let words = self.words_of(block);
                let tensor = words.and_then(|words| self.tensor(index, &words, places));
                found.extend(tensor.map(|tensor| (block, tensor)));
            }
            let op =
                self.place_of_op(index, &Vec::from_iter(found.iter().map(|found| found.0)), places);
            for (block, (mut tensor, data)) in found {
                let words = self.words_of(block);
                tensor.has_graph = op.zip(words).map(|((at, none), words)| words[at] as u8 != none);
                heads[block].tensor = Some(Box::new((tensor, data)));
            }
        }
    }

    /// The places at which most of `blocks` can be read as tensors.
    fn vote(&self, index: &Index<'_>, blocks: &[usize]) -> Option<Places> {
        /// The blocks lie in any order, so this many are as good as all.
        const VOTERS: usize = 256;
        let mut votes = FxHashMap::<Places, usize>::default();
        let voters = blocks.iter().step_by(blocks.len().div_ceil(VOTERS));
        for words in voters.filter_map(|&block| self.words_of(block)) {
            let fields = || FIRST_FIELD..words.len();
            for layout in fields().filter(|&at| Layout::at(&words, at).is_some()) {
                for places in fields().map(|storage| Places { layout, storage }) {
                    if self.tensor(index, &words, places).is_some() {
                        *votes.entry(places).or_default() += 1;
                    }
                }
            }
        }
        votes
            .into_iter()
            .min_by_key(|&(places, count)| (Reverse(count), places))
            .map(|(places, _)| places)
    }

    /// The tensor that `words` are, and the block that has its elements.
    fn tensor(&self, index: &Index<'_>, words: &[usize], at: Places) -> Option<(Tensors, usize)> {
        let layout = Layout::at(words, at.layout)?;
        let dimensions = self.list(index, layout.dimensions)?;
        let strides = self.list(index, layout.strides)?;
        let storage = self.words_of(index.starting_at(words[at.storage])?)?;
        let (elements, data) = (FIRST_FIELD..storage.len()).find_map(|at| {
            let data = index.starting_at(storage[at])?;
            let LiveBlock { memory, size, .. } = self.blocks[data];
            Some((Elements::of(&storage, at, memory, size)?, data))
        })?;
        let dimensions = dimensions.get(..layout.rank)?;
        layout.is_within(dimensions, &strides, elements.count).then(|| {
            let shape = dimensions.iter().map(|&dimension| dimension as u64).collect();
            (Tensors::one(shape, elements.dtype, self.blocks[data].size as u64, None), data)
        })
    }

    fn list(&self, index: &Index<'_>, List { capacity, address }: List) -> Option<Words> {
        if capacity == 0 {
            // An empty `Vec` has its alignment for an address.
            return (address == WORD).then_some(Words { all: [0; MAX_WORDS], len: 0 });
        }
        self.words_of(index.starting_at(address)?).filter(|words| words.len() == capacity)
    }

    /// The word whose first byte is the number of a tensor's op, and the number that stands for none.
    /// All `tensors`, which are sorted, have that number there, or a lower one and then an operand.
    fn place_of_op(
        &self,
        index: &Index<'_>,
        tensors: &[usize],
        places: Places,
    ) -> Option<(usize, u8)> {
        let all = || tensors.iter().filter_map(|&block| self.words_of(block));
        let is_a_tensor = |word: usize| {
            index.starting_at(word).is_some_and(|block| tensors.binary_search(&block).is_ok())
        };
        let is_other_field =
            |at: usize| at == places.storage || Layout::span(places.layout).contains(&at);
        let mut uniform = None;
        for at in (FIRST_FIELD..all().next()?.len()).filter(|&at| !is_other_field(at)) {
            let numbers = FxHashSet::from_iter(all().map(|words| words[at] as u8));
            // If all tensors have a graph, the highest number is that of an op.
            let none = *numbers.iter().max()?.max(NO_OP.start());
            let with_op = || all().filter(|words| words[at] as u8 != none);
            let has_operand = |words: &Words, is_one: &dyn Fn(usize) -> bool| {
                words[at + 1..].iter().take(4).any(|&word| is_one(word))
            };
            // A tensor's id is such a number too in a young program, but no two have the same.
            let is_possible = NO_OP.contains(&none)
                && numbers.len() < tensors.len()
                && with_op().all(|words| has_operand(&words, &looks_like_a_pointer));
            if !is_possible {
                continue;
            }
            // A device's number is followed by pointers too, but by none to a tensor.
            let has_graphs = with_op().any(|words| has_operand(&words, &is_a_tensor));
            if has_graphs && numbers.contains(&none) {
                return Some((at, none));
            }
            // A word that says the same of all tensors may be a stale one, so a better may follow.
            if has_graphs || with_op().next().is_none() {
                uniform.get_or_insert((at, none));
            }
        }
        uniform
    }
}
