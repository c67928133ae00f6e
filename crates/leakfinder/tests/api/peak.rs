//! What was live at the highest moment.

use std::hint::black_box;
use std::thread;

use leakfinder::findings::Part;
use leakfinder::{LeakFinder, Peak, Report, checkpoint};

use crate::support::*;

const MIB: u64 = 1 << 20;

/// The heap's, whose figures must add up.
fn peak_of(report: &Report) -> &Peak {
    let [peak] = report.peaks() else { panic!("{report}") };
    assert_eq!(peak.sites.iter().map(|site| site.bytes).sum::<u64>() + peak.other, peak.bytes);
    assert_eq!(peak.parts.values().sum::<u64>(), peak.bytes);
    assert!(peak.sites.is_sorted_by(|a, b| a.bytes >= b.bytes));
    peak
}

/// Checks the largest sites by a part of their text, their MiB and their part.
#[track_caller]
fn assert_sites(report: &Report, expected: &[(&str, u64, Part)]) {
    let sites = &peak_of(report).sites;
    assert!(sites.len() >= expected.len(), "{report}");
    for (site, &(text, mib, part)) in sites.iter().zip(expected) {
        assert!(text_of(site.at.as_ref().unwrap()).contains(text), "{text}\n{report}");
        assert_near(site.bytes, mib * MIB, 3);
        assert_eq!(site.part, part, "{report}");
    }
}

#[test]
fn it_has_what_was_live_then_and_nothing_from_before_or_after() {
    isolated(|| {
        let older = black_box(vec![0_u8; 3 << 20]);
        let finder = LeakFinder::new();
        let weights = black_box(vec![0_u8; 20 << 20]);
        drop(black_box(vec![0_u8; 500 << 20]));
        let mut state = Vec::new();
        for iteration in finder.watch(0..30) {
            drop(black_box(vec![0_u8; 30 << 20]));
            let input = black_box(vec![0_u8; 10 << 20]);
            checkpoint!("load");
            let scores = black_box(vec![0_u8; if iteration == 17 { 50 << 20 } else { 1 << 20 }]);
            drop((scores, input));
            checkpoint!("attention");
            state = black_box(vec![0_u8; 5 << 20]);
        }
        let report = finder.finish();
        let parts = [
            ("let scores", 50, Part::Rest),
            ("let weights", 20, Part::BeforeLoop),
            ("let input", 10, Part::Rest),
            ("state =", 5, Part::Earlier),
            ("let older", 3, Part::BeforeLoop),
        ];
        assert_sites(&report, &parts);
        let peak = peak_of(&report);
        assert_eq!((peak.iteration, peak.step.as_str()), (17, "attention"));
        assert_eq!([0, 2].map(|site| peak.sites[site].step.as_str()), ["attention", "load"]);
        assert_near(peak.bytes, 88 * MIB, 1);
        drop((older, weights, state));
    });
}

#[test]
fn small_blocks_have_their_line_in_one_iteration_and_in_a_late_long_one() {
    isolated(|| {
        for (iterations, longest) in [(1, 0), (300, 211)] {
            let finder = LeakFinder::new();
            for iteration in finder.watch(0..iterations) {
                let len = if iteration == longest { 1024 } else { 10 + iteration % 7 };
                checkpoint!("load", len = len);
                let steps: Vec<_> = (0..len).map(|_| vec![0_u8; 4096]).collect();
                drop(black_box(steps));
                checkpoint!("unroll");
            }
            let report = finder.finish();
            assert_sites(&report, &[("let steps", 4, Part::Rest)]);
            assert_eq!(peak_of(&report).iteration, longest);
        }
    });
}

#[test]
fn small_blocks_that_nothing_foretold_have_their_line() {
    isolated(|| {
        let finder = LeakFinder::new();
        for iteration in finder.watch(0..100) {
            drop(black_box(vec![0_u8; 1 << 20]));
            let len = if iteration == 60 { 1024 } else { 1 };
            drop(black_box((0..len).map(|_| vec![0_u8; 4096]).collect::<Vec<_>>()));
            checkpoint!("unroll");
        }
        let report = finder.finish();
        let peak = peak_of(&report);
        assert_eq!((peak.iteration, peak.step.as_str()), (60, "unroll"));
        assert_sites(&report, &[("(0..len).map", 4, Part::Rest)]);
        assert_near(peak.bytes, 4 * MIB, 3);
    });
}

