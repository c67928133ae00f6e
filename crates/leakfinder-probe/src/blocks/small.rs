//! The records of the heap's small blocks: 20 bytes each, and a trailer of 4 behind the block.
//!
//! The trailer is the index of the record. A record belongs to no thread: whoever frees a block
//! keeps its record in a free list of its own. Threads exchange whole lists through a pool, which
//! a thread locks only when its list runs out or overflows: usually once in [`LIST_LEN`] blocks.

use std::cell::Cell;
use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicU32, AtomicU64};

use leakfinder_recording::Memory;

use super::large;
use super::live_block::LiveBlock;
use super::record::{Address, Record};
use crate::os::lock::Lock;
use crate::own::bump;
use crate::prefetch::prefetch;

pub(crate) const TRAILER_SIZE: usize = size_of::<u32>();
/// The trailer of a block that has no record. It also ends a free list.
pub(crate) const NO_RECORD: u32 = 0;
/// The trailer of a block of the finder's own.
pub(crate) const OWN_BLOCK: u32 = u32::MAX;

const CHUNK_LEN: usize = 1 << 16;
/// Room for a billion live blocks.
const MAX_CHUNKS: usize = 1 << 14;
/// A thread has two lists of this length at most, which is 40 KiB of records.
const LIST_LEN: u32 = 1024;
/// New records are handed out in small runs, so that an idle thread holds few.
const RUN_LEN: u32 = 64;
const SIZE_BITS: u32 = large::SIZE.ilog2();

static CHUNKS: [AtomicPtr<Chunk>; MAX_CHUNKS] =
    [const { AtomicPtr::new(ptr::null_mut()) }; MAX_CHUNKS];
/// The records before this index have been handed out. Those of the first run never are.
static END: AtomicU32 = AtomicU32::new(RUN_LEN);
/// The first of the lists that no thread has.
static POOL: Lock<FreeList> = Lock::new(FreeList::EMPTY);
/// How many those are. It spares a thread whose heap is growing the lock of an empty pool.
static POOLED_LISTS: AtomicU32 = AtomicU32::new(0);

thread_local! {
    static FREE: Cell<FreeList> = const { Cell::new(FreeList::EMPTY) };
    /// A full list in reserve, so that a thread at the edge of one does not keep going to the pool.
    static RESERVE: Cell<FreeList> = const { Cell::new(FreeList::EMPTY) };
}

/// The sites lie apart, since padding would otherwise add 4 bytes to each record.
struct Chunk {
    words: [[AtomicU64; 2]; CHUNK_LEN],
    sites: [AtomicU32; CHUNK_LEN],
}

/// The memory of one record.
#[derive(Clone, Copy)]
struct Cells {
    /// The block's address and size, inverted. It is 0 in a free record.
    extent: &'static AtomicU64,
    /// In a free record, the low half is the next of its list. In the first record of a list in the
    /// pool, the high half and `site` describe the next list.
    birth: &'static AtomicU64,
    site: &'static AtomicU32,
}

#[derive(Clone, Copy)]
struct FreeList {
    first: u32,
    len: u32,
}

impl FreeList {
    const EMPTY: Self = Self { first: NO_RECORD, len: 0 };
}

impl Cells {
    /// Any index may be asked for: a block that C has made has no trailer, but is read as if it had.
    #[inline(always)]
    fn at(index: u32) -> Option<Self> {
        let index = index as usize;
        // SAFETY: a chunk is null, or stays mapped. All zeroes is a valid `Chunk`.
        let chunk = unsafe { CHUNKS.get(index / CHUNK_LEN)?.load(Acquire).as_ref()? };
        Some(chunk.cells(index % CHUNK_LEN))
    }

    /// Starts to load the record. `extent` shares a cache line with `birth`.
    #[inline(always)]
    fn prefetch(self) {
        prefetch(self.birth);
        prefetch(self.site);
    }

    #[inline(always)]
    fn block(self, index: u32) -> Option<LiveBlock> {
        let extent = self.extent.load(Acquire);
        let packed = (self.birth.load(Acquire), self.site.load(Acquire));
        // Another thread may have freed the block meanwhile, and written a link over its birth.
        if extent == 0 || self.extent.load(Relaxed) != extent {
            return None;
        }
        let (address, size) = (!extent >> SIZE_BITS, !extent % (1 << SIZE_BITS));
        let record = Record::unpack(size as usize, packed);
        Some(LiveBlock::new(Memory::Heap, Address::new(address as usize), index, record))
    }
}

impl Chunk {
    #[inline(always)]
    fn cells(&'static self, offset: usize) -> Cells {
        let [extent, birth] = &self.words[offset];
        Cells { extent, birth, site: &self.sites[offset] }
    }
}

#[inline(always)]
fn extent_of(block: *mut u8, size: usize) -> u64 {
    !((block.addr() as u64) << SIZE_BITS | size as u64)
}

/// # Safety
/// The four bytes behind the block's `size` can be read.
#[inline(always)]
pub(crate) unsafe fn trailer(block: *mut u8, size: usize) -> u32 {
    // SAFETY: passed on to the caller.
    unsafe { block.add(size).cast::<u32>().read_unaligned() }
}

/// # Safety
/// `block` is unshared, and has room for a trailer behind its `size`.
#[inline(always)]
pub(crate) unsafe fn set_trailer(block: *mut u8, size: usize, trailer: u32) {
    // SAFETY: passed on to the caller.
    unsafe { block.add(size).cast::<u32>().write_unaligned(trailer) }
}

