//! A list that grows without moving, so that the allocator reads it without a lock.

use std::alloc::{GlobalAlloc, Layout, System};
use std::marker::PhantomData;
use std::ptr;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};

use crate::os::bypass::unhooked;
use crate::own::atomic::AtomicPtr;

static BYTES: AtomicUsize = AtomicUsize::new(0);

/// What all tables have from the system's allocator.
pub(crate) fn bytes() -> usize {
    BYTES.load(Relaxed)
}

/// Its first chunk has `FIRST` items, and each of the others twice as many as the one before.
///
/// Chunks are never freed, since a block may be freed at any time.
pub(crate) struct Table<T, const FIRST: usize, const CHUNKS: usize> {
    chunks: [AtomicPtr<T>; CHUNKS],
    items: PhantomData<T>,
}

impl<T, const FIRST: usize, const CHUNKS: usize> Default for Table<T, FIRST, CHUNKS> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T, const FIRST: usize, const CHUNKS: usize> Table<T, FIRST, CHUNKS> {
    pub(crate) const CAPACITY: usize = (FIRST << CHUNKS) - FIRST;

    pub(crate) const fn new() -> Self {
        Self { chunks: [const { AtomicPtr::new(ptr::null_mut()) }; CHUNKS], items: PhantomData }
    }

    #[inline]
    fn locate(index: usize) -> (usize, usize) {
        let chunk = (index / FIRST + 1).ilog2() as usize;
        (chunk, index + FIRST - (FIRST << chunk))
    }

    /// The item, if its chunk has been made.
    #[inline]
    pub(crate) fn get(&self, index: usize) -> Option<&'static T> {
        let (chunk, offset) = if index < FIRST { (0, index) } else { Self::locate(index) };
        let items = self.chunks.get(chunk)?.load(Acquire);
        // SAFETY: a chunk is null, or holds more than `offset` items for good.
        (!items.is_null()).then(|| unsafe { &*items.add(offset) })
    }
}

impl<T: Default, const FIRST: usize, const CHUNKS: usize> Table<T, FIRST, CHUNKS> {
    /// The item, unless the table is full or memory has run out.
    #[inline]
    pub(crate) fn get_or_make(&self, index: usize) -> Option<&'static T> {
        self.get(index).or_else(|| self.make(index))
    }

    #[cold]
    fn make(&self, index: usize) -> Option<&'static T> {
        const { assert!(size_of::<T>() > 0 && FIRST > 0) };
        let (chunk, _) = Self::locate(index);
        let (link, len) = (self.chunks.get(chunk)?, FIRST << chunk);
        let layout = Layout::array::<T>(len).ok()?;
        // SAFETY: the layout is not empty. The chunk is written, and freed if another thread was
        // quicker, only while no other thread knows it.
        unsafe {
            let items = ptr::NonNull::new(unhooked(|| System.alloc(layout)))?.cast::<T>().as_ptr();
            (0..len).for_each(|offset| items.add(offset).write(T::default()));
            match link.compare_exchange(ptr::null_mut(), items, AcqRel, Acquire) {
                Ok(_) => _ = BYTES.fetch_add(layout.size(), Relaxed),
                Err(_) => unhooked(|| System.dealloc(items.cast(), layout)),
            }
        }
        self.get(index)
    }
}
