//! What is known of each block, and how that is packed into two numbers.

use super::tag::Tag;
use crate::stack::{SITE_BITS, SiteId};

/// The epochs of the peak that a record can tell apart.
pub(crate) const EPOCHS: u32 = 1 << (u32::BITS - SITE_BITS);
/// A tag leaves its top bit free.
const MAY_HOLD_POINTERS: u64 = 1 << 63;

/// An address, stored inverted so that a scan never takes the finder's copy for a pointer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Address(pub(super) usize);

impl Address {
    #[inline]
    pub(crate) fn new(address: usize) -> Self {
        Self(!address)
    }

    #[inline]
    pub(crate) fn get(self) -> usize {
        !self.0
    }

    /// The address `bytes` further on.
    pub fn offset(self, bytes: usize) -> Self {
        Self(self.0.wrapping_sub(bytes))
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Record {
    pub(crate) size: usize,
    /// The step and the iteration of the block's birth.
    pub(crate) tag: Tag,
    pub(crate) site: SiteId,
    /// The [peak's](crate::ledger::peak) epoch at the block's birth.
    pub(crate) epoch: u32,
    pub(crate) may_hold_pointers: bool,
}

impl Record {
    /// Stands for a block of the finder's own that has come from the program's allocator.
    pub(crate) fn of_own_block(size: usize) -> Self {
        Self { size, tag: Tag::OWN, site: SiteId::UNKNOWN, epoch: 0, may_hold_pointers: false }
    }

    /// All but the size.
    #[inline(always)]
    pub(super) fn pack(self) -> (u64, u32) {
        let flag = if self.may_hold_pointers { MAY_HOLD_POINTERS } else { 0 };
        (self.tag.0 | flag, self.epoch << SITE_BITS | self.site.0)
    }

    #[inline(always)]
    pub(super) fn unpack(size: usize, (birth, site): (u64, u32)) -> Self {
        Self {
            size,
            tag: Tag(birth & !MAY_HOLD_POINTERS),
            site: SiteId(site % (1 << SITE_BITS)),
            epoch: site >> SITE_BITS,
            may_hold_pointers: birth & MAY_HOLD_POINTERS != 0,
        }
    }
}
