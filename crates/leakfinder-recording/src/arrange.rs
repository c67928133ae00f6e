//! A stable sort that is compiled once.
//!
//! The standard library's is compiled anew for each comparison, which would add a tenth to
//! leakfinder's build time. Only long or frequent sorts are worth that.

use std::cmp::Ordering;

/// Sorts as the slice's methods of like names do.
pub trait Arrange<T> {
    /// As [`slice::sort_by`].
    fn arrange_by(&mut self, compare: impl FnMut(&T, &T) -> Ordering);

    /// As [`slice::sort_by_key`].
    fn arrange_by_key<K: Ord>(&mut self, mut key: impl FnMut(&T) -> K) {
        self.arrange_by(|a, b| key(a).cmp(&key(b)));
    }
}

impl<T> Arrange<T> for [T] {
    fn arrange_by(&mut self, mut compare: impl FnMut(&T, &T) -> Ordering) {
        let mut places = places(self.len(), &mut |a, b| compare(&self[a], &self[b]));
        for here in 0..self.len() {
            // Each swap takes one item to its place.
            while places[here] != here {
                let there = places[here];
                self.swap(here, there);
                places.swap(here, there);
            }
        }
    }
}

/// The entries of a hash map, sorted by key. A `BTreeMap` would add three times the code for each
/// type of entry.
pub fn in_key_order<K: Ord, V>(map: impl IntoIterator<Item = (K, V)>) -> Vec<(K, V)> {
    let mut entries = Vec::from_iter(map);
    entries.arrange_by(|a, b| a.0.cmp(&b.0));
    entries
}

/// Where each item belongs.
#[inline(never)]
fn places(len: usize, compare: &mut dyn FnMut(usize, usize) -> Ordering) -> Vec<usize> {
    let (mut order, mut places) = (Vec::from_iter(0..len), vec![0; len]);
    order.sort_by(|&a, &b| compare(a, b));
    order.into_iter().enumerate().for_each(|(place, item)| places[item] = place);
    places
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_agrees_with_the_standard_sort_ties_included() {
        for len in [0, 1, 2, 7, 1000] {
            let mut ours: Vec<_> = (0..len).map(|index| (index * 7919 % 31, index)).collect();
            let mut theirs = ours.clone();
            ours.arrange_by_key(|item| item.0);
            theirs.sort_by_key(|item| item.0);
            assert_eq!(ours, theirs);
        }
    }
}
