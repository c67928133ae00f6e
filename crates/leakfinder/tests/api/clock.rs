//! Programs that are watched by the clock, and rates per second.

use std::collections::VecDeque;
use std::thread;
use std::time::{Duration, Instant};

use leakfinder::{LeakFinder, Verdict, checkpoint};

use crate::support::{assert_blamed, assert_near, assert_verdict, block, isolated};

const TICK: Duration = Duration::from_millis(5);

/// Runs `work` once per tick until `ticks` ticks have begun. After a delay, it catches up.
fn in_each_tick(finder: &LeakFinder, ticks: u64, mut work: impl FnMut()) {
    let mut seen = 0;
    while seen < ticks {
        let now = finder.report().findings().iterations;
        for _ in seen..now {
            work();
        }
        seen = now;
        thread::sleep(TICK / 2);
    }
}

#[test]
fn a_program_without_a_loop_gets_its_line_and_a_rate_per_second() {
    isolated(|| {
        let finder = LeakFinder::builder().every(TICK).this_thread_only(true).build();
        let mut log = Vec::new();
        in_each_tick(&finder, 200, || log.push(block(20_000)));
        let report = finder.finish();
        assert_blamed(&report, &["log.push"]);
        assert!(report.to_string().contains(" per second, in step `thread:"), "{report}");
    });
}

#[test]
fn a_program_without_a_loop_whose_buffer_has_filled_is_cleared() {
    isolated(|| {
        let (finder, mut recent) = (LeakFinder::builder().every(TICK).build(), VecDeque::new());
        in_each_tick(&finder, 200, || {
            recent.push_back(block(20_000));
            recent.drain(..recent.len().saturating_sub(10));
        });
        assert_verdict(&finder.finish(), Verdict::NoLeak);
    });
}

#[test]
fn requests_are_no_iterations_beside_a_clock() {
    isolated(|| {
        let finder = LeakFinder::builder().every(Duration::from_secs(3600)).build();
        for _ in 0..100 {
            finder.iteration(|| checkpoint!("answer"));
        }
        assert!(finder.finish().findings().iterations <= 1);
    });
}

#[test]
fn the_rate_per_second_is_what_was_kept_over_the_time_that_it_took() {
    isolated(|| {
        let (finder, mut log, mut ends) = (LeakFinder::new(), Vec::new(), Vec::with_capacity(100));
        for _ in finder.watch(0..100) {
            log.push(block(20_000));
            thread::sleep(TICK);
            ends.push(Instant::now());
        }
        let expected = 99.0 * 20_000.0 / (ends[99] - ends[0]).as_secs_f64();
        assert_near(finder.finish().leaks()[0].bytes_per_second.unwrap(), expected as u64, 25);
    });
}
