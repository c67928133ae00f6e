//! What the report says of a leak, typed and as JSON.

use std::collections::VecDeque;

use leakfinder::{Builder, LeakFinder, Report, Verdict, checkpoint};
use serde_json::{Value, json};

use crate::support::*;

fn run(builder: Builder, iterations: u64, bytes: impl Fn(u64) -> usize) -> Report {
    let finder = builder.build();
    for iteration in finder.watch(0..iterations) {
        let _batch = block(20_000);
        checkpoint!("load");
        lose(bytes(iteration));
        checkpoint!("log");
    }
    finder.finish()
}

#[test]
fn a_steady_leak_is_flagged_mid_run_within_60_iterations() {
    isolated(|| {
        let finder = LeakFinder::new();
        for iteration in finder.watch(1..=120) {
            lose(4096);
            checkpoint!("log");
            if iteration == 60 {
                only_leak(&finder.report(), "log");
            }
        }
        only_leak(&finder.finish(), "log");
    });
}

#[test]
fn asking_for_reports_does_not_make_a_leak() {
    isolated(|| {
        let finder = LeakFinder::builder().tolerance(0).build();
        for _ in finder.watch(0..150) {
            assert_ne!(finder.report().verdict(), Verdict::Leak);
            checkpoint!("ask");
        }
        assert_verdict(&finder.finish(), Verdict::NoLeak);
    });
}

#[test]
fn a_late_leak_has_its_onset_and_its_own_rate() {
    isolated(|| {
        let report = run(LeakFinder::builder(), 400, |i| if i >= 260 { 5000 } else { 0 });
        let leak = only_leak(&report, "log");
        assert_near(leak.onset, 260, 3);
        assert_near(leak.bytes_per_iteration, 5000, 2);
        assert_near(leak.total_bytes, 140 * 5000, 5);
    });
}

#[test]
fn a_rare_leak_is_found() {
    isolated(|| {
        let report = run(LeakFinder::builder(), 3000, |i| if i % 97 == 50 { 970_000 } else { 0 });
        assert_near(only_leak(&report, "log").bytes_per_iteration, 10_000, 10);
    });
}

#[test]
fn growth_under_the_tolerance_is_minor() {
    isolated(|| {
        for (tolerance, bytes, is_leak) in [
            (None, 900, false),
            (None, 1200, true),
            (Some(0), 8, true),
            (Some(10_000), 9000, false),
        ] {
            let builder = tolerance.into_iter().fold(LeakFinder::builder(), Builder::tolerance);
            let report = run(builder, 100, |_| bytes);
            assert_verdict(&report, if is_leak { Verdict::Leak } else { Verdict::NoLeak });
            let listed = (report.leaks().len(), report.minor().len());
            assert_eq!(listed, if is_leak { (1, 0) } else { (0, 1) }, "{report}");
        }
    });
}

#[test]
fn a_declared_bound_excuses_a_step_until_it_is_passed() {
    isolated(|| {
        let bounded = |bytes| run(LeakFinder::builder().bound("log", bytes), 200, |_| 5000);
        assert_verdict(&bounded(2_000_000), Verdict::NoLeak);
        only_leak(&bounded(300_000), "log");
        only_leak(&run(LeakFinder::builder().bound("load", 1 << 30), 200, |_| 5000), "log");
    });
}

#[test]
fn a_bound_applies_to_the_step_that_keeps_and_not_to_the_one_that_allocates() {
    isolated(|| {
        for (step, verdict) in [("remember", Verdict::NoLeak), ("load", Verdict::Leak)] {
            let finder = LeakFinder::builder().bound(step, 10_000_000).build();
            let mut replay = Vec::new();
            for _ in finder.watch(0..200) {
                let batch = block(5000);
                checkpoint!("load");
                replay.push(batch);
                checkpoint!("remember");
            }
            assert_verdict(&finder.finish(), verdict);
        }
    });
}

#[test]
fn a_bounded_buffer_may_fill_up_just_before_the_end() {
    isolated(|| {
        let fills_late = |builder| run(builder, 400, |i| if i < 370 { 5000 } else { 0 });
        assert_verdict(&fills_late(LeakFinder::builder()), Verdict::Inconclusive);
        let bounded = LeakFinder::builder().bound("log", 2_000_000);
        assert_verdict(&fills_late(bounded), Verdict::NoLeak);
    });
}

