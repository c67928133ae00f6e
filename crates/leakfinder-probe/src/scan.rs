//! Looks for pointers in memory.
//!
//! Memory is only ever copied by the kernel: reading padding is undefined in Rust, and another
//! thread may free a block at any moment.

use std::io;
use std::ops::Range;
use std::time::Instant;

use leakfinder_recording::heap::Edge;
use rustc_hash::FxHashMap;

use crate::arena;
use crate::os::{self, Reader};
use crate::{Address, LiveBlock};

const WORD: usize = size_of::<usize>();
const LOWEST_ADDRESS: usize = 1 << 16;
/// Blocks this close are copied in one call, with what lies between them.
const MAX_GAP: usize = 2048;
const MAX_REMEMBERED_BLOCK: usize = 256 * 1024;
const MAX_REMEMBERED: usize = 4 * 1024 * 1024;
/// Bounds the memory of a scan, and the time of the analysis that follows it.
const MAX_EDGES: usize = 2_000_000;

/// What blocks held before a capture. A word that has not changed since points at nothing new.
#[derive(Debug, Default)]
pub struct Before(FxHashMap<u64, Vec<Address>>);

impl Before {
    /// Remembers the words of the smaller `blocks`, newest first, up to a few megabytes.
    pub fn of(blocks: &[LiveBlock]) -> Self {
        let mut remembered = FxHashMap::default();
        let Ok(mut reader) = Reader::open() else { return Self(remembered) };
        let mut total = 0;
        let small =
            |block: &&LiveBlock| block.may_hold_pointers && block.size <= MAX_REMEMBERED_BLOCK;
        for block in blocks.iter().rev().filter(small) {
            total += block.size;
            if total > MAX_REMEMBERED {
                break;
            }
            let mut words = Vec::with_capacity(block.size / WORD);
            reader.words(span(block), None, |_, word| words.push(Address::new(word)));
            remembered.insert(block.serial, words);
        }
        Self(remembered)
    }
}

/// The first words of a block, as far as they tell what it is.
#[derive(Clone, Copy, Debug, Default)]
pub struct Head {
    /// The strong count, if it begins as an `Arc` or `Rc` does.
    pub strong: Option<u64>,
    /// The product of its words, if it is small enough to be a tensor's dimensions.
    pub product: Option<u64>,
}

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
pub fn links(blocks: &[LiveBlock], before: &Before, deadline: Instant) -> io::Result<Links> {
    let mut reader = Reader::open()?;
    let index = Index::new(blocks, |_| true);
    let holders = Index::new(blocks, |block| block.may_hold_pointers).order;
    let mut links =
        Links { heads: vec![Head::default(); blocks.len()], edges: Vec::new(), complete: true };

    let near = |&a: &usize, &b: &usize| span(&blocks[b]).start <= span(&blocks[a]).end + MAX_GAP;
    for run in holders.chunk_by(near) {
        let (Some(&first), Some(&last)) = (run.first(), run.last()) else { continue };
        let mut rest = run.iter().copied().peekable();
        let mut old = None;
        let range = span(&blocks[first]).start..span(&blocks[last]).end;
        links.complete &= reader.words(range, Some(deadline), |at, word| {
            while rest.next_if(|&from| span(&blocks[from]).end < at + WORD).is_some() {}
            let Some(&from) = rest.peek() else { return };
            let Some(offset) = at.checked_sub(blocks[from].address.get()) else { return };
            if offset == 0 {
                old = before.0.get(&blocks[from].serial);
            }
            links.heads[from].read(blocks[from].size, offset, word);
            let unchanged = old.and_then(|old| old.get(offset / WORD)) == Some(&Address::new(word));
            let target = index.find(word).filter(|&to| to != from && !unchanged);
            if let Some(to) = target.filter(|_| links.edges.len() < MAX_EDGES) {
                links.edges.push(Edge {
                    from,
                    offset,
                    to,
                    interior: word != blocks[to].address.get(),
                });
            }
        });
    }
    links.complete &= links.edges.len() < MAX_EDGES;
    Ok(links)
}

impl Head {
    fn read(&mut self, size: usize, offset: usize, word: usize) {
        let word = word as u64;
        match offset / WORD {
            0 if size > 2 * WORD => self.strong = (1..1 << 24).contains(&word).then_some(word),
            // The weak count is 1 for the strong ones together, and seldom much more.
            1 if !(1..16).contains(&word) => self.strong = None,
            _ => {}
        }
        if size <= 8 * WORD {
            let so_far = if offset == 0 { Some(1) } else { self.product };
            self.product = so_far.and_then(|product| product.checked_mul(word));
        }
    }
}

