//! Bytes and blocks, as a value and as a counter.

use std::iter::Sum;
use std::ops::{Add, AddAssign, Neg};
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;

/// Bytes, and the blocks that they are in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Amount {
    /// The bytes asked for, without any allocator's overhead.
    pub bytes: i64,
    /// The number of blocks.
    pub blocks: i64,
}

impl Amount {
    #[inline]
    pub(crate) fn block(size: usize) -> Self {
        Self { bytes: size as i64, blocks: 1 }
    }
}

impl Add for Amount {
    type Output = Self;

    #[inline]
    fn add(self, other: Self) -> Self {
        Self {
            bytes: self.bytes.wrapping_add(other.bytes),
            blocks: self.blocks.wrapping_add(other.blocks),
        }
    }
}

impl AddAssign for Amount {
    #[inline]
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl Neg for Amount {
    type Output = Self;

    #[inline]
    fn neg(self) -> Self {
        Self { bytes: self.bytes.wrapping_neg(), blocks: self.blocks.wrapping_neg() }
    }
}

impl Sum for Amount {
    fn sum<I: Iterator<Item = Self>>(amounts: I) -> Self {
        amounts.fold(Self::default(), Add::add)
    }
}

/// Adds without a locked instruction, which is exact while only one thread writes. Returns the sum.
#[inline]
pub(crate) fn add_as_owner(counter: &AtomicI64, value: i64) -> i64 {
    let sum = counter.load(Relaxed).wrapping_add(value);
    counter.store(sum, Relaxed);
    sum
}

/// An amount that any thread may read.
#[derive(Default)]
pub(crate) struct Tally {
    bytes: AtomicI64,
    blocks: AtomicI64,
}

impl Tally {
    pub(crate) const fn new() -> Self {
        Self { bytes: AtomicI64::new(0), blocks: AtomicI64::new(0) }
    }

    #[inline]
    pub(crate) fn get(&self) -> Amount {
        Amount { bytes: self.bytes.load(Relaxed), blocks: self.blocks.load(Relaxed) }
    }

    #[inline]
    pub(crate) fn clear(&self) {
        self.bytes.store(0, Relaxed);
        self.blocks.store(0, Relaxed);
    }

    /// Returns the bytes.
    #[inline]
    pub(crate) fn add_as_owner(&self, amount: Amount) -> i64 {
        add_as_owner(&self.blocks, amount.blocks);
        add_as_owner(&self.bytes, amount.bytes)
    }

    pub(crate) fn add_from_any_thread(&self, amount: Amount) {
        self.bytes.fetch_add(amount.bytes, Relaxed);
        self.blocks.fetch_add(amount.blocks, Relaxed);
    }
}
