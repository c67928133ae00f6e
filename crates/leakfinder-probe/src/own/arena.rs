//! A small heap for the finder's own blocks.
//!
//! Among the program's blocks they would shift its temporaries about, which slows a quick loop more
//! than the finder's work does. It also lets the finder work when the program has run out of
//! memory. What does not fit here goes to the program's allocator after all, and a part is held
//! back for when that refuses too.

use std::alloc::Layout;
use std::cell::OnceCell;
use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use dlmalloc::Dlmalloc;

use crate::os::lock::Lock;
use crate::os::{self, Mapping};

/// Room for the history of a long run. Only the pages that are used become resident.
const MAX_SIZE: usize = 16 << 20;
/// Under a limit on address space, it takes no more than one part in this many.
const SHARE_OF_LIMIT: u64 = 32;
/// One part in this many is held back.
const HELD_BACK: usize = 4;
const PAGE: usize = 4096;

static START: AtomicUsize = AtomicUsize::new(0);
static SIZE: AtomicUsize = AtomicUsize::new(0);
static HANDED_OUT: AtomicUsize = AtomicUsize::new(0);
static IN_USE: AtomicUsize = AtomicUsize::new(0);
static RAN_SHORT: AtomicBool = AtomicBool::new(false);
/// `None` in a forked child that found it half changed.
static HEAP: Lock<Option<Dlmalloc<Pages>>> =
    Lock::new(Some(Dlmalloc::new_with_allocator(Pages(OnceCell::new()))));

/// A block of `layout`, if there is room.
pub(crate) fn allocate(layout: Layout) -> Option<NonNull<u8>> {
    // The first block maps it.
    (SIZE.load(Relaxed) == 0 || layout.size() <= room()).then(|| take(layout))?
}

/// A block from what was held back. No one block gets more than half of the rest.
pub(crate) fn allocate_as_last_resort(layout: Layout) -> Option<NonNull<u8>> {
    let rest = SIZE.load(Relaxed).saturating_sub(IN_USE.load(Relaxed));
    let block = (layout.size() <= rest / 2).then(|| take(layout))??;
    RAN_SHORT.store(true, Relaxed);
    Some(block)
}

/// Whether that has been needed since this was last asked.
pub(crate) fn ran_short() -> bool {
    RAN_SHORT.load(Relaxed) && RAN_SHORT.swap(false, Relaxed)
}

fn take(layout: Layout) -> Option<NonNull<u8>> {
    // On some systems a mutex allocates when it is first locked, which would lead back here.
    if !cfg!(target_os = "linux") {
        return None;
    }
    let mut heap = HEAP.lock();
    // SAFETY: the size and the alignment are a layout's.
    let block = NonNull::new(unsafe { heap.as_mut()?.malloc(layout.size(), layout.align()) })?;
    IN_USE.store(IN_USE.load(Relaxed) + layout.size(), Relaxed);
    Some(block)
}

#[inline]
pub(crate) fn contains(address: usize) -> bool {
    let start = START.load(Relaxed);
    start != 0 && address.wrapping_sub(start) < SIZE.load(Relaxed)
}

/// # Safety
/// The arena gave `block` for `layout`, and nobody uses it any more.
pub(crate) unsafe fn free(block: *mut u8, layout: Layout) {
    if let Some(heap) = HEAP.lock().as_mut() {
        IN_USE.store(IN_USE.load(Relaxed) - layout.size(), Relaxed);
        // SAFETY: passed on to the caller.
        unsafe { heap.free(block, layout.size(), layout.align()) };
    }
}

/// The bytes that have ever been in use.
pub(crate) fn extent() -> usize {
    HANDED_OUT.load(Relaxed)
}

pub(crate) fn room() -> usize {
    let size = SIZE.load(Relaxed);
    (size - size / HELD_BACK).saturating_sub(IN_USE.load(Relaxed))
}

/// # Safety
/// As for [`Lock::recover`].
pub(crate) unsafe fn recover() {
    // SAFETY: passed on to the caller.
    if unsafe { HEAP.recover(None) } {
        IN_USE.store(MAX_SIZE, Relaxed);
    }
}

/// Maps the arena when it is first used, hands it out from its start, and takes nothing back.
struct Pages(OnceCell<Option<Mapping>>);

fn map() -> Option<Mapping> {
    let share = os::space_limit().map_or(u64::MAX, |limit| limit / SHARE_OF_LIMIT);
    let size = share.min(MAX_SIZE as u64) as usize / PAGE * PAGE;
    let mapping = Mapping::new(size)?;
    SIZE.store(size, Relaxed);
    START.store(mapping.start().addr(), Relaxed);
    Some(mapping)
}

// SAFETY: each stretch lies in the mapping, begins on a page, and is handed out once.
unsafe impl dlmalloc::Allocator for Pages {
    fn alloc(&self, size: usize) -> (*mut u8, usize, u32) {
        let stretch = self.0.get_or_init(map).as_ref().and_then(|mapping| {
            let start = HANDED_OUT.load(Relaxed);
            let end = start.checked_add(size.checked_next_multiple_of(PAGE)?)?;
            (end <= mapping.len()).then(|| HANDED_OUT.store(end, Relaxed))?;
            Some((mapping.start().wrapping_add(start), size, 0))
        });
        stretch.unwrap_or((ptr::null_mut(), 0, 0))
    }

    fn remap(&self, _: *mut u8, _: usize, _: usize, _: bool) -> *mut u8 {
        ptr::null_mut()
    }

    fn free_part(&self, _: *mut u8, _: usize, _: usize) -> bool {
        false
    }

    fn free(&self, _: *mut u8, _: usize) -> bool {
        false
    }

    fn can_release_part(&self, _: u32) -> bool {
        false
    }

    fn allocates_zeros(&self) -> bool {
        true
    }

    fn page_size(&self) -> usize {
        PAGE
    }
}