/// Gives a block its record and its trailer. Returns `false` if there is no memory for a record.
///
/// # Safety
/// As for [`set_trailer`].
#[inline(always)]
pub(crate) unsafe fn insert(block: *mut u8, record: Record) -> bool {
    let mut free = FREE.get();
    if free.len == 0 {
        free = refill();
    }
    // SAFETY: passed on to the caller.
    unsafe { set_trailer(block, record.size, free.first) };
    let Some(cells) = Cells::at(free.first).filter(|_| free.len > 0) else { return false };
    let next_index = cells.birth.load(Relaxed) as u32;
    FREE.set(FreeList { first: next_index, len: free.len - 1 });
    // The next allocation will use the next free record, which may have left the caches.
    if let Some(next) = Cells::at(next_index) {
        next.prefetch();
    }
    let (birth, site) = record.pack();
    cells.birth.store(birth, Relaxed);
    cells.site.store(site, Relaxed);
    cells.extent.store(extent_of(block, record.size), Release);
    true
}

/// Takes a block's record away. A block that was freed before has none, and nor has one of C's.
///
/// # Safety
/// As for [`trailer`].
#[inline(always)]
pub(crate) unsafe fn remove(block: *mut u8, size: usize) -> Option<Record> {
    // SAFETY: passed on to the caller.
    let index = unsafe { trailer(block, size) };
    let cells = Cells::at(index)?;
    if cells.extent.load(Relaxed) != extent_of(block, size) {
        return None;
    }
    let record = Record::unpack(size, (cells.birth.load(Relaxed), cells.site.load(Relaxed)));
    let mut free = FREE.get();
    if free.len >= LIST_LEN {
        give_to_pool(RESERVE.replace(free));
        free = FreeList::EMPTY;
    }
    cells.extent.store(0, Relaxed);
    cells.birth.store(free.first.into(), Release);
    FREE.set(FreeList { first: index, len: free.len + 1 });
    Some(record)
}

/// A list for a thread that has used its own up. It is empty if memory has run out.
#[cold]
fn refill() -> FreeList {
    let reserve = RESERVE.replace(FreeList::EMPTY);
    if reserve.len > 0 {
        return reserve;
    }
    take_from_pool().or_else(new_run).unwrap_or(FreeList::EMPTY)
}

fn take_from_pool() -> Option<FreeList> {
    if POOLED_LISTS.load(Relaxed) == 0 {
        return None;
    }
    let mut pool = POOL.lock();
    let head = Cells::at(pool.first).filter(|_| pool.len > 0)?;
    let next =
        FreeList { first: head.site.load(Relaxed), len: (head.birth.load(Relaxed) >> 32) as u32 };
    POOLED_LISTS.fetch_sub(1, Relaxed);
    Some(std::mem::replace(&mut pool, next))
}

#[cold]
fn give_to_pool(list: FreeList) {
    let Some(head) = Cells::at(list.first).filter(|_| list.len > 0) else { return };
    let mut pool = POOL.lock();
    let next = std::mem::replace(&mut *pool, list);
    let link = head.birth.load(Relaxed) as u32;
    head.birth.store(u64::from(next.len) << 32 | u64::from(link), Relaxed);
    head.site.store(next.first, Relaxed);
    POOLED_LISTS.fetch_add(1, Relaxed);
}

fn new_run() -> Option<FreeList> {
    let mut first = END.load(Relaxed);
    loop {
        let chunk = CHUNKS.get(first as usize / CHUNK_LEN)?;
        if chunk.load(Acquire).is_null() {
            // If another thread is quicker, this mapping stays untouched and takes no memory.
            let new = bump::sparse(size_of::<Chunk>())?.cast().as_ptr();
            _ = chunk.compare_exchange(ptr::null_mut(), new, Release, Relaxed);
        }
        match END.compare_exchange(first, first + RUN_LEN, Relaxed, Relaxed) {
            Ok(_) => break,
            Err(end) => first = end,
        }
    }
    for index in first..first + RUN_LEN - 1 {
        Cells::at(index)?.birth.store(u64::from(index) + 1, Relaxed);
    }
    bump::count_in_use(RUN_LEN as usize * size_of::<Chunk>() / CHUNK_LEN);
    Some(FreeList { first, len: RUN_LEN })
}

/// Hands this thread's free records to the pool, because the thread may be about to end.
pub(crate) fn give_up_free_records() {
    give_to_pool(FREE.replace(FreeList::EMPTY));
    give_to_pool(RESERVE.replace(FreeList::EMPTY));
}

pub(super) fn block_at(index: u32) -> Option<LiveBlock> {
    Cells::at(index)?.block(index)
}

#[inline]
pub(super) fn for_each(mut each: impl FnMut(&LiveBlock)) {
    let end = END.load(Relaxed) as usize;
    for (first, chunk) in (0..end).step_by(CHUNK_LEN).zip(&CHUNKS) {
        // SAFETY: as in `Cells::at`.
        let Some(chunk) = (unsafe { chunk.load(Acquire).as_ref() }) else { continue };
        for offset in 0..CHUNK_LEN.min(end - first) {
            if let Some(block) = chunk.cells(offset).block((first + offset) as u32) {
                each(&block);
            }
        }
    }
}

/// # Safety
/// As for [`Lock::recover`].
pub(crate) unsafe fn recover() {
    // SAFETY: passed on to the caller.
    unsafe { POOL.recover(FreeList::EMPTY) };
}