#[test]
fn a_late_peak_of_large_blocks_has_its_line_when_it_comes_again() {
    isolated(|| {
        let finder = LeakFinder::new();
        for iteration in finder.watch(0..700) {
            drop(black_box((0..8).map(|_| vec![0_u8; 1 << 20]).collect::<Vec<_>>()));
            if iteration > 400 && iteration % 100 == 0 {
                let layers: Vec<_> = (0..12).map(|_| vec![0_u8; 1 << 20]).collect();
                drop(black_box(layers));
            }
        }
        assert_sites(&finder.finish(), &[("let layers", 12, Part::Rest)]);
    });
}

#[test]
fn a_leak_of_small_blocks_is_what_earlier_iterations_left() {
    isolated(|| {
        let finder = LeakFinder::new();
        finder.watch(0..1000).for_each(|_| lose(10_000));
        assert_near(peak_of(&finder.finish()).parts[&Part::Earlier], 10_000_000, 2);
    });
}

#[test]
fn it_counts_all_threads() {
    isolated(|| {
        let (finder, mut kept) = (LeakFinder::new(), Vec::new());
        for iteration in finder.watch(0..100) {
            kept.push(thread::spawn(|| vec![1_u8; 1 << 20]).join().unwrap());
            let scratch = move || drop(black_box(vec![0_u8; (iteration + 1) << 19]));
            thread::spawn(scratch).join().unwrap();
            checkpoint!("serve");
        }
        let report = finder.finish();
        assert_sites(
            &report,
            &[("kept.push", 100, Part::Earlier), ("let scratch", 50, Part::Rest)],
        );
        let serve = report.findings().steps.iter().find(|row| row.step == "serve").unwrap();
        assert_near(serve.peak.unwrap(), 150 * MIB, 1);
    });
}

#[test]
fn blocks_that_other_threads_free_make_no_false_peak() {
    isolated(|| {
        let finder = LeakFinder::new();
        for _ in finder.watch(0..30) {
            for _ in 0..8 {
                let batch = black_box(vec![0_u8; 10 << 20]);
                thread::spawn(|| drop(batch)).join().unwrap();
            }
        }
        assert_near(peak_of(&finder.finish()).bytes, 10 * MIB, 1);
    });
}

#[test]
#[cfg(all(target_os = "linux", target_env = "gnu"))]
fn the_largest_value_of_a_field_does_fit_and_a_fifth_more_does_not() {
    let fits =
        |len: usize| Vec::<u8>::new().try_reserve_exact(1000 * len * len + 50_000 * len).is_ok();
    isolated(|| {
        leave_room(libc::RLIMIT_DATA, "VmData:", 2 << 30);
        let finder = LeakFinder::new();
        for iteration in finder.watch(0..40) {
            let len = 200 + scattered(iteration, 200);
            checkpoint!("load", len = len, loss = 1.0 / (iteration + 1) as f64);
            assert!(black_box(fits)(len));
        }
        let report = finder.finish();
        let fit = peak_of(&report).fit.as_ref().unwrap();
        let largest = fit.largest.unwrap() as usize;
        assert!(fits(largest) && !fits(largest + largest / 5), "{report}");
        assert!(format!("{report:#}").contains("with the square of `len`"), "{report:#}");
    });
}

#[test]
#[cfg(all(target_os = "linux", target_env = "gnu"))]
fn a_first_iteration_that_dies_on_the_host_is_explained_at_once() {
    let stderr = stderr_of(&[], || {
        leave_room(libc::RLIMIT_DATA, "VmData:", 3 << 30);
        let finder = LeakFinder::new();
        for _ in finder.watch(0..10) {
            let activations = black_box(vec![0_u8; 1 << 30]);
            checkpoint!("forward");
            let refused = black_box(&mut Vec::<u8>::new()).try_reserve_exact(5 << 29).is_err();
            eprintln!("refused: {refused}");
            drop(activations);
            if refused {
                break;
            }
        }
        let report = finder.finish();
        assert_sites(&report, &[("let activations", 1024, Part::Rest)]);
        let failure = &report.findings().out_of_memory.as_ref().unwrap().failure;
        assert_eq!((failure.iteration, failure.requested), (0, 5 << 29));
        assert!(
            text_of(failure.frame.as_ref().unwrap().at.as_ref().unwrap()).contains("let refused")
        );
    });
    let (at_the_failure, _) = stderr.split_once("refused: true").unwrap();
    assert!(at_the_failure.starts_with("does not fit: a request for 2.5 GiB"), "{stderr}");
    assert!(
        at_the_failure.contains("Peak: 1.0 GiB") && at_the_failure.contains("peak.rs:"),
        "{stderr}"
    );
}
