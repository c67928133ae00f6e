//! Looks for pointers in memory.
//!
//! Memory is only ever copied by the kernel: reading padding is undefined in Rust, and another
//! thread may free a block at any moment.

use std::io;
use std::ops::Range;
use std::time::Instant;

use leakfinder_recording::scan::Edge;

use crate::os::{self, Reader};
use crate::registry::{Address, LiveBlock};
use crate::{arena, large, tripwire};

const WORD: usize = size_of::<usize>();
/// Blocks this close are copied in one call, with what lies between them.
const MAX_GAP: usize = 2048;
/// Bounds the memory of a scan, and the time of the analysis that follows it.
const MAX_EDGES_PER_BLOCK: usize = 4;
/// Every tensor points at its device's handles, which would use up all the edges.
const MAX_EDGES_INTO_A_BLOCK: u8 = u8::MAX;

/// What a block's words tell of it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Head {
    /// The strong count, if it begins as an `Arc` or `Rc` does.
    pub strong: Option<u32>,
    /// The product of its words, if it is small enough to be a tensor's dimensions.
    pub product: Option<u64>,
    /// A hash of all the words in it that may be pointers.
    pub fingerprint: u64,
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
pub fn links(blocks: &[LiveBlock], deadline: Instant) -> io::Result<Links> {
    let mut reader = Reader::open()?;
    let index = Index::new(blocks, |_| true);
    let holders = Index::new(blocks, |block| block.may_hold_pointers).order;
    let mut links =
        Links { heads: vec![Head::default(); blocks.len()], edges: Vec::new(), complete: true };

    let max_edges = MAX_EDGES_PER_BLOCK * blocks.len().max(1024);
    let mut incoming = vec![0; blocks.len()];
    let near = |&a: &usize, &b: &usize| span(&blocks[b]).start <= span(&blocks[a]).end + MAX_GAP;
    for run in holders.chunk_by(near) {
        let (Some(&first), Some(&last)) = (run.first(), run.last()) else { continue };
        let mut rest = run.iter().copied().peekable();
        let range = span(&blocks[first]).start..span(&blocks[last]).end;
        links.complete &= reader.words(range, Some(deadline), |at, word| {
            while rest.next_if(|&from| span(&blocks[from]).end < at + WORD).is_some() {}
            let Some(&from) = rest.peek() else { return };
            let Some(offset) = at.checked_sub(blocks[from].address.get()) else { return };
            links.heads[from].read(blocks[from].size, offset, word);
            let target =
                index.find(word).filter(|&to| to != from && incoming[to] < MAX_EDGES_INTO_A_BLOCK);
            if let Some(to) = target.filter(|_| links.edges.len() < max_edges) {
                incoming[to] += 1;
                links.edges.push(Edge {
                    from,
                    offset,
                    to,
                    interior: word != blocks[to].address.get(),
                });
            }
        });
    }
    links.complete &= links.edges.len() < max_edges;
    Ok(links)
}

impl Head {
    fn read(&mut self, size: usize, offset: usize, word: usize) {
        self.fingerprint = tripwire::mix(self.fingerprint, word);
        let word = word as u64;
        match offset / WORD {
            0 if size > 2 * WORD => {
                self.strong = (1..1 << 24).contains(&word).then_some(word as u32)
            }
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

/// Searches statics, stacks and the heap outside `blocks` for pointers to them.
///
/// # Errors
/// If the process may not read its own memory or its list of mappings.
#[inline(never)]
pub fn sweep(blocks: &[LiveBlock], deadline: Instant) -> io::Result<Sweep> {
    let mut reader = Reader::open()?;
    let index = Index::new(blocks, |_| true);
    // The room of a block that has been freed since may be a collection's by now.
    let live = Index::new(blocks, LiveBlock::is_live);
    let large = Index::new(blocks, |block| block.size >= large::SIZE && block.is_live());
    let mut sweep = Sweep { held: vec![false; blocks.len()], complete: true };

    let (own_frames, own_buffer) = (std::ptr::from_ref(&reader).addr(), reader.buffer_span());
    let stack = os::stack_bounds().filter(|stack| stack.contains(&own_frames));
    let frames_below = stack.map_or(0..0, |stack| stack.start..own_frames);
    let mut mappings = os::private_mappings()?;
    // Small ones first: the largest are tensor data.
    mappings.sort_by_key(Range::len);
    for mapping in mappings {
        for range in large.gaps(mapping).into_iter().flat_map(os::resident_parts) {
            sweep.complete &= reader.words(range, Some(deadline), |at, word| {
                if let Some(target) = index.find(word)
                    && !own_buffer.contains(&at)
                    && !frames_below.contains(&at)
                    && !arena::contains(at)
                    && live.find(at).is_none()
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

/// A hash of `len` bytes, to tell which step stores pointers in them.
pub fn fingerprint(start: Address, len: usize) -> Option<u64> {
    let mut hash = 0_u64;
    let mix = |_, word| hash = tripwire::mix(hash, word);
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
    /// Their addresses in that order, side by side for the search.
    starts: Vec<Address>,
    bounds: Range<usize>,
}

impl<'a> Index<'a> {
    fn new(blocks: &'a [LiveBlock], include: impl Fn(&LiveBlock) -> bool) -> Self {
        let mut order: Vec<_> = (0..blocks.len()).filter(|&i| include(&blocks[i])).collect();
        order.sort_unstable_by_key(|&i| blocks[i].address.get());
        let (first, last) = (order.first(), order.last());
        let start = first.map_or(0, |&i| span(&blocks[i]).start);
        let starts = order.iter().map(|&i| blocks[i].address).collect();
        Self { blocks, bounds: start..last.map_or(0, |&i| span(&blocks[i]).end), starts, order }
    }

    #[inline]
    fn find(&self, address: usize) -> Option<usize> {
        if !self.bounds.contains(&address) {
            return None;
        }
        let after = self.starts.partition_point(|start| start.get() <= address);
        let block = *self.order.get(after.checked_sub(1)?)?;
        span(&self.blocks[block]).contains(&address).then_some(block)
    }

    /// The parts of `range` that lie in no block.
    fn gaps(&self, range: Range<usize>) -> Vec<Range<usize>> {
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
