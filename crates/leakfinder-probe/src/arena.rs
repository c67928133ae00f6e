//! A small heap for the finder's own blocks.
//!
//! Among the program's blocks they would shift its temporaries about, which slows a quick loop more
//! than the finder's work does. What does not fit here goes to the program's allocator after all.

use std::alloc::Layout;
use std::cell::UnsafeCell;
use std::ptr::{self, NonNull};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard};

use dlmalloc::Dlmalloc;

use crate::{lock, os};

/// Room for the history of a long run. Only the pages that are used become resident.
const SIZE: usize = 8 << 20;
const PAGE: usize = 4096;

static REGION: Region = Region(UnsafeCell::new([0; SIZE]));
static HANDED_OUT: AtomicUsize = AtomicUsize::new(0);
static HEAP: Mutex<Dlmalloc<Pages>> = Mutex::new(Dlmalloc::new_with_allocator(Pages));

#[repr(align(4096))]
struct Region(UnsafeCell<[u8; SIZE]>);

// SAFETY: only `HEAP` gives out its bytes, each to one owner at a time.
unsafe impl Sync for Region {}

/// A block of `layout`, if there is room.
pub(crate) fn allocate(layout: Layout) -> Option<NonNull<u8>> {
    // On some systems a mutex allocates when it is first locked, which would lead back here.
    if !cfg!(target_os = "linux") {
        return None;
    }
    // SAFETY: the size and the alignment are a layout's.
    NonNull::new(unsafe { heap()?.malloc(layout.size(), layout.align()) })
}

#[inline]
pub(crate) fn contains(address: usize) -> bool {
    address.wrapping_sub(REGION.0.get().addr()) < SIZE
}

/// # Safety
/// [`allocate`] gave `block` for `layout`, and nobody uses it any more.
pub(crate) unsafe fn free(block: *mut u8, layout: Layout) {
    if let Some(mut heap) = heap() {
        // SAFETY: passed on to the caller.
        unsafe { heap.free(block, layout.size(), layout.align()) };
    }
}

/// The bytes that have ever been in use.
pub(crate) fn extent() -> usize {
    HANDED_OUT.load(Relaxed)
}

/// In a forked child, the lock's holder may not exist.
fn heap() -> Option<MutexGuard<'static, Dlmalloc<Pages>>> {
    if os::forked() { HEAP.try_lock().ok() } else { Some(lock(&HEAP)) }
}

/// Hands out the region from its start, and takes nothing back.
struct Pages;

// SAFETY: each stretch lies in the region, begins on a page, and is handed out once.
unsafe impl dlmalloc::Allocator for Pages {
    fn alloc(&self, size: usize) -> (*mut u8, usize, u32) {
        let end = |start: usize| {
            start.checked_add(size.checked_next_multiple_of(PAGE)?).filter(|&end| end <= SIZE)
        };
        match HANDED_OUT.fetch_update(Relaxed, Relaxed, end) {
            Ok(start) => (REGION.0.get().cast::<u8>().wrapping_add(start), size, 0),
            Err(_) => (ptr::null_mut(), 0, 0),
        }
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