#[test]
fn a_buffer_that_is_copied_into_a_larger_one_at_random_times_is_a_leak() {
    isolated(|| {
        let (finder, mut all) = (LeakFinder::new(), Vec::new());
        for iteration in finder.watch(0..900) {
            if scattered(iteration, 55) == 0 {
                all = [all, block(200_000)].concat();
            }
        }
        only_leak(&finder.finish(), "end");
    });
}

#[test]
fn a_noisy_bounded_step_does_not_hide_a_small_leak() {
    isolated(|| {
        let (finder, mut recent) = (LeakFinder::new(), VecDeque::new());
        for iteration in finder.watch(0..300) {
            recent.push_front(block(iteration * 104_729 % 1_000_000));
            recent.truncate(8);
            checkpoint!("cache");
            lose(2000);
            checkpoint!("log");
        }
        let report = finder.finish();
        assert_near(only_leak(&report, "log").bytes_per_iteration, 2000, 2);
        assert_eq!(report.likely_step(), Some("log"));
    });
}

#[test]
#[cfg(target_os = "linux")]
fn it_says_when_memory_will_be_full() {
    isolated(|| {
        let report = run(LeakFinder::builder(), 100, |_| 500_000);
        let [host] = &report.findings().usage[..] else { panic!("{report}") };
        let (used, limit) = (host.used.unwrap(), host.limit.unwrap());
        assert!((45_000_000..limit).contains(&used), "{host:?}");
        assert!((host.share.unwrap() - used as f64 / limit as f64).abs() < 1e-3, "{host:?}");
        assert_near(host.iterations_left.unwrap(), (limit - used) / 500_000, 5);
        assert!(host.seconds_left.unwrap() > 0.0);
    });
}

#[test]
fn the_json_follows_the_contract() {
    isolated(|| {
        let (finder, mut history, mut line) = (LeakFinder::new(), Vec::new(), 0);
        for _ in finder.watch(0..200) {
            let output = block(40_000);
            checkpoint!("forward");
            line = line!() + 1;
            history.push(output);
            checkpoint!("log");
        }
        drop(history);
        let report: Value = serde_json::from_str(&finder.finish().to_json()).unwrap();
        for (pointer, expected) in [
            ("/schema", json!(1)),
            ("/verdict", json!("leak")),
            ("/iterations", json!(200)),
            ("/leaks/0/memory", json!("heap")),
            ("/leaks/0/step", json!("log")),
            ("/leaks/0/allocated_in/0", json!("forward")),
            ("/leaks/0/kind", json!("growing_collection")),
            ("/leaks/0/kept_at/line", json!(line)),
            ("/minor", json!([])),
            ("/tree/step", json!("log")),
            ("/bisection", json!(null)),
        ] {
            assert_eq!(report.pointer(pointer), Some(&expected), "{pointer} in {report:#}");
        }
        assert_near(report["leaks"][0]["bytes_per_iteration"].as_u64().unwrap(), 40_000, 2);
        assert!(report["tree"]["r2"].as_f64().unwrap() > 0.9, "{report:#}");
    });
}

#[test]
fn slow_growth_that_builds_up_is_a_leak_unless_the_user_has_set_the_tolerance() {
    isolated(|| {
        only_leak(&run(LeakFinder::builder(), 80_000, |_| 900), "log");
        let tolerated = run(LeakFinder::builder().tolerance(1024), 80_000, |_| 900);
        assert_verdict(&tolerated, Verdict::NoLeak);
        assert!(
            tolerated.to_string().contains("; minor growth of 900 B per iteration"),
            "{tolerated}"
        );
        assert_verdict(&run(LeakFinder::builder(), 2000, |_| 900), Verdict::NoLeak);
    });
}

#[test]
fn a_rate_that_may_be_over_the_tolerance_is_not_cleared() {
    isolated(|| {
        let rarely = |iteration| if scattered(iteration as usize, 10) == 0 { 9000 } else { 0 };
        let rate =
            run(LeakFinder::builder().tolerance(0), 400, rarely).leaks()[0].bytes_per_iteration;
        assert_verdict(
            &run(LeakFinder::builder().tolerance(rate + rate / 20), 400, rarely),
            Verdict::Inconclusive,
        );
        let cleared = run(LeakFinder::builder().tolerance(3 * rate), 400, rarely);
        assert_verdict(&cleared, Verdict::NoLeak);
        assert!(cleared.findings().could_hide > Some(rate + rate / 20), "{cleared:#}");
    });
}
