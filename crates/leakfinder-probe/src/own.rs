//! Keeps the finder's own memory out of its figures.

use std::cell::Cell;
use std::hint::black_box;
use std::marker::PhantomData;
use std::sync::OnceLock;

use crate::arena;
use crate::slot::{self, OWN, Slot};
use crate::tag::Tag;

thread_local! {
    static DEPTH: Cell<u32> = const { Cell::new(0) };
}

/// While it lives, what this thread allocates is the finder's own: in no account, and never
/// traced. That also keeps the allocator from re-entering its slow paths.
#[derive(Debug)]
pub struct OwnMemory(PhantomData<*const ()>);

impl OwnMemory {
    /// Begins the stretch. Stretches may nest.
    #[inline]
    #[must_use]
    pub fn enter() -> Self {
        DEPTH.set(DEPTH.get() + 1);
        slot::set_active(None);
        Self(PhantomData)
    }

    #[inline]
    pub(crate) fn is_entered() -> bool {
        DEPTH.get() > 0
    }
}

impl Drop for OwnMemory {
    #[inline]
    fn drop(&mut self) {
        DEPTH.set(DEPTH.get() - 1);
        if !Self::is_entered() {
            slot::set_active(slot::exclusive_home());
        }
    }
}

/// What glibc spends on a block and its tag. Own memory is counted so, to cancel exactly in
/// `malloc`'s total.
pub(crate) fn footprint(size: usize) -> usize {
    (size + Tag::room(size) + 8).next_multiple_of(16).max(32)
}

/// The part of [`own_memory`] that came from the program's allocator.
pub fn own_in_allocator() -> i64 {
    Slot::at(OWN).live().bytes
}

/// The memory that the finder's own blocks take up, in all threads.
pub fn own_memory() -> u64 {
    own_in_allocator().max(0) as u64 + arena::extent() as u64
}

/// Whether [`Allocator`](crate::Allocator) is the global allocator.
#[inline]
pub fn allocator_installed() -> bool {
    static INSTALLED: OnceLock<bool> = OnceLock::new();
    *INSTALLED.get_or_init(|| {
        let _own = OwnMemory::enter();
        let _probe = black_box(Box::new(0_u8));
        own_memory() > 0
    })
}
