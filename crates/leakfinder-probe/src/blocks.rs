//! The records of all live blocks. Leaks, the peak and the census are all read from them.
//!
//! There are three tables, which differ in how a block's record is found again when it is freed.

pub(crate) mod foreign;
pub(crate) mod large;
mod record;
pub(crate) mod small;
pub(crate) mod tag;

use leakfinder_recording::Memory;

pub use self::record::Address;
pub(crate) use self::record::{EPOCHS, Record};
use self::tag::Tag;
use crate::own::OwnMemory;
use crate::stack::SiteId;

/// A block that was live when its record was read. Holding one keeps nothing alive.
///
/// Two are equal if they are the same block, or were made alike at one address in one run of a step.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct LiveBlock {
    /// Where it begins.
    pub address: Address,
    /// Its size in bytes.
    pub size: usize,
    /// The kind of memory.
    pub memory: Memory,
    /// Where it was allocated.
    pub site: SiteId,
    /// True if a scan should read the block for pointers. On the heap that takes a pointer's
    /// alignment, which the data of most tensors lacks.
    pub may_hold_pointers: bool,
    pub(crate) tag: Tag,
    pub(crate) epoch: u32,
    /// The index of its record, if it is a small block of the heap.
    index: u32,
}

impl LiveBlock {
    #[inline]
    pub(crate) fn new(memory: Memory, address: Address, index: u32, record: Record) -> Self {
        let Record { size, tag, site, epoch, may_hold_pointers } = record;
        Self { address, size, memory, site, may_hold_pointers, tag, epoch, index }
    }

    /// True if the block is still allocated. It may have been freed since this value was made.
    pub fn is_live(&self) -> bool {
        let now = match self.memory {
            Memory::Heap if self.size < large::SIZE => small::block_at(self.index),
            Memory::Heap => large::block_at(self.address),
            _ => foreign::block_at(self.address),
        };
        now == Some(*self)
    }

    /// Whether both were born in one run of a step, so that they have the same origin and age.
    #[inline]
    pub fn is_born_with(&self, other: &Self) -> bool {
        self.tag == other.tag && self.memory == other.memory
    }
}

/// Calls `each` with every live block of every source. Other threads go on meanwhile.
///
/// For memory other than the heap it runs under a lock, so it must not ask whether a block is live.
#[inline]
pub fn live_blocks(mut each: impl FnMut(&LiveBlock)) {
    let _own = OwnMemory::enter();
    large::for_each(&mut each);
    foreign::for_each(&mut each);
    small::for_each(each);
}

/// The block that the [`Allocator`](crate::Allocator) gave for a request of `size`, if it has a record.
///
/// # Safety
/// `start` is that block, and it is live.
pub unsafe fn heap_block(start: *mut u8, size: usize) -> Option<LiveBlock> {
    let address = Address::new(start.addr());
    if size >= large::SIZE {
        return large::block_at(address);
    }
    // SAFETY: passed on to the caller.
    small::block_at(unsafe { small::trailer(start, size) }).filter(|block| block.address == address)
}
