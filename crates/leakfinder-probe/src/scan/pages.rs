//! Divides the process's resident pages by what they hold, and finds the blocks that pin free ones.

use std::io;
use std::ops::Range;

use leakfinder_recording::{Memory, Pages};
use rustc_hash::FxHashMap;

use super::spare::resident_bytes;
use crate::blocks::{LiveBlock, large, live_blocks};
use crate::os::{self, Purpose, ResidentMapping};
use crate::own::{OwnMemory, own_in_allocator};

/// Our trailer, the allocator's header, and the mean padding of a block.
pub const BLOCK_OVERHEAD: u64 = 20;
/// From this size on, the kernel is asked how much of a range is resident. Smaller ones count whole.
const WORTH_ASKING: usize = 256 << 10;
/// The answer for a larger range would take over a tenth of a second.
pub const LARGEST_ASKED: usize = 64 << 30;

/// Reads what the resident pages hold. `malloc_free` is all that the allocator has free, if it tells.
///
/// # Errors
/// If the process may not read its list of mappings.
pub fn pages(malloc_free: Option<u64>) -> io::Result<Pages> {
    let _own = OwnMemory::enter();
    let mut mappings = os::resident_mappings()?;
    let mut live = vec![0; mappings.len()];
    live_blocks(|block| {
        let Some(index) = mapping_of(&mappings, block) else { return };
        if is_allocators(block) {
            mappings[index].purpose = Purpose::Heap;
        }
        live[index] += BLOCK_OVERHEAD + written(block);
    });

    // glibc unmaps what it does not need. Other allocators keep mappings in which nothing is live.
    if malloc_free.is_none() {
        large::for_each_former_start(|start| {
            let first = mappings.partition_point(|mapping| mapping.range.end <= start.start);
            for mapping in mappings[first..].iter_mut().take_while(|m| m.range.start < start.end) {
                if mapping.purpose == Purpose::Unknown {
                    mapping.purpose = Purpose::Heap;
                }
            }
        });
    }

    let mut pages = Pages::default();
    for (mapping, live) in mappings.iter().zip(live) {
        let live = live.min(mapping.bytes);
        pages.resident += mapping.bytes;
        pages.live += live;
        match mapping.purpose {
            Purpose::Heap => pages.slack += mapping.bytes - live,
            Purpose::Fixed => pages.fixed += mapping.bytes - live,
            Purpose::Own => pages.own += mapping.bytes - live,
            Purpose::Unknown => {}
        }
    }
    // Other code may keep its mappings out of core dumps too.
    pages.own = pages.own.min(os::own_mappings());
    let own_in_heaps = (own_in_allocator().max(0) as u64).min(pages.slack);
    pages.own += own_in_heaps;
    // The kernel merges neighbouring mappings, so not all that lies in a heap's is the allocator's.
    pages.slack = (pages.slack - own_in_heaps).min(malloc_free.unwrap_or(u64::MAX));
    Ok(pages)
}

/// For each site, one of its blocks and the free resident bytes that lie right below its blocks.
///
/// # Errors
/// If the process may not read its list of mappings, or has more than `most_blocks`.
pub fn pins(most_blocks: usize) -> io::Result<Vec<(LiveBlock, u64)>> {
    let _own = OwnMemory::enter();
    let mappings = os::resident_mappings()?;
    let (mut blocks, mut is_complete) = (Vec::new(), true);
    live_blocks(|block| {
        if block.memory.is_host() {
            is_complete &= blocks.len() < most_blocks && blocks.try_reserve(1).is_ok();
            blocks.extend(is_complete.then_some(*block));
        }
    });
    if !is_complete {
        return Err(io::ErrorKind::OutOfMemory.into());
    }
    blocks.sort_unstable_by_key(|block| block.address.get());

    let (mut by_site, mut previous_end) = (FxHashMap::default(), 0);
    for block in &blocks {
        let start = block.address.get();
        if let Some(index) = mapping_of(&mappings, block).filter(|_| is_allocators(block)) {
            let gap = previous_end.max(mappings[index].range.start)..start;
            let free = resident_in(gap).saturating_sub(BLOCK_OVERHEAD);
            by_site.entry(block.site).or_insert((*block, 0)).1 += free;
        }
        previous_end = start + block.size;
    }
    Ok(by_site.into_values().collect())
}

fn is_allocators(block: &LiveBlock) -> bool {
    matches!(block.memory, Memory::Heap | Memory::Native)
}

/// The first of `mappings` that a block of the host lies in. Its first pages may not be resident.
fn mapping_of(mappings: &[ResidentMapping], block: &LiveBlock) -> Option<usize> {
    let start = block.address.get();
    let index = mappings.partition_point(|mapping| mapping.range.end <= start);
    let overlaps = mappings.get(index)?.range.start < start.saturating_add(block.size);
    (overlaps && block.memory.is_host()).then_some(index)
}

/// How much of a block is in memory. One that is too large to ask about is left unexplained.
fn written(block: &LiveBlock) -> u64 {
    match block.size {
        ..WORTH_ASKING => block.size as u64,
        WORTH_ASKING..=LARGEST_ASKED => resident_bytes(block) as u64,
        _ => 0,
    }
}

fn resident_in(range: Range<usize>) -> u64 {
    match range.len() {
        ..WORTH_ASKING => range.len() as u64,
        _ => os::resident_parts(range).map(|part| part.len() as u64).sum(),
    }
}
