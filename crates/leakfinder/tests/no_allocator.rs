//! Without its allocator the finder works from the process's counters.

#![cfg(all(target_os = "linux", target_env = "gnu"))]

mod support;

use leakfinder::{LeakFinder, Report, Verdict, checkpoint};
use support::*;

fn train(finder: LeakFinder, iterations: u64, bytes: usize) -> Report {
    let (mut history, mut scratch) = (Vec::new(), Vec::new());
    for _ in finder.watch(0..iterations) {
        let _batch = block(60_000);
        checkpoint!("load", cut: continue);
        scratch.push(block(100_000));
        checkpoint!("forward", cut: continue);
        checkpoint!("backward", cut: continue);
        history.extend((bytes > 0).then(|| block(bytes)));
        checkpoint!("log", cut: continue);
        scratch.clear();
        checkpoint!("reset", cut: continue);
    }
    finder.finish()
}

#[test]
fn it_finds_a_leak_and_says_what_the_allocator_would_add() {
    isolated(|| {
        let report = train(LeakFinder::new(), 200, 20_000);
        assert_verdict(&report, Verdict::Leak);
        let [leak] = report.leaks() else { panic!("{report}") };
        assert_near(leak.bytes_per_iteration, 20_000, 5);
        assert_note(&report, "Allocator");
    });
}

#[test]
fn it_names_the_step_where_the_counter_rises() {
    isolated(|| {
        let finder = LeakFinder::new();
        for _ in finder.watch(0..200) {
            block(60_000);
            checkpoint!("forward");
            lose(20_000);
            checkpoint!("log");
        }
        only_leak(&finder.finish(), "log");
    });
}

#[test]
fn its_own_memory_is_not_a_leak() {
    isolated(|| {
        for iterations in [100, 400, 5000] {
            assert_verdict(&train(LeakFinder::new(), iterations, 0), Verdict::NoLeak);
        }
    });
}

#[test]
fn bisection_proves_the_step_and_sees_through_skipped_clean_up() {
    isolated(|| {
        let report = train(LeakFinder::builder().bisect(true).build(), 3000, 10_000);
        let found = report.findings().bisection.as_ref().unwrap();
        assert_eq!((found.step.as_deref(), found.boundaries.len()), (Some("log"), 1), "{report}");
    });
}

#[test]
fn the_closure_form_does_not_pass_what_it_cannot_measure() {
    isolated(|| {
        let test = || leakfinder::assert_no_leak(100, |_| lose(20_000));
        let message = std::panic::catch_unwind(test).err().unwrap().downcast::<String>().unwrap();
        assert!(message.contains("Allocator"), "{message}");
    });
}