/// The pointers to some blocks from all the rest of the process.
#[derive(Debug)]
pub struct Sweep {
    /// By block: whether a pointer to it was found.
    pub held: Vec<bool>,
    /// Whether all memory was read in time, so that nothing points to the others.
    pub complete: bool,
}

/// Searches statics, stacks and the heap outside `blocks` for pointers to the `wanted` among them.
///
/// # Errors
/// If the process may not read its own memory or its list of mappings.
#[inline(never)]
pub fn sweep(blocks: &[LiveBlock], wanted: &[usize], deadline: Instant) -> io::Result<Sweep> {
    let mut reader = Reader::open()?;
    let targets: Vec<_> = wanted.iter().filter_map(|&block| blocks.get(block).copied()).collect();
    let (known, index) = (Index::new(blocks, |_| true), Index::new(&targets, |_| true));
    let mut sweep = Sweep { held: vec![false; targets.len()], complete: true };

    let (own_frames, own_buffer) = (std::ptr::from_ref(&reader).addr(), reader.buffer_span());
    let mut mappings = os::private_mappings()?;
    // Small ones first: the largest are tensor data.
    mappings.sort_by_key(Range::len);
    for mut mapping in mappings {
        if mapping.contains(&own_frames) {
            mapping.start = own_frames;
        }
        for range in os::resident_parts(mapping) {
            sweep.complete &= reader.words(range, Some(deadline), |at, word| {
                if let Some(target) = index.find(word)
                    && !own_buffer.contains(&at)
                    && !arena::contains(at)
                    && known.find(at).is_none()
                    && index.is_handle(target, word)
                {
                    sweep.held[target] = true;
                }
            });
            if !sweep.complete {
                return Ok(sweep);
            }
        }
    }
    Ok(sweep)
}

/// Whether a word of `holder` points into one of `items`, if it can be read.
pub fn points_to(holder: &LiveBlock, items: &[LiveBlock]) -> Option<bool> {
    let mut found = false;
    let each = |_, word| found |= items.iter().any(|item| span(item).contains(&word));
    Reader::open().ok()?.words(span(holder), None, each);
    Some(found)
}

/// A hash of `len` bytes, to tell which step stores pointers in them.
///
/// Small words count as 0, since a channel's receiver sets flags beside the items.
pub fn fingerprint(start: Address, len: usize) -> Option<u64> {
    let mut hash = 0_u64;
    let mix = |_, word| {
        let pointer = if word < LOWEST_ADDRESS { 0 } else { word as u64 };
        hash = (hash.rotate_left(5) ^ pointer).wrapping_mul(0x517c_c1b7_2722_0a95);
    };
    Reader::open().ok()?.words(start.get()..start.get().saturating_add(len), None, mix);
    Some(hash)
}

fn span(block: &LiveBlock) -> Range<usize> {
    block.address.get()..block.address.get() + block.size
}

/// Finds the block that an address lies in.
struct Index<'a> {
    blocks: &'a [LiveBlock],
    order: Vec<usize>,
    bounds: Range<usize>,
}

impl<'a> Index<'a> {
    fn new(blocks: &'a [LiveBlock], include: impl Fn(&LiveBlock) -> bool) -> Self {
        let mut order: Vec<_> = (0..blocks.len()).filter(|&i| include(&blocks[i])).collect();
        order.sort_unstable_by_key(|&i| blocks[i].address.get());
        let (first, last) = (order.first(), order.last());
        let start = first.map_or(0, |&i| span(&blocks[i]).start);
        Self { blocks, bounds: start..last.map_or(0, |&i| span(&blocks[i]).end), order }
    }

    #[inline]
    fn find(&self, address: usize) -> Option<usize> {
        if !self.bounds.contains(&address) {
            return None;
        }
        let after = self.order.partition_point(|&i| self.blocks[i].address.get() <= address);
        let block = *self.order.get(after.checked_sub(1)?)?;
        span(&self.blocks[block]).contains(&address).then_some(block)
    }

    /// Whether an owner might hold this address: the block's start, the value in an `Arc`, or a
    /// hash table's control bytes. Other words that point inside are leftovers as a rule.
    fn is_handle(&self, block: usize, address: usize) -> bool {
        let block = &self.blocks[block];
        let offset = address - block.address.get();
        let control_bytes = block.size - offset;
        let hash_table = [8, 16].iter().any(|group| {
            control_bytes.checked_sub(*group).is_some_and(|n| n >= 4 && n.is_power_of_two())
        });
        offset == 0 || (block.may_hold_pointers && (offset == 2 * WORD || hash_table))
    }
}
