//! The table that the allocator extends without a lock, under every interleaving of its threads.
//!
//! shuttle treats all orderings as sequentially consistent, so it finds no fault in those.

#![allow(unsafe_code, dead_code, reason = "it builds two files of the probe, and uses a part")]

#[path = "../src/os/bypass.rs"]
mod bypass;
#[path = "../src/own/table.rs"]
mod table;

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use shuttle::sync::atomic::AtomicUsize;
use shuttle::{check_dfs, thread};
use table::Table;

// The table finds these where the probe has them.
mod os {
    pub(crate) use crate::bypass;
}
mod own {
    pub(crate) use shuttle::sync::atomic;
}

#[test]
fn threads_that_make_a_chunk_at_once_share_its_items() {
    let race = || {
        let table = Arc::new(Table::<AtomicUsize, 2, 2>::new());
        let count = |table: &Table<AtomicUsize, 2, 2>| {
            table.get_or_make(3).unwrap().fetch_add(1, SeqCst);
        };
        let other = thread::spawn({
            let table = Arc::clone(&table);
            move || count(&table)
        });
        count(&table);
        other.join().unwrap();
        assert_eq!(table.get(3).unwrap().load(SeqCst), 2);
    };
    check_dfs(race, None);
}

#[test]
fn each_index_has_an_item_of_its_own_up_to_the_capacity() {
    type Small = Table<AtomicUsize, 2, 3>;
    let fill = || {
        let table = Small::new();
        assert!(table.get(0).is_none());
        (0..Small::CAPACITY).rev().for_each(|i| table.get_or_make(i).unwrap().store(i, SeqCst));
        assert!((0..14).all(|i| table.get(i).unwrap().load(SeqCst) == i));
        assert!(table.get_or_make(14).is_none());
    };
    check_dfs(fill, None);
}
