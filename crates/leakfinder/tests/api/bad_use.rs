//! Misuse never panics, and never disturbs the loop.

use std::thread;

use leakfinder::{LeakFinder, Verdict, checkpoint};

use crate::support::*;

#[test]
fn no_finder() {
    let stderr = stderr_of(&[], || {
        let mut whole = 0;
        for rows in 0..10 {
            checkpoint!("alone", rows = rows, cut: continue);
            whole += 1;
        }
        assert_eq!(whole, 10);
    });
    assert_eq!(stderr, "");
}

#[test]
fn no_checkpoints() {
    isolated(|| {
        let finder = LeakFinder::new();
        finder.watch(0..100).for_each(|_| lose(4096));
        only_leak(&finder.finish(), "end");
    });
}

#[test]
fn zero_or_three_iterations() {
    isolated(|| {
        assert_verdict(&LeakFinder::new().finish(), Verdict::Inconclusive);
        for (iterations, bytes) in [(0, 0), (3, 0), (3, 100_000)] {
            let finder = LeakFinder::new();
            finder.watch(0..iterations).for_each(|_| lose(bytes));
            let report = finder.finish();
            assert_verdict(&report, Verdict::Inconclusive);
            assert_eq!(report.findings().iterations, iterations);
            assert!(report.findings().reason.as_ref().unwrap().contains("iterations"), "{report}");
        }
    });
}

#[test]
fn fields_that_are_not_numbers() {
    isolated(|| {
        let finder = LeakFinder::new();
        for iteration in finder.watch(0..200) {
            lose(if iteration % 3 == 0 { 30_000 } else { 0 });
            let odd = [f64::NAN, f64::INFINITY, f64::MIN, 1.0][iteration % 4];
            checkpoint!("step", loss = f32::NAN, odd = odd);
        }
        let report = finder.finish();
        only_leak(&report, "step");
        assert_eq!(report.likely_step(), Some("step"));
        serde_json::from_str::<serde_json::Value>(&report.to_json()).unwrap();
    });
}

#[test]
#[cfg(target_os = "linux")]
#[allow(unsafe_code)]
fn unreadable_proc() {
    isolated(|| {
        let no_files = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
        // SAFETY: the pointer is to a live `rlimit`.
        assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_NOFILE, &no_files) }, 0);
        assert!(std::fs::File::open("/proc/self/statm").is_err());

        let [clean, leaky] = [0, 4096].map(|bytes| {
            let finder = LeakFinder::new();
            finder.watch(0..100).for_each(|_| lose(bytes));
            finder.finish()
        });
        assert_verdict(&clean, Verdict::Inconclusive);
        assert!(clean.to_string().contains("/proc"), "{clean}");
        assert_near(only_leak(&leaky, "end").bytes_per_iteration, 4096, 2);
    });
}

#[test]
fn a_checkpoint_on_another_thread() {
    isolated(|| {
        let finder = LeakFinder::new();
        for _ in finder.watch(0..100) {
            lose(4096);
            thread::spawn(|| checkpoint!("elsewhere")).join().unwrap();
            checkpoint!("here");
        }
        let report = finder.finish();
        only_leak(&report, "here");
        assert_eq!(runs(report.findings(), "elsewhere"), None);
    });
}

#[test]
fn one_finder_used_from_two_threads() {
    isolated(|| {
        let finder = LeakFinder::new();
        for _ in finder.watch(0..100) {
            let stray = || {
                finder.next_iteration();
                finder.watch(0..3).count()
            };
            assert_eq!(thread::scope(|scope| scope.spawn(stray).join().unwrap()), 3);
            lose(4096);
            checkpoint!("work");
        }
        let report = thread::spawn(|| finder.finish()).join().unwrap();
        assert_eq!(report.findings().iterations, 100);
        only_leak(&report, "work");
    });
}

#[test]
fn a_second_finder_on_the_same_thread() {
    isolated(|| {
        let (first, second) = (LeakFinder::new(), LeakFinder::new());
        for _ in first.watch(0..100) {
            assert_eq!(second.watch(0..2).count(), 2);
            lose(4096);
            checkpoint!("work");
        }
        assert_verdict(&second.finish(), Verdict::Inconclusive);
        let report = first.finish();
        assert_eq!(report.findings().iterations, 100);
        only_leak(&report, "work");
    });
}

#[test]
fn more_than_4096_steps() {
    isolated(|| {
        let finder = LeakFinder::new();
        for iteration in finder.watch(0..200) {
            lose(4096);
            checkpoint!("work");
            for request in 0..30 {
                checkpoint!(format!("request {iteration}.{request}"));
            }
        }
        let report = finder.finish();
        only_leak(&report, "work");
        assert_note(&report, "4096");
    });
}

#[test]
fn a_leak_in_the_pooled_steps() {
    isolated(|| {
        let finder = LeakFinder::new();
        for iteration in finder.watch(0..400) {
            for request in 0..30 {
                lose(200);
                checkpoint!(format!("request {iteration}.{request}"));
            }
        }
        assert_verdict(&finder.finish(), Verdict::Leak);
    });
}

#[test]
fn options_at_their_extremes() {
    isolated(|| {
        for extreme in [0, u64::MAX] {
            let finder = LeakFinder::builder()
                .predict_every(extreme)
                .bound("no such step", extreme)
                .on_low_memory(extreme, |_| {})
                .build();
            finder.watch(0..100).for_each(|_| lose(4096));
            only_leak(&finder.finish(), "end");
        }
    });
}
