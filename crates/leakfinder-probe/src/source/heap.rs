//! The global allocator: a tag for each block, and arithmetic on the thread's slot.

mod listing;
mod supply;

use std::alloc::{GlobalAlloc, Layout, System};
use std::hint::black_box;
use std::ptr::NonNull;
use std::sync::OnceLock;

use leakfinder_recording::Memory;

use self::supply::Supply;
use super::book;
use crate::lock::once;
use crate::novelty::{self, Event};
use crate::own::OwnMemory;
use crate::tag::Tag;
use crate::{arena, bins, failure, fork, large, os, slot};

/// Wraps an allocator and counts live bytes by where and when they were born.
///
/// Each block under 64 KiB grows by 8 bytes. The common path takes no lock and no stack.
///
/// ```
/// # use leakfinder_probe as leakfinder;
/// #[global_allocator]
/// static ALLOC: leakfinder::Allocator = leakfinder::Allocator::system();
/// ```
#[derive(Debug, Default)]
pub struct Allocator<A = System> {
    inner: Supply<A>,
}

impl Allocator {
    /// Wraps the system's allocator, and has each thread use its small blocks again, which wins back
    /// the time that counting takes. `Allocator::new(System)` passes every call on, as valgrind and the
    /// sanitizers need.
    pub const fn system() -> Self {
        Self { inner: Supply::with_bins() }
    }
}

impl<A> Allocator<A> {
    /// Wraps another allocator, such as jemalloc or mimalloc.
    pub const fn new(inner: A) -> Self {
        Self { inner: Supply::new(inner) }
    }
}

