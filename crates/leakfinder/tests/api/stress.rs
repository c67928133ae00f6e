//! The search for the keeper, among threads that allocate, free and panic.

use std::backtrace::Backtrace;
use std::collections::BTreeMap;
use std::hint::black_box;
use std::panic::{self, catch_unwind};
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use leakfinder::{LeakFinder, checkpoint};

use crate::support::*;

/// Takes the round, and a shelf of blocks that pass from thread to thread.
type Chore = fn(usize, &Mutex<Vec<Vec<usize>>>);

const CHORES: [Chore; 6] = [
    |round, shelf| shelf.lock().unwrap()[round % 16] = vec![round; round % 500],
    |round, shelf| {
        let taken = &mut shelf.lock().unwrap()[round % 16];
        taken.resize(round % 700, round);
        taken.shrink_to_fit();
    },
    // So large that freeing it unmaps it, perhaps while the scan reads it.
    |_, _| drop(black_box(vec![0_usize; 5_000_000])),
    |round, _| {
        drop(black_box((0..20).map(|key| (key, Box::new(round))).collect::<BTreeMap<_, _>>()))
    },
    |round, _| assert!(catch_unwind(|| panic!("{:?}", block(round % 50))).is_err()),
    |_, _| assert!(thread::spawn(|| panic!("{:?}", block(10))).join().is_err()),
];

#[test]
fn it_neither_crashes_nor_deadlocks_and_still_finds_the_keeper() {
    isolated(|| {
        // Capturing a backtrace takes the locks of std and the unwinder, and then allocates.
        panic::set_hook(Box::new(|_| drop(black_box(Backtrace::force_capture()))));
        let (shelf, done) = (Mutex::new(vec![Vec::new(); 16]), AtomicUsize::new(0));
        let reports = [false, true].map(|census| {
            let (finder, mut history) = (LeakFinder::builder().census(census).build(), Vec::new());
            thread::scope(|scope| {
                let (shelf, done) = (&shelf, &done);
                // The threads stop when this is dropped, even if the loop panics.
                let running = std::sync::Arc::new(());
                for chore in CHORES.into_iter().chain(CHORES) {
                    let running = std::sync::Arc::downgrade(&running);
                    scope.spawn(move || {
                        while running.strong_count() > 0 {
                            chore(done.fetch_add(1, Ordering::Relaxed), shelf);
                            thread::yield_now();
                        }
                    });
                }
                for iteration in finder.watch(0..200) {
                    let output = block(50_000);
                    let before = done.load(Ordering::Relaxed);
                    while done.load(Ordering::Relaxed) < before + 24 {
                        thread::yield_now();
                    }
                    checkpoint!("forward");
                    history.push(output);
                    checkpoint!("log");
                    if iteration % 50 == 0 {
                        black_box(finder.census());
                    }
                }
            });
            finder.finish()
        });
        drop(panic::take_hook());
        for report in reports {
            let leak = report.leaks().first().unwrap_or_else(|| panic!("{report}"));
            assert_eq!(leak.step.as_deref(), Some("log"), "{report}");
            assert_near(leak.bytes_per_iteration, 50_000, 2);
        }
    });
}

#[test]
#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[allow(unsafe_code)]
fn what_a_search_has_listed_goes_back_to_malloc_when_the_program_drops_it() {
    isolated(|| {
        let (finder, mut history) = (LeakFinder::builder().census(true).build(), Vec::new());
        for _ in finder.watch(0..150) {
            history.push(block(50_000));
            checkpoint!("log");
        }
        assert_blamed(&finder.report(), &["history.push"]);
        // SAFETY: it has no preconditions.
        let in_malloc = || unsafe { libc::mallinfo2() }.uordblks as u64;
        let in_census = || finder.census().other().iter().map(|step| step.bytes).sum::<u64>();
        let (counted, held) = (in_census(), in_malloc());
        drop(history);
        assert_near(held - in_malloc(), 150 * 50_000, 2);
        assert_near(counted - in_census(), 150 * 50_000, 2);
    });
}
