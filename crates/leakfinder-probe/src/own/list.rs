//! Lists and hash tables that only grow, and so are read and extended without a lock.

use std::marker::PhantomData;
use std::ptr;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Acquire, Release};

use super::bump;

/// A linked list, newest first.
pub(crate) struct List<T: 'static> {
    head: AtomicPtr<Node<T>>,
    items: PhantomData<&'static T>,
}

struct Node<T: 'static> {
    next: Option<&'static Node<T>>,
    item: T,
}

impl<T> List<T> {
    pub(crate) const fn new() -> Self {
        Self { head: AtomicPtr::new(ptr::null_mut()), items: PhantomData }
    }

    #[inline]
    fn first(&self) -> Option<&'static Node<T>> {
        // SAFETY: the head is null, or a node that is complete and is never changed or freed.
        unsafe { self.head.load(Acquire).as_ref() }
    }

    #[inline]
    pub(crate) fn iter(&self) -> impl Iterator<Item = &'static T> + use<T> {
        std::iter::successors(self.first(), |node| node.next).map(|node| &node.item)
    }

    /// Adds an item, unless memory has run out.
    pub(crate) fn push(&self, item: T) -> Option<&'static T> {
        let node = bump::keep(Node { next: None, item })?;
        loop {
            node.next = self.first();
            let next = node.next.map_or(ptr::null_mut(), |next| ptr::from_ref(next).cast_mut());
            if self.head.compare_exchange(next, &raw mut *node, Release, Acquire).is_ok() {
                return Some(&node.item);
            }
        }
    }
}

/// A hash table with a fixed number of buckets, which is a power of two.
///
/// Two threads that miss the same key may both add it, so its users must bear duplicates.
pub(crate) struct Buckets<T: 'static, const COUNT: usize>([List<T>; COUNT]);

impl<T, const COUNT: usize> Buckets<T, COUNT> {
    pub(crate) const fn new() -> Self {
        Self([const { List::new() }; COUNT])
    }

    #[inline]
    pub(crate) fn of(&self, key: u64) -> &List<T> {
        &self.0[spread(key, COUNT)]
    }
}

/// Maps a key to one of `count` places, which is a power of two, by Fibonacci hashing.
#[inline(always)]
pub(crate) fn spread(key: u64, count: usize) -> usize {
    (key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (u64::BITS - count.ilog2())) as usize
}
