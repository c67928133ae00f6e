//! The global allocator, which gives each of Rust's blocks a record.

mod records;

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::hint::black_box;
use std::ptr::NonNull;
use std::sync::OnceLock;

use leakfinder_recording::Memory;

use self::records::{
    admit, admit_on_any_thread, count_death_on_any_thread, mark_unrecorded, padded, store_record,
    take_record, wipe,
};
use super::{book, dying_tensor, failure};
use crate::blocks::{self, Address, large, small};
use crate::ledger::slot;
use crate::os::bypass::unhooked;
use crate::os::lock::once;
use crate::own::{OwnMemory, arena};
use crate::scan::spare;
use crate::source::fork;
use crate::{os, stack};

/// Wraps an allocator, and records the call stack, the step and the iteration of every block.
///
/// A live block under 64 KiB costs 24 bytes: 4 behind it, and 20 in a table. The common path takes
/// no lock, and does not unwind. Every call reaches the wrapped allocator.
///
/// ```
/// # use leakfinder_probe as leakfinder;
/// #[global_allocator]
/// static ALLOC: leakfinder::Allocator = leakfinder::Allocator::system();
/// ```
#[derive(Debug, Default)]
pub struct Allocator<A = System> {
    inner: A,
}

impl Allocator {
    /// Wraps the system's allocator.
    pub const fn system() -> Self {
        Self { inner: System }
    }
}

impl<A> Allocator<A> {
    /// Wraps another allocator, such as jemalloc or mimalloc.
    ///
    /// ```
    /// # use leakfinder_probe as leakfinder;
    /// # use std::alloc::System as Jemalloc;
    /// #[global_allocator]
    /// static ALLOC: leakfinder::Allocator<Jemalloc> = leakfinder::Allocator::new(Jemalloc);
    /// # fn main() {}
    /// ```
    pub const fn new(inner: A) -> Self {
        Self { inner }
    }
}

// SAFETY: every block comes from `inner` or the arena with the caller's alignment and room for a
// trailer, and goes back there with that layout. The caller never sees the trailer. Nothing unwinds.
unsafe impl<A: GlobalAlloc> GlobalAlloc for Allocator<A> {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        self.allocate::<false>(layout)
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        self.allocate::<true>(layout)
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: passed on to the caller.
        unsafe { self.free(block, layout) }
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        // SAFETY: the caller vouches for the block, and for `new_size`.
        unsafe {
            self.resize(block, layout, Layout::from_size_align_unchecked(new_size, layout.align()))
        }
    }
}

impl<A: GlobalAlloc> Allocator<A> {
    #[inline(never)]
    fn allocate<const ZEROED: bool>(&self, layout: Layout) -> *mut u8 {
        let is_usual = layout.size() < large::SIZE && !OwnMemory::is_entered();
        let Some(slot) = slot::home().filter(|_| is_usual) else {
            return self.allocate_slowly(layout, ZEROED);
        };
        let site = stack::current_site();
        let block = self.ask_inner(layout, ZEROED);
        if block.is_null() {
            return self.allocate_slowly(layout, ZEROED);
        }
        // SAFETY: the block is new, and has room for a trailer.
        unsafe {
            if !ZEROED {
                wipe(block, layout, 0);
            }
            admit(block, layout, Some(slot), site);
        }
        block
    }

    /// Handles large blocks, the finder's own, a thread's first and last, and failures.
    #[cold]
    #[inline(never)]
    fn allocate_slowly(&self, layout: Layout, is_zeroed: bool) -> *mut u8 {
        fork::watch_forks();
        let filled = if is_zeroed { layout.size() } else { 0 };
        let in_arena = |allocate: fn(Layout) -> Option<NonNull<u8>>| {
            let block = OwnMemory::is_entered().then(|| allocate(padded(layout)))??.as_ptr();
            // SAFETY: the block is new, and has room for a trailer.
            unsafe {
                block.write_bytes(0, filled);
                mark_unrecorded(block, layout.size(), small::NO_RECORD);
            }
            Some(block)
        };
        if let Some(block) = in_arena(arena::allocate) {
            return block;
        }
        let ask = || self.ask_inner(layout, is_zeroed);
        let mut block = ask();
        if block.is_null() {
            block = after_failure(layout.size(), &ask);
        }
        if block.is_null() {
            return in_arena(arena::allocate_as_last_resort).unwrap_or(block);
        }
        // SAFETY: as above.
        unsafe { admit_on_any_thread(block, layout, filled) };
        block
    }

    #[inline(always)]
    fn ask_inner(&self, layout: Layout, is_zeroed: bool) -> *mut u8 {
        // SAFETY: the padded layout is not empty.
        unhooked(|| unsafe {
            match is_zeroed {
                true => self.inner.alloc_zeroed(padded(layout)),
                false => self.inner.alloc(padded(layout)),
            }
        })
    }

