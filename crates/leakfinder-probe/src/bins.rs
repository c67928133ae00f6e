//! The small blocks that a thread has freed, kept for its next requests.
//!
//! A tensor's graph is hundreds of small blocks that are made and dropped together, and glibc keeps
//! only seven of each size at hand. Keeping more wins back what counting them costs.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicPtr, AtomicUsize};

/// glibc's sizes are so far apart, and each of its blocks has a header of `HEADER` bytes.
const GRAIN: usize = 16;
const HEADER: usize = 8;
const CLASSES: usize = 21;
/// The most blocks in one bin.
const DEPTH: usize = 128;
/// Filling a block of this size takes longer than filling the bins again.
const WORTH_EMPTYING: usize = 512 * 1024;

/// Has no room, so it is never written.
static SHUT: Bins = Bins::new();

thread_local! {
    static OWN: Cell<&'static Bins> = const { Cell::new(&SHUT) };
}

/// The requests that one block can serve.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Class(usize);

impl Class {
    #[inline]
    pub(crate) fn of(layout: Layout) -> Option<Self> {
        let class = (layout.size() + HEADER - 1) / GRAIN;
        (class < CLASSES && layout.align() <= align_of::<usize>()).then_some(Self(class))
    }

    /// What the system is asked for. glibc would give as much for any request of the class.
    #[inline]
    pub(crate) fn layout(self) -> Layout {
        // SAFETY: the size is small, and the alignment is a type's.
        unsafe { Layout::from_size_align_unchecked(self.0 * GRAIN + HEADER, align_of::<usize>()) }
    }
}

/// A stack of free blocks, each of which begins with the address of the next.
struct Bin {
    top: AtomicPtr<u8>,
    room: AtomicUsize,
}

/// Only the thread that has [opened](Self::open) them writes them.
pub(crate) struct Bins([Bin; CLASSES]);

impl Bins {
    pub(crate) const fn new() -> Self {
        let bins =
            [const { Bin { top: AtomicPtr::new(ptr::null_mut()), room: AtomicUsize::new(0) } }; _];
        Self(bins)
    }

    /// Makes them this thread's.
    ///
    /// # Safety
    /// They are no other thread's.
    pub(crate) unsafe fn open(&'static self) {
        let empty = self.0.iter().filter(|bin| bin.top.load(Relaxed).is_null());
        empty.for_each(|bin| bin.room.store(DEPTH, Relaxed));
        OWN.set(self);
    }

    /// What their blocks take up in `malloc`.
    pub(crate) fn footprint(&self) -> usize {
        let filled = self.0.iter().enumerate().filter(|(_, bin)| !bin.top.load(Relaxed).is_null());
        filled.map(|(class, bin)| (class + 1) * GRAIN * (DEPTH - bin.room.load(Relaxed))).sum()
    }
}

/// One of this thread's free blocks, if it has any of that class.
#[inline]
pub(crate) fn take(class: Class) -> Option<NonNull<u8>> {
    let bin = OWN.get().0.get(class.0)?;
    let block = NonNull::new(bin.top.load(Relaxed))?;
    // SAFETY: `keep` was given the block, and wrote its first word. That is cleared, since a scan
    // would take it for a pointer of the program's.
    bin.top.store(unsafe { block.cast::<*mut u8>().replace(ptr::null_mut()) }, Relaxed);
    bin.room.store(bin.room.load(Relaxed) + 1, Relaxed);
    Some(block)
}

/// Keeps a free block, or returns `false` if there is no room.
///
/// # Safety
/// [`System`] gave `block` for the layout of `class`, and nobody uses it any more.
#[inline]
pub(crate) unsafe fn keep(block: *mut u8, class: Class) -> bool {
    let Some(bin) = OWN.get().0.get(class.0) else { return false };
    let Some(room) = bin.room.load(Relaxed).checked_sub(1) else { return false };
    // SAFETY: every class is aligned for a word, and has room for one.
    unsafe { block.cast::<*mut u8>().write(bin.top.load(Relaxed)) };
    bin.top.store(block, Relaxed);
    bin.room.store(room, Relaxed);
    true
}

/// Gives this thread's free blocks back to the system.
pub(crate) fn empty() {
    for class in (0..CLASSES).map(Class) {
        while let Some(block) = take(class) {
            // SAFETY: as `keep` requires.
            unsafe { System.dealloc(block.as_ptr(), class.layout()) };
        }
    }
}

/// Does so before a large request, since a block in a bin splits the free room around it.
#[inline]
pub(crate) fn make_way_for(size: usize) {
    if size >= WORTH_EMPTYING {
        empty();
    }
}

/// Does so for good.
pub(crate) fn shut() {
    empty();
    OWN.set(&SHUT);
}
