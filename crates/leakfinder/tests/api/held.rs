//! Memory that builds up and is no leak.

use std::hint::black_box;

use leakfinder::{LeakFinder, Pattern, Verdict, checkpoint};

use crate::support::*;

#[test]
fn what_each_epoch_gives_back_is_a_cycle() {
    isolated(|| {
        let finder = LeakFinder::new();
        for _ in 0..4 {
            let mut outputs = Vec::new();
            for _ in finder.watch(0..100) {
                outputs.push(block(100_000));
                checkpoint!("log");
            }
        }
        let report = finder.finish();
        assert_near(only_held(&report, Pattern::Cycle, "outputs.push").total_bytes, 10_000_000, 5);
        assert_eq!(serde_json::to_value(report.findings()).unwrap()["held"][0]["pattern"], "cycle");
    });
}

#[test]
fn what_grew_and_was_never_given_back_has_stopped() {
    isolated(|| {
        let (finder, mut cache) = (LeakFinder::new(), Vec::new());
        for i in finder.watch(0..240) {
            if i < 120 {
                cache.push(block(1 << 20));
            }
            checkpoint!("serve");
        }
        let report = finder.finish();
        assert_near(only_held(&report, Pattern::Stopped, "cache.push").total_bytes, 120 << 20, 2);
    });
}

#[test]
fn what_is_under_its_declared_bound_is_bounded() {
    isolated(|| {
        let (finder, mut replay) = (LeakFinder::builder().bound("replay", 1 << 30).build(), vec![]);
        for _ in finder.watch(0..200) {
            replay.push(block(65_536));
            checkpoint!("replay");
        }
        only_held(&finder.finish(), Pattern::Bounded, "replay.push");
    });
}

#[test]
#[cfg(target_os = "linux")]
fn a_reservation_that_is_being_filled_is_bounded() {
    isolated(|| {
        let (finder, mut log) = (LeakFinder::new(), Vec::with_capacity(1 << 29));
        for _ in finder.watch(0..200) {
            log.extend_from_slice(&block(1 << 19));
            checkpoint!("log");
        }
        let report = finder.finish();
        assert_near(
            only_held(&report, Pattern::Bounded, "with_capacity").total_bytes,
            100 << 20,
            10,
        );
        black_box(log);
    });
}

#[test]
fn temporaries_and_state_built_once_are_not_held() {
    isolated(|| {
        let (finder, mut state) = (LeakFinder::new(), None);
        for i in finder.watch(0..200) {
            state.get_or_insert_with(|| block(50 << 20));
            drop(block(scattered(i, 8 << 20)));
            checkpoint!("step");
        }
        let report = finder.finish();
        assert_verdict(&report, Verdict::NoLeak);
        assert_eq!(report.held(), [], "{report}");
    });
}
