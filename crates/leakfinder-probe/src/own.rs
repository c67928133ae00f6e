//! Keeps the finder's own memory out of its figures.

pub(crate) mod arena;
mod atomic;
pub(crate) mod bump;
pub(crate) mod list;
pub mod reserve;
pub(crate) mod table;

use std::cell::Cell;
use std::hint::black_box;
use std::marker::PhantomData;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI64};

use crate::os::lock::once;

static HAS_LOST_A_RECORD: AtomicBool = AtomicBool::new(false);
static IN_ALLOCATOR: AtomicI64 = AtomicI64::new(0);

thread_local! {
    static DEPTH: Cell<u32> = const { Cell::new(0) };
}

/// While it lives, what this thread allocates is the finder's own: in no account, and without
/// a record. That also keeps the allocator from re-entering its slow paths.
#[derive(Debug)]
pub struct OwnMemory(PhantomData<*const ()>);

impl OwnMemory {
    /// Begins the stretch. Stretches may nest.
    #[inline]
    #[must_use]
    pub fn enter() -> Self {
        DEPTH.set(DEPTH.get() + 1);
        Self(PhantomData)
    }

    /// Whether this thread is within such a stretch.
    #[inline]
    pub fn is_entered() -> bool {
        DEPTH.get() > 0
    }
}

impl Drop for OwnMemory {
    #[inline]
    fn drop(&mut self) {
        DEPTH.set(DEPTH.get() - 1);
    }
}

/// Counts own blocks of `size` that have come from the program's allocator, or gone back to it.
/// They are counted as glibc spends on them, to cancel exactly in `malloc`'s total.
pub(crate) fn count_in_allocator(blocks: i64, size: usize) {
    let footprint = (size + 8).next_multiple_of(16).max(32);
    IN_ALLOCATOR.fetch_add(blocks * footprint as i64, Relaxed);
}

/// The part of [`own_memory`] that came from the program's allocator.
pub fn own_in_allocator() -> i64 {
    IN_ALLOCATOR.load(Relaxed)
}

/// The memory that the finder's own blocks, records and sites take up, in all threads.
pub fn own_memory() -> u64 {
    own_in_allocator().max(0) as u64 + arena::extent() as u64 + bump::in_use() as u64
}

/// What the finder can still allocate without asking the system.
pub fn own_room() -> u64 {
    arena::room() as u64
}

/// Whether the finder has had to live on its last reserve since this was last asked.
pub fn own_memory_ran_short() -> bool {
    arena::ran_short()
}

pub(crate) fn note_lost_record() {
    HAS_LOST_A_RECORD.store(true, Relaxed);
}

/// Whether a block has gone uncounted, because there was no memory for its record.
pub fn has_lost_records() -> bool {
    HAS_LOST_A_RECORD.load(Relaxed)
}

/// Whether [`Allocator`](crate::Allocator) is the global allocator.
#[inline]
pub fn allocator_installed() -> bool {
    static INSTALLED: OnceLock<bool> = OnceLock::new();
    *once(&INSTALLED, || {
        let _own = OwnMemory::enter();
        let _probe = black_box(Box::new(0_u8));
        own_in_allocator() > 0 || arena::extent() > 0
    })
}
