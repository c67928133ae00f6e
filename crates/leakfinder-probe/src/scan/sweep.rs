//! Looks through all the rest of the process for pointers to some blocks.

use std::io;
use std::ops::Range;
use std::time::Instant;

use leakfinder_recording::Arrange;

use super::index::{Index, WORD};
use crate::blocks::{LiveBlock, large};
use crate::os::{self, Reader};
use crate::own::arena;

/// The pointers to some blocks from all the rest of the process.
#[derive(Debug)]
pub struct Sweep {
    /// By block: whether a pointer to it was found.
    pub held: Vec<bool>,
    /// Whether all memory was read in time, so that nothing points to the others.
    pub complete: bool,
}

/// Searches statics, stacks and the heap outside `blocks` for pointers to them. `data` are large
/// blocks that cannot hold a pointer, and are passed over.
///
/// # Errors
/// If the process may not read its own memory or its list of mappings.
#[inline(never)]
pub fn sweep(blocks: &[LiveBlock], data: &[LiveBlock], deadline: Instant) -> io::Result<Sweep> {
    let mut reader = Reader::open()?;
    let index = Index::new(blocks);
    // The room of a block that has been freed since may be a collection's by now.
    let live = index.filter(LiveBlock::is_live);
    let passed_over = blocks.iter().filter(|block| block.size >= large::SIZE).chain(data);
    let passed_over: Vec<_> = passed_over.copied().filter(LiveBlock::is_live).collect();
    let passed_over = Index::new(&passed_over);

    let mut sweep = Sweep { held: vec![false; blocks.len()], complete: true };
    let (own_frames, own_buffer) = (std::ptr::from_ref(&reader).addr(), reader.buffer_span());
    let stack = os::stack_bounds().filter(|stack| stack.contains(&own_frames));
    let frames_below = stack.map_or(0..0, |stack| stack.start..own_frames);
    let mut mappings = os::private_mappings()?;
    // Statics and stacks come first: the largest mappings are the heap and tensors' data.
    mappings.arrange_by_key(Range::len);
    for mapping in mappings {
        for range in passed_over.gaps(mapping).into_iter().flat_map(os::resident_parts) {
            sweep.complete &= reader.words(range, Some(deadline), |at, word| {
                if let Some(target) = index.find(word)
                    && !own_buffer.contains(&at)
                    && !frames_below.contains(&at)
                    && !arena::contains(at)
                    && live.find(at).is_none()
                    && is_handle(&blocks[target], word)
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

/// Whether an owner might hold this address: the block's start, the value in an `Arc`, or a hash
/// table's control bytes. Other words that point inside are leftovers as a rule.
fn is_handle(block: &LiveBlock, address: usize) -> bool {
    let offset = address - block.address.get();
    let control_bytes = block.size - offset;
    let is_hash_table = [8, 16].iter().any(|group| {
        control_bytes.checked_sub(*group).is_some_and(|n| n >= 4 && n.is_power_of_two())
    });
    offset == 0 || (block.may_hold_pointers && (offset == 2 * WORD || is_hash_table))
}
