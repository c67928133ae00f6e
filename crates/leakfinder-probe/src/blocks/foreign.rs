//! The records of the blocks that hooks see: those of `malloc`, `mmap` and the CUDA driver.
//!
//! C may not be given a block with a trailer, so these are in hash tables by address. Their locks
//! are taken only under [`OwnMemory`], so what the tables allocate never comes back to them.

use std::collections::{BTreeMap, TryReserveError};

use leakfinder_recording::Memory;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::live_block::LiveBlock;
use super::record::{Address, Record};
use crate::os::lock::Lock;
use crate::own::OwnMemory;
use crate::own::list::spread;

/// Threads seldom meet in one of this many tables.
const SHARDS: usize = 64;

type Shard = Lock<FxHashMap<Address, ForeignRecord>>;

static TABLES: [Shard; SHARDS] =
    [const { Lock::new(FxHashMap::with_hasher(FxBuildHasher)) }; SHARDS];

/// The length of each mapping that has a record, by its inverted start. Any part of a mapping may
/// be unmapped, so they are also needed in order.
pub(crate) static MAPPING_LENGTHS: Lock<BTreeMap<usize, usize>> = Lock::new(BTreeMap::new());

/// The same for anonymous mappings that were made without write access, and may be given it later.
pub(crate) static RESERVATION_LENGTHS: Lock<BTreeMap<usize, usize>> = Lock::new(BTreeMap::new());

/// Which of a device's counters include a block.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(not(all(has_hooks, feature = "cuda")), allow(dead_code))]
pub(crate) enum Backing {
    Plain,
    /// A pool gave it out, or it belongs to a graph.
    Pooled,
    /// It was made with `cuMemCreate`, and outlives its context.
    Virtual,
    /// It is the program's own memory, which the driver was asked to pin.
    Registered,
    /// It moves between the host and the device, and is in no counter.
    Managed,
}

#[derive(Clone, Copy)]
pub(crate) struct ForeignRecord {
    pub(crate) memory: Memory,
    pub(crate) backing: Backing,
    pub(crate) record: Record,
}

/// Blocks that lie close together are likely one thread's, so they share a table.
fn shard(address: Address) -> &'static Shard {
    &TABLES[spread(address.get() as u64 >> 16, SHARDS)]
}

/// Returns the record that had the address, and fails if memory is out.
pub(crate) fn insert(
    address: Address,
    record: ForeignRecord,
) -> Result<Option<ForeignRecord>, TryReserveError> {
    let (_own, mut table) = (OwnMemory::enter(), shard(address).lock());
    table.try_reserve(1)?;
    Ok(table.insert(address, record))
}

pub(crate) fn remove(address: Address) -> Option<ForeignRecord> {
    let _own = OwnMemory::enter();
    shard(address).lock().remove(&address)
}

/// The addresses of all blocks whose records are `wanted`.
#[cfg(all(has_hooks, feature = "cuda"))]
pub(crate) fn addresses(wanted: impl Fn(&ForeignRecord) -> bool) -> Vec<Address> {
    let (_own, mut addresses) = (OwnMemory::enter(), Vec::new());
    for shard in &TABLES {
        addresses.extend(shard.lock().iter().filter(|found| wanted(found.1)).map(|found| *found.0));
    }
    addresses
}

pub(super) fn block_at(address: Address) -> Option<LiveBlock> {
    let _own = OwnMemory::enter();
    let found = *shard(address).lock().get(&address)?;
    Some(LiveBlock::new(found.memory, address, 0, found.record))
}

pub(super) fn for_each(each: &mut dyn FnMut(&LiveBlock)) {
    for shard in &TABLES {
        for (&address, found) in shard.lock().iter() {
            each(&LiveBlock::new(found.memory, address, 0, found.record));
        }
    }
}

/// # Safety
/// As for [`Lock::recover`].
pub(crate) unsafe fn recover() {
    for lengths in [&MAPPING_LENGTHS, &RESERVATION_LENGTHS] {
        // SAFETY: passed on to the caller.
        unsafe { lengths.recover(BTreeMap::new()) };
    }
    for shard in &TABLES {
        // SAFETY: passed on to the caller.
        unsafe { shard.recover(FxHashMap::with_hasher(FxBuildHasher)) };
    }
}
