//! The records of all live blocks. Leaks, the peak and the census are all read from them.
//!
//! There are three tables, which differ in how a block's record is found again when it is freed.

pub(crate) mod foreign;
pub(crate) mod large;
mod live_block;
mod record;
pub(crate) mod small;
pub(crate) mod tag;

use leakfinder_recording::Memory;

pub use self::live_block::LiveBlock;
pub use self::record::Address;
pub(crate) use self::record::{EPOCHS, Record};
use crate::own::OwnMemory;

impl LiveBlock {
    /// True if the block is still allocated. It may have been freed since this value was made.
    pub fn is_live(&self) -> bool {
        let now = match self.memory {
            Memory::Heap if self.size < large::SIZE => small::block_at(self.index),
            Memory::Heap => large::block_at(self.address),
            _ => foreign::block_at(self.address),
        };
        now == Some(*self)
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
