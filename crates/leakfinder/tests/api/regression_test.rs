//! `assert_no_leak`, as a method and as a closure.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use leakfinder::{LeakFinder, assert_no_leak, checkpoint};

use crate::support::*;

fn failure(test: impl FnOnce()) -> Option<String> {
    catch_unwind(AssertUnwindSafe(test)).err().map(|cause| *cause.downcast().unwrap())
}

#[test]
fn only_no_leak_passes() {
    isolated(|| {
        let method = |iterations: u64, bytes| {
            let finder = LeakFinder::new();
            finder.watch(0..iterations).for_each(|_| lose(bytes));
            finder.finish().assert_no_leak();
        };
        let closure = |iterations, bytes| {
            assert_no_leak(iterations, |_| lose(bytes));
        };
        for check in [method, closure] {
            assert_eq!(failure(|| check(100, 0)), None);
            assert!(failure(|| check(100, 4096)).unwrap().contains("4.0 KiB per iteration"));
            assert!(failure(|| check(3, 0)).unwrap().contains("inconclusive"));
        }
    });
}

#[test]
fn the_closure_gets_each_iteration_once() {
    let mut next = 0;
    assert_no_leak(100, |iteration| {
        assert_eq!(iteration, next);
        next += 1;
    });
    assert_eq!(next, 100);
}

#[test]
fn the_closure_form_is_right_200_times_among_leaks_and_other_finders() {
    isolated(|| {
        std::panic::set_hook(Box::new(|_| {}));
        let is_done = AtomicBool::new(false);
        let neighbour = |work: fn()| {
            while !is_done.load(Ordering::Relaxed) {
                work();
                thread::sleep(std::time::Duration::from_millis(1));
            }
        };
        let repeat = |(bytes, times)| {
            let step = |iteration| {
                let _batch = block(1000 + iteration as usize * 100);
                lose(bytes);
                checkpoint!("step");
                thread::yield_now();
            };
            (0..times).filter(|_| failure(|| assert_no_leak(100, step)).is_none()).count()
        };
        let passed = thread::scope(|scope| {
            scope.spawn(|| neighbour(|| lose(2000)));
            #[cfg(all(target_os = "linux", target_env = "gnu"))]
            scope.spawn(|| neighbour(|| lose_native(2000)));
            scope.spawn(|| neighbour(|| LeakFinder::new().watch(0..30).for_each(|_| lose(16))));
            // A failing check looks up its line, which takes far longer.
            let tests = [(0, 200), (0, 200), (2048, 5)].map(|t| scope.spawn(move || repeat(t)));
            let passed = tests.map(|test| test.join().ok());
            is_done.store(true, Ordering::Relaxed);
            passed
        });
        drop(std::panic::take_hook());
        assert_eq!(passed, [Some(200), Some(200), Some(0)]);
    });
}