    /// # Safety
    /// As for [`GlobalAlloc::dealloc`].
    #[inline(never)]
    unsafe fn free(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller passes a block of ours with its layout.
        unsafe {
            if layout.size() < large::SIZE
                && slot::home().is_some()
                && !dying_tensor::is_followed()
                && let Some(record) = small::remove(block, layout.size())
            {
                book::count_death(Memory::Heap, &record);
                return unhooked(|| self.inner.dealloc(block, padded(layout)));
            }
            self.free_slowly(block, layout);
        }
    }

    /// # Safety
    /// As for [`GlobalAlloc::dealloc`].
    #[cold]
    #[inline(never)]
    unsafe fn free_slowly(&self, block: *mut u8, layout: Layout) {
        // SAFETY: as in `free`.
        unsafe {
            if arena::contains(block.addr()) {
                return arena::free(block, padded(layout));
            }
            if dying_tensor::is_followed() && !OwnMemory::is_entered() {
                dying_tensor::block_freed(block, layout);
            }
            if let Some(record) = take_record(block, layout.size()) {
                count_death_on_any_thread(&record);
                if record.size >= large::SIZE && !OwnMemory::is_entered() {
                    dying_tensor::buffer_freed(Memory::Heap, Address::new(block.addr()), &record);
                }
            }
            unhooked(|| self.inner.dealloc(block, padded(layout)));
        }
    }

    /// # Safety
    /// As for [`GlobalAlloc::realloc`].
    #[inline(never)]
    unsafe fn resize(&self, block: *mut u8, layout: Layout, new_layout: Layout) -> *mut u8 {
        // SAFETY: as in `free` for the old block, and in `allocate` for the new one.
        unsafe {
            if arena::contains(block.addr()) {
                return self.move_by_copy(block, layout, new_layout);
            }
            // The record goes first: once the block has moved, another thread may get its address.
            let old = Cell::new(None);
            let ask = || {
                old.set(take_record(block, layout.size()));
                let new_size = padded(new_layout).size();
                let moved = unhooked(|| self.inner.realloc(block, padded(layout), new_size));
                if let Some(record) = old.get().filter(|_| moved.is_null()) {
                    store_record(block, record);
                }
                moved
            };
            let mut moved = ask();
            if moved.is_null() {
                moved = after_failure(new_layout.size(), &ask);
            }
            if moved.is_null() && OwnMemory::is_entered() {
                return self.move_by_copy(block, layout, new_layout);
            }
            if moved.is_null() {
                return moved;
            }
            if let Some(record) = old.get() {
                count_death_on_any_thread(&record);
            }
            let filled = layout.size().min(new_layout.size());
            admit_on_any_thread(moved, new_layout, filled);
            let is_from_an_earlier_step =
                old.get().zip(slot::home()).is_some_and(|(old, slot)| old.tag != slot.tag());
            if is_from_an_earlier_step
                && let Some(regrown) = blocks::heap_block(moved, new_layout.size())
            {
                spare::mark(moved, &regrown, filled);
            }
            moved
        }
    }

    /// # Safety
    /// As for [`GlobalAlloc::realloc`].
    #[cold]
    #[inline(never)]
    unsafe fn move_by_copy(&self, block: *mut u8, layout: Layout, new_layout: Layout) -> *mut u8 {
        let moved = self.allocate_slowly(new_layout, false);
        if !moved.is_null() {
            // SAFETY: both blocks are live and large enough, and the caller gives up the old one.
            unsafe {
                moved.copy_from_nonoverlapping(block, layout.size().min(new_layout.size()));
                self.free_slowly(block, layout);
            }
        }
        moved
    }
}

/// Reports that a request for `size` has failed, and returns what `ask` gives if it is asked again.
#[cold]
#[inline(never)]
fn after_failure(size: usize, ask: &dyn Fn() -> *mut u8) -> *mut u8 {
    let mut block = std::ptr::null_mut();
    failure::report(Memory::Heap, size, &mut || {
        block = ask();
        !block.is_null()
    });
    block
}

/// Whether Rust's blocks come from the `malloc` that [`os::malloc`] counts.
pub fn rust_uses_malloc() -> bool {
    // Larger than our arena and the blocks that glibc adapts its thresholds to. It is never touched.
    const PROBE: usize = 33 << 20;
    static ANSWER: OnceLock<bool> = OnceLock::new();
    *once(&ANSWER, || {
        let _own = OwnMemory::enter();
        let Some(before) = os::malloc() else { return false };
        let mut probe = Vec::<u8>::new();
        let refused = probe.try_reserve_exact(PROBE).is_err();
        black_box(&probe);
        refused || os::malloc().is_some_and(|now| now.in_use > before.in_use + PROBE as u64 / 2)
    })
}
