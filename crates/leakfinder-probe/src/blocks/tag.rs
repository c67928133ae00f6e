//! The part of a record that says in which step and iteration a block was born.

/// From the lowest bit: an entry, which leads to the block's account, the time of its birth, and
/// whether a loop was running on its thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub(crate) struct Tag(pub(crate) u64);

pub(crate) const ENTRY_BITS: u32 = 22;
const BIRTH_BITS: u32 = 40;
const BIRTH: u64 = ((1 << BIRTH_BITS) - 1) << ENTRY_BITS;
const IN_LOOP: u64 = 1 << 62;

impl Tag {
    /// Of a block that is in no account.
    pub(crate) const UNCOUNTED: Self = Self(0);
    /// Of the finder's own blocks.
    pub(crate) const OWN: Self = Self(1);
    /// The entries before this one stand for the tags above.
    pub(crate) const FIRST_ENTRY: usize = 2;

    #[inline]
    pub(crate) fn new(entry: usize, birth: u64) -> Self {
        Self(entry as u64).born_at(birth)
    }

    #[inline]
    pub(crate) fn entry(self) -> usize {
        self.0 as usize % (1 << ENTRY_BITS)
    }

    #[inline]
    pub(crate) fn birth(self) -> u64 {
        (self.0 & BIRTH) >> ENTRY_BITS
    }

    #[inline]
    pub(crate) fn born_at(self, birth: u64) -> Self {
        Self(self.0 & !BIRTH | birth << ENTRY_BITS & BIRTH)
    }

    #[inline]
    pub(crate) fn is_in_loop(self) -> bool {
        self.0 & IN_LOOP != 0
    }

    #[inline]
    pub(crate) fn in_loop(self) -> Self {
        Self(self.0 | IN_LOOP)
    }

    pub(crate) fn out_of_loop(self) -> Self {
        Self(self.0 & !IN_LOOP)
    }
}
