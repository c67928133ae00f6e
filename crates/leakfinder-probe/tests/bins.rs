//! The bins of free blocks. It is one test, since it reads figures of the whole process.

#![cfg(all(target_os = "linux", target_env = "gnu"))]

use std::hint::black_box;
use std::thread;

use leakfinder_probe::{Allocator, binned_bytes, os};

#[global_allocator]
static ALLOCATOR: Allocator = Allocator::system();

fn make_and_drop_small_blocks() {
    let sizes = (0..10_000).map(|block| 1 + block % 400);
    drop(black_box(sizes.map(|size| vec![1_u8; size]).collect::<Vec<_>>()));
}

#[test]
fn bins_are_bounded_counted_and_emptied() {
    // Leaves glibc's own cache full, so that it takes none of what is freed later.
    let in_malloc = || {
        os::fill_thread_cache();
        os::malloc().unwrap().in_use as i64
    };
    let here = move || {
        make_and_drop_small_blocks();
        let (binned, with_bins) = (binned_bytes(), in_malloc());
        drop(black_box(Vec::<u8>::with_capacity(1 << 20)));
        let freed = (binned - binned_bytes(), with_bins - in_malloc());
        make_and_drop_small_blocks();
        freed
    };
    // The first large block makes a table.
    drop(black_box(Vec::<u8>::with_capacity(1 << 20)));
    let before = binned_bytes();
    let (by_count, by_malloc) = thread::spawn(here).join().unwrap();
    assert!((400 << 10..=460 << 10).contains(&by_count), "{by_count}");
    // The large block may need a page of the table, and glibc leaves some blocks a little larger.
    assert!((by_count - by_malloc).abs() < by_count / 10, "{by_count} against {by_malloc}");
    assert!(binned_bytes() - before < 4096, "the thread has ended with blocks in its bins");
}