// SAFETY: every block comes from `inner` or the arena with the caller's alignment and room for a
// tag, and goes back there with that layout. The caller never sees the tag. Nothing here unwinds.
unsafe impl<A: GlobalAlloc> GlobalAlloc for Allocator<A> {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let slot = slot::active_or_shut();
        if layout.size() < large::SIZE
            && slot.gate.admits(layout.size())
            && let Some(block) = self.inner.at_hand(padded(layout))
        {
            slot.running.heap.count_allocation(layout.size());
            // SAFETY: the block is new, and has room for a tag.
            unsafe { slot.tag().give_to(block, layout.size()) };
            return block;
        }
        // Most blocks have this alignment, and knowing it spares a quarter of the instructions.
        match layout.align() == align_of::<usize>() {
            // SAFETY: the size is this layout's.
            true => unsafe { self.allocate_words(layout.size()) },
            false => self.allocate_data(layout),
        }
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        self.allocate(layout, Contents::Zeroes)
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        let slot = slot::active_or_shut();
        // SAFETY: the caller passes a live block of ours with its layout, so it has a tag. No slot
        // counts a block of the arena.
        unsafe {
            let size = layout.size();
            // Most blocks are temporaries, which no account ever hears of.
            if size >= large::SIZE || Tag::of(block, size) != slot.tag() {
                return self.dealloc_older(block, layout);
            }
            slot.running.heap.count_free(size);
            self.inner.dealloc(block, padded(layout));
        }
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        let slot = slot::active_or_shut();
        // SAFETY: as in `dealloc` for the old block and in `allocate` for the new one. The caller
        // vouches for `new_size`.
        unsafe {
            let new_layout = Layout::from_size_align_unchecked(new_size, layout.align());
            let is_temporary = layout.size().max(new_size) < large::SIZE
                && slot.gate.admits(novelty::weight(new_layout, Event::Fresh))
                && Tag::of(block, layout.size()) == slot.tag();
            if is_temporary {
                let moved = self.inner.realloc(block, padded(layout), padded(new_layout).size());
                if !moved.is_null() {
                    slot.running.heap.count_free(layout.size());
                    slot.running.heap.count_allocation(new_size);
                    slot.tag().give_to(moved, new_size);
                    return moved;
                }
            }
            self.realloc_slowly(block, layout, new_layout)
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Contents {
    Any,
    Zeroes,
}

// The slow paths do the whole job, so that the quick ones have few registers to save.
impl<A: GlobalAlloc> Allocator<A> {
    #[inline(always)]
    fn allocate(&self, layout: Layout, contents: Contents) -> *mut u8 {
        let slot = slot::active_or_shut();
        if layout.size() >= large::SIZE || !slot.gate.admits(novelty::weight(layout, Event::Fresh))
        {
            return self.allocate_slowly(layout, contents);
        }
        let block = self.ask_inner(layout, contents);
        if block.is_null() {
            return self.allocate_slowly(layout, contents);
        }
        // Read again, which is cheaper than saving it across the call.
        let slot = slot::active_or_shut();
        slot.running.heap.count_allocation(layout.size());
        // SAFETY: the block is new, and has room for a tag.
        unsafe { slot.tag().give_to(block, layout.size()) };
        block
    }

    /// # Safety
    /// `size` is that of a layout which is aligned for a word.
    #[inline(never)]
    unsafe fn allocate_words(&self, size: usize) -> *mut u8 {
        // SAFETY: passed on to the caller.
        self.allocate(
            unsafe { Layout::from_size_align_unchecked(size, align_of::<usize>()) },
            Contents::Any,
        )
    }

    #[inline(never)]
    fn allocate_data(&self, layout: Layout) -> *mut u8 {
        self.allocate(layout, Contents::Any)
    }

    #[cold]
    #[inline(never)]
    fn allocate_slowly(&self, layout: Layout, contents: Contents) -> *mut u8 {
        fork::watch();
        let filled = if contents == Contents::Zeroes { layout.size() } else { 0 };
        let in_arena = |allocate: fn(Layout) -> Option<NonNull<u8>>| {
            let block = OwnMemory::is_entered().then(|| allocate(padded(layout)))??.as_ptr();
            // SAFETY: the block is new, and has room for a tag.
            unsafe {
                block.write_bytes(0, filled);
                Tag::OWN.give_to(block, layout.size());
            }
            Some(block)
        };
        if let Some(block) = in_arena(arena::allocate) {
            return block;
        }
        bins::make_way_for(layout.size());
        let ask = || self.ask_inner(layout, contents);
        let block = Some(ask()).filter(|block| !block.is_null());
        let block = block.unwrap_or_else(|| after_failure(layout.size(), &ask));
        if block.is_null() {
            return in_arena(arena::allocate_as_last_resort).unwrap_or(block);
        }
        // SAFETY: as above.
        unsafe { listing::admit(block, layout, filled, Event::Fresh) };
        block
    }

    #[inline(always)]
    fn ask_inner(&self, layout: Layout, contents: Contents) -> *mut u8 {
        let padded = padded(layout);
        // SAFETY: `padded` is not empty.
        unsafe {
            match contents {
                Contents::Any => self.inner.alloc(padded),
                Contents::Zeroes => self.inner.alloc_zeroed(padded),
            }
        }
    }

    /// # Safety
    /// As for [`GlobalAlloc::dealloc`].
    #[inline(never)]
    unsafe fn dealloc_older(&self, block: *mut u8, layout: Layout) {
        let (slot, size) = (slot::active_or_shut(), layout.size());
        // SAFETY: as in `dealloc`.
        unsafe {
            if size >= large::SIZE
                || !slot.gate.is_open()
                || !slot.count_own_free(Memory::Heap, Tag::of(block, size), size)
            {
                return self.dealloc_slowly(block, layout);
            }
            self.inner.dealloc(block, padded(layout));
        }
    }

    /// # Safety
    /// As for [`GlobalAlloc::dealloc`].
    #[cold]
    #[inline(never)]
    unsafe fn dealloc_slowly(&self, block: *mut u8, layout: Layout) {
        // SAFETY: as in `dealloc`.
        unsafe {
            if arena::contains(block.addr()) {
                return arena::free(block, padded(layout));
            }
            listing::dismiss(block, layout);
            self.inner.dealloc(block, padded(layout));
        }
    }

    /// # Safety
    /// As for [`GlobalAlloc::realloc`].
    #[inline(never)]
    unsafe fn realloc_slowly(&self, block: *mut u8, layout: Layout, new_layout: Layout) -> *mut u8 {
        let new_size = new_layout.size();
        // SAFETY: as in `realloc`.
        unsafe {
            if arena::contains(block.addr()) {
                return self.move_by_copy(block, layout, new_layout);
            }
            let tag = Tag::of(block, layout.size());
            // Unlisted first: once it has moved, another thread may be given its address.
            let resize = || {
                let listed = listing::unlist(block, tag);
                let moved = self.inner.realloc(block, padded(layout), padded(new_layout).size());
                listed.filter(|_| moved.is_null()).into_iter().for_each(listing::relist);
                moved
            };
            let moved = Some(resize()).filter(|moved| !moved.is_null());
            let moved = moved.unwrap_or_else(|| after_failure(new_size, &resize));
            if moved.is_null() && OwnMemory::is_entered() {
                return self.move_by_copy(block, layout, new_layout);
            }
            if !moved.is_null() {
                book::count_death(Memory::Heap, tag, layout.size());
                let outlived_its_step = slot::active().is_some_and(|s| s.tag() != tag.unlisted());
                let event = if outlived_its_step { Event::Regrown } else { Event::Fresh };
                listing::admit(moved, new_layout, layout.size().min(new_size), event);
            }
            moved
        }
    }

    /// # Safety
    /// As for [`GlobalAlloc::realloc`].
    #[cold]
    #[inline(never)]
    unsafe fn move_by_copy(&self, block: *mut u8, layout: Layout, new_layout: Layout) -> *mut u8 {
        let moved = self.allocate_slowly(new_layout, Contents::Any);
        if !moved.is_null() {
            // SAFETY: both blocks are live and large enough, and the caller gives up the old one.
            unsafe {
                moved.copy_from_nonoverlapping(block, layout.size().min(new_layout.size()));
                self.dealloc_slowly(block, layout);
            }
        }
        moved
    }
}

#[inline]
fn padded(layout: Layout) -> Layout {
    let size = layout.size() + Tag::room(layout.size());
    // SAFETY: the alignment is a layout's. Only small sizes grow, and those round up to at most half
    // of `isize`'s range: no layout that is not empty has a greater alignment.
    unsafe { Layout::from_size_align_unchecked(size, layout.align()) }
}

/// Reports that a request for `size` has failed, and returns what `ask` gives if it is asked again.
#[cold]
#[inline(never)]
fn after_failure(size: usize, ask: &dyn Fn() -> *mut u8) -> *mut u8 {
    bins::empty();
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
