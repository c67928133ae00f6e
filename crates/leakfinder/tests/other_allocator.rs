//! `Allocator` around another allocator.

#![allow(unsafe_code, reason = "an allocator cannot be written without it")]

mod support;

use std::alloc::{GlobalAlloc, Layout, System};
use std::hint::black_box;
use std::sync::atomic::{AtomicU64, Ordering};

use leakfinder::{Allocator, LeakFinder, checkpoint};
use support::*;

static ZEROED: AtomicU64 = AtomicU64::new(0);
static RESIZED: AtomicU64 = AtomicU64::new(0);

struct Counting;

// SAFETY: every call goes to `System` unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises are passed on.
        unsafe { System.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        ZEROED.fetch_add(1, Ordering::Relaxed);
        // SAFETY: the caller's promises are passed on.
        unsafe { System.alloc_zeroed(layout) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        RESIZED.fetch_add(1, Ordering::Relaxed);
        // SAFETY: the caller's promises are passed on.
        unsafe { System.realloc(block, layout, size) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller's promises are passed on.
        unsafe { System.dealloc(block, layout) }
    }
}

#[global_allocator]
static ALLOC: Allocator<Counting> = Allocator::new(Counting);

#[test]
fn it_forwards_each_kind_of_call_and_counts_the_bytes() {
    #[repr(align(4096))]
    struct Page(#[allow(dead_code)] u8);

    isolated(|| {
        let finder = LeakFinder::new();
        for _ in finder.watch(0..100) {
            let calls = || [&ZEROED, &RESIZED].map(|count| count.load(Ordering::Relaxed));
            let before = calls();
            let mut buffer = black_box(vec![0_u8; 1000]);
            buffer.reserve_exact(4000);
            assert!(calls()[0] > before[0] && calls()[1] > before[1]);
            assert_eq!(black_box(buffer).leak(), [0; 1000]);
            checkpoint!("grow");
            assert!((&raw const *black_box(Box::new(Page(0)))).is_aligned());
            checkpoint!("align");
        }
        let report = finder.finish();
        assert_eq!(only_leak(&report, "grow").bytes_per_iteration, 5000);
    });
}
