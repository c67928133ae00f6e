//! The eight bytes that say where a block was born.

use std::sync::atomic::Ordering::Relaxed;

use crate::large;

/// The thread, the finder and the stretch of the loop in which a block was allocated.
///
/// From the lowest bit: an entry of the thread's book, the book's generation, the thread's slot,
/// and whether the block is in the registry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub(crate) struct Tag(pub(crate) u64);

const ENTRY_BITS: u32 = 22;
const GENERATION_BITS: u32 = 30;
const SLOT_BITS: u32 = 10;
const SLOT_SHIFT: u32 = ENTRY_BITS + GENERATION_BITS;
const TRACED: u64 = 1 << 63;

pub(crate) const ENTRIES: usize = 1 << ENTRY_BITS;
pub(crate) const SLOTS: usize = 1 << SLOT_BITS;

impl Tag {
    /// The tag of a thread's blocks while it runs no finder.
    pub(crate) const fn of_slot(slot: usize) -> Self {
        Self((slot as u64) << SLOT_SHIFT)
    }

    /// How many bytes a block of `size` needs for its tag, which follows it to keep it aligned.
    #[inline]
    pub(crate) fn room(size: usize) -> usize {
        if size < large::SIZE { size_of::<Self>() } else { 0 }
    }

    /// Reads a block's tag. One that could not be stored reads as the finder's own.
    ///
    /// # Safety
    /// `block` is live, has `size` bytes, and was given a tag.
    #[inline]
    pub(crate) unsafe fn of(block: *mut u8, size: usize) -> Self {
        if size >= large::SIZE {
            return Self(large::cell(block.addr()).map_or(0, |cell| cell.load(Relaxed)));
        }
        // SAFETY: passed on to the caller.
        unsafe { block.add(size).cast::<Self>().read_unaligned() }
    }

    /// # Safety
    /// `block` is unshared, and has `size` bytes and their [`room`](Self::room).
    #[inline]
    pub(crate) unsafe fn give_to(self, block: *mut u8, size: usize) {
        if size < large::SIZE {
            // SAFETY: passed on to the caller.
            unsafe { block.add(size).cast::<Self>().write_unaligned(self) }
        } else if let Some(cell) = large::cell(block.addr()) {
            cell.store(self.0, Relaxed);
        }
    }

    #[inline]
    pub(crate) fn entry(self) -> usize {
        self.0 as usize % ENTRIES
    }

    #[inline]
    pub(crate) fn slot(self) -> usize {
        (self.0 >> SLOT_SHIFT) as usize % SLOTS
    }

    #[inline]
    pub(crate) fn with_entry(self, entry: usize) -> Self {
        Self((self.0 >> ENTRY_BITS << ENTRY_BITS) | entry as u64)
    }

    /// The same slot's tag under its next finder, to which all earlier blocks are simply old.
    pub(crate) fn next_generation(self) -> Self {
        let generation = ((self.0 >> ENTRY_BITS) + 1) % (1 << GENERATION_BITS);
        Self(Self::of_slot(self.slot()).0 | generation << ENTRY_BITS)
    }

    /// Whether all but the entries are equal, so one comparison clears a block for the quick path.
    #[inline]
    pub(crate) fn same_book(self, other: Self) -> bool {
        (self.0 ^ other.0) >> ENTRY_BITS == 0
    }

    pub(crate) fn is_traced(self) -> bool {
        self.0 & TRACED != 0
    }

    pub(crate) fn traced(self) -> Self {
        Self(self.0 | TRACED)
    }

    pub(crate) fn untraced(self) -> Self {
        Self(self.0 & !TRACED)
    }
}
