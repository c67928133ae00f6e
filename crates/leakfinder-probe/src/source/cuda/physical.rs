//! The driver's virtual memory: a block lives until its handle is released and it is mapped nowhere.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use leakfinder_recording::Memory;

use super::driver::HOOK_WAS_CALLED;
use crate::blocks::foreign::Backing;
use crate::os::lock::Lock;
use crate::own::OwnMemory;
use crate::source::foreign;

/// Handles and addresses are inverted, so that a scan does not find these copies. A forked child
/// cannot use the driver, and so never takes this lock.
static BLOCKS: Lock<Blocks> =
    Lock::new(Blocks { by_handle: BTreeMap::new(), mappings: BTreeMap::new() });

struct Blocks {
    /// Those whose handle has not been released.
    by_handle: BTreeMap<u64, Block>,
    /// The handle behind each address.
    mappings: BTreeMap<u64, u64>,
}

struct Block {
    memory: Memory,
    size: usize,
    /// How many times the handle is still to be released.
    users: u32,
}

fn with_blocks<T>(action: impl FnOnce(&mut Blocks) -> T) -> T {
    let _own = OwnMemory::enter();
    action(&mut BLOCKS.lock())
}

pub(super) fn created(handle: u64, memory: Memory, size: usize) {
    foreign::born(memory, handle as usize, size, Backing::Virtual);
    with_blocks(|blocks| blocks.by_handle.insert(!handle, Block { memory, size, users: 1 }));
    HOOK_WAS_CALLED.store(true, Relaxed);
}

pub(super) fn retained(handle: u64) {
    with_blocks(|blocks| blocks.by_handle.get_mut(&!handle).map(|block| block.users += 1));
}

pub(super) fn mapped(handle: u64, start: u64) {
    with_blocks(|blocks| blocks.mappings.insert(!start, !handle));
}

/// A block that is still mapped is known by its address from now on, as it is to the program.
pub(super) fn releasing(handle: u64) {
    let has_other_users = with_blocks(|blocks| {
        blocks.by_handle.get_mut(&!handle).is_some_and(|block| {
            block.users = block.users.saturating_sub(1);
            block.users > 0
        })
    });
    if has_other_users {
        return;
    }
    foreign::dying(handle as usize);
    let still_mapped = with_blocks(|blocks| {
        let block = blocks.by_handle.remove(&!handle)?;
        let mapping = blocks.mappings.iter_mut().find(|mapping| *mapping.1 == !handle)?;
        *mapping.1 = 0;
        Some((!*mapping.0, block))
    });
    if let Some((start, Block { memory, size, .. })) = still_mapped {
        foreign::born(memory, start as usize, size, Backing::Virtual);
    }
}

pub(super) fn unmapping(range: Range<u64>) {
    let take_one = |blocks: &mut Blocks| {
        let (&key, _) = blocks.mappings.range(..=!range.start).next_back()?;
        range.contains(&!key).then(|| blocks.mappings.remove(&key)).map(|_| !key)
    };
    while let Some(start) = with_blocks(take_one) {
        foreign::dying(start as usize);
    }
}
