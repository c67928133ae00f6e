//! Runs one model in this process, and prints the finder's report.

#![allow(unsafe_code, reason = "a global allocator cannot be written without it")]

use std::alloc::{GlobalAlloc, Layout};
use std::backtrace::Backtrace;
use std::sync::OnceLock;

use leakfinder::{Allocator, LeakFinder, checkpoint};

use crate::models::{Architecture, Size};
use crate::support::Result;
use crate::weights::Weights;

const ITERATIONS: usize = 60;

static FINDER: OnceLock<LeakFinder> = OnceLock::new();

/// `how` is `clean`, `misused`, or a size to run once.
pub(crate) fn run(architecture: &Architecture, how: &str) -> Result {
    let (is_misused, has_cache) = (how == "misused", architecture.cache.is_some());
    let mut model = (architecture.load)(&Weights::new(is_misused && !has_cache))?;
    let batches: Vec<_> = match (how.parse(), architecture.size) {
        (Ok(rows), Size::Rows(_)) => vec![(rows, 20)],
        (Ok(len), Size::Length(_)) => vec![(1, len)],
        (Err(_), _) => (0..ITERATIONS).map(|index| (1, 2 + index * 5 % 7)).collect(),
    };
    let (finder, mut position, mut outputs) = (FINDER.get_or_init(LeakFinder::new), 0, Vec::new());
    for (rows, len) in finder.watch(batches) {
        checkpoint!("input", rows = rows, len = len);
        let output = model((rows, len), position)?;
        checkpoint!("forward");
        if is_misused && has_cache {
            position += len;
        } else if is_misused {
            outputs.push(output); // the fault
        }
    }
    println!("{}", finder.report().to_json());
    Ok(())
}

/// The finder's allocator. After a failure it prints the report and the true stack, and ends the process.
struct Reporting(Allocator);

#[global_allocator]
static ALLOCATOR: Reporting = Reporting(Allocator::system());

impl Reporting {
    fn checked(block: *mut u8) -> *mut u8 {
        // The finder has had its turn by now, within the limit. Its own requests may fail unharmed.
        if block.is_null() && !leakfinder_probe::OwnMemory::is_entered() {
            let unlimited =
                libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: libc::RLIM_INFINITY };
            let report = FINDER.get().map(LeakFinder::report);
            // SAFETY: the pointer is to a live value.
            unsafe { libc::setrlimit(libc::RLIMIT_DATA, &unlimited) };
            println!("{}", report.map(|report| report.to_json()).unwrap_or_default());
            eprintln!("{}", Backtrace::force_capture());
            std::process::exit(1);
        }
        block
    }
}

// SAFETY: every call is passed on unchanged.
unsafe impl GlobalAlloc for Reporting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises are passed on.
        Self::checked(unsafe { self.0.alloc(layout) })
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises are passed on.
        Self::checked(unsafe { self.0.alloc_zeroed(layout) })
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller's promises are passed on.
        Self::checked(unsafe { self.0.realloc(block, layout, size) })
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller's promises are passed on.
        unsafe { self.0.dealloc(block, layout) }
    }
}
