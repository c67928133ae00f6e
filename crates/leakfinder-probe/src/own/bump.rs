//! Memory for tables that are never freed, handed out without a lock.
//!
//! It comes straight from the system, so the allocator can use it in the middle of a call.

use std::alloc::Layout;
use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicUsize};

use crate::os::Mapping;

const CHUNK_SIZE: usize = 256 * 1024;
/// A larger request gets a mapping of its own, so that little of a chunk is wasted.
const LARGEST_IN_A_CHUNK: usize = CHUNK_SIZE / 8;
const ALIGNMENT: usize = 8;

/// A chunk begins with the count of its bytes that have been handed out.
static CHUNK: AtomicPtr<AtomicUsize> = AtomicPtr::new(ptr::null_mut());
static IN_USE: AtomicUsize = AtomicUsize::new(0);

/// The bytes that have been handed out, but for those of [`sparse`].
pub(super) fn in_use() -> usize {
    IN_USE.load(Relaxed)
}

/// Counts bytes of a [`sparse`] table that have come into use.
pub(crate) fn count_in_use(bytes: usize) {
    IN_USE.fetch_add(bytes, Relaxed);
}

/// Zeroed pages for a table of which only the parts that are written take memory.
#[allow(clippy::forget_non_drop, reason = "a mapping has a destructor only on Linux")]
pub(crate) fn sparse(size: usize) -> Option<NonNull<u8>> {
    let mapping = Mapping::new(size)?;
    let start = NonNull::new(mapping.start());
    std::mem::forget(mapping);
    start
}

/// Zeroed bytes that are aligned for a word.
pub(crate) fn zeroed(size: usize) -> Option<NonNull<u8>> {
    let size = size.next_multiple_of(ALIGNMENT);
    count_in_use(size);
    if size > LARGEST_IN_A_CHUNK {
        return sparse(size);
    }
    if let Some(chunk) = NonNull::new(CHUNK.load(Acquire)) {
        // SAFETY: a chunk stays mapped, and begins with its counter.
        let offset = unsafe { chunk.as_ref() }.fetch_add(size, Relaxed);
        if offset + size <= CHUNK_SIZE {
            // SAFETY: the offset lies within the chunk.
            return Some(unsafe { chunk.cast().add(offset) });
        }
    }
    // Two threads may both get here. The rest of the first one's chunk then stays untouched.
    let chunk = sparse(CHUNK_SIZE)?;
    // SAFETY: the chunk is new, and larger than its counter and the request.
    unsafe {
        chunk.cast().write(AtomicUsize::new(ALIGNMENT + size));
        CHUNK.store(chunk.cast().as_ptr(), Release);
        Some(chunk.add(ALIGNMENT))
    }
}

/// Keeps a value for the rest of the process.
pub(crate) fn keep<T>(value: T) -> Option<&'static mut T> {
    const { assert!(align_of::<T>() <= ALIGNMENT) };
    let mut place = zeroed(size_of::<T>())?.cast::<T>();
    // SAFETY: the place is new, large enough and aligned, and is never freed.
    unsafe {
        place.write(value);
        Some(place.as_mut())
    }
}

/// Keeps `len` copies of a value for the rest of the process.
pub(crate) fn keep_many<T: Copy>(len: usize, value: T) -> Option<&'static mut [T]> {
    const { assert!(align_of::<T>() <= ALIGNMENT) };
    let start = zeroed(Layout::array::<T>(len).ok()?.size())?.cast::<T>();
    // SAFETY: as in `keep`, and each item is written before the slice is made.
    unsafe {
        for index in 0..len {
            start.add(index).write(value);
        }
        Some(std::slice::from_raw_parts_mut(start.as_ptr(), len))
    }
}
