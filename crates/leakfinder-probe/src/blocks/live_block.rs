//! A block as the readers of the records see it.

use leakfinder_recording::Memory;

use super::record::{Address, Record};
use super::tag::Tag;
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
    pub(super) index: u32,
}

impl LiveBlock {
    #[inline]
    pub(crate) fn new(memory: Memory, address: Address, index: u32, record: Record) -> Self {
        let Record { size, tag, site, epoch, may_hold_pointers } = record;
        Self { address, size, memory, site, may_hold_pointers, tag, epoch, index }
    }

    /// Whether both were born in one run of a step, so that they have the same origin and age.
    #[inline]
    pub fn is_born_with(&self, other: &Self) -> bool {
        self.tag == other.tag && self.memory == other.memory
    }
}
