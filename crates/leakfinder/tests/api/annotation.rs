//! `watch`, `next_iteration` and `checkpoint!` in every shape of loop.

use std::sync::Barrier;
use std::thread;

use leakfinder::{LeakFinder, Verdict, checkpoint};

use crate::support::*;

#[test]
fn a_checkpoint_names_the_step_that_has_just_ended() {
    isolated(|| {
        let (finder, mut line) = (LeakFinder::new(), 0);
        for _ in finder.watch(0..100) {
            block(50_000);
            checkpoint!("before");
            lose(4096);
            line = line!() + 1;
            checkpoint!("guilty");
            block(50_000);
            checkpoint!("after");
        }
        let report = finder.finish();
        let leak = only_leak(&report, "guilty");
        assert_eq!(report.likely_step(), Some("guilty"));
        assert_eq!(leak.after.as_ref().unwrap().name, "before");
        let at = leak.before.as_ref().unwrap().at.as_ref().unwrap();
        assert!(at.file.ends_with("annotation.rs") && at.line == line, "{at}");
    });
}

#[test]
fn the_iterator_is_the_step_next_and_the_rest_is_end() {
    isolated(|| {
        let finder = LeakFinder::new();
        for () in finder.watch((0..100).map(|_| lose(8192))) {
            checkpoint!("work");
            lose(4096);
        }
        let report = finder.finish();
        let steps: Vec<_> = report.leaks().iter().map(|leak| leak.step.as_deref()).collect();
        assert_eq!(steps, [Some("next"), Some("end")], "{report}");
    });
}

#[test]
fn a_name_may_be_left_out_or_computed() {
    isolated(|| {
        let (finder, mut line) = (LeakFinder::new(), 0);
        for _ in finder.watch(0..100) {
            line = line!() + 1;
            checkpoint!();
            for layer in 0..3 {
                lose(if layer == 1 { 4096 } else { 0 });
                checkpoint!(format!("layer {layer}"));
            }
        }
        let report = finder.finish();
        only_leak(&report, "layer 1");
        let place = format!("annotation.rs:{line}");
        assert!(report.findings().steps.iter().any(|row| row.step.ends_with(&place)), "{report}");
    });
}

#[test]
fn checkpoints_may_be_conditional_repeated_and_in_callees() {
    fn layer() {
        lose(1000);
        checkpoint!("layer");
    }
    isolated(|| {
        let finder = LeakFinder::new();
        for iteration in finder.watch(0..200) {
            (0..4).for_each(|_| layer());
            if iteration % 10 == 0 {
                block(100_000);
                checkpoint!("validate");
            }
        }
        let report = finder.finish();
        assert_near(only_leak(&report, "layer").bytes_per_iteration, 4000, 2);
        assert_eq!(runs(report.findings(), "layer"), Some(800));
        assert_eq!(runs(report.findings(), "validate"), Some(20));
    });
}

#[test]
fn continue_break_and_question_mark_all_end_an_iteration() {
    fn epoch(finder: &LeakFinder, fails: bool) -> Result<(), ()> {
        for iteration in finder.watch(0..) {
            lose(4096);
            checkpoint!("load");
            if iteration % 2 == 0 {
                continue;
            }
            if iteration == 59 {
                (!fails).then_some(()).ok_or(())?;
                break;
            }
            checkpoint!("train");
        }
        Ok(())
    }
    isolated(|| {
        let finder = LeakFinder::new();
        assert_eq!([epoch(&finder, false), epoch(&finder, true)], [Ok(()), Err(())]);
        let report = finder.finish();
        assert_near(only_leak(&report, "load").bytes_per_iteration, 4096, 2);
        assert_eq!(report.findings().iterations, 120);
        assert_eq!(runs(report.findings(), "train"), Some(58));
    });
}

#[test]
fn numbering_goes_on_over_epochs_and_code_between_them_is_watched() {
    isolated(|| {
        let finder = LeakFinder::new();
        for _epoch in 0..20 {
            for _ in finder.watch(0..10) {
                block(10_000);
                checkpoint!("train");
            }
            lose(100_000);
            checkpoint!("validate");
        }
        let report = finder.finish();
        assert_eq!(report.findings().iterations, 200);
        assert_near(only_leak(&report, "validate").bytes_per_iteration, 10_000, 10);
    });
}

#[test]
fn a_watch_inside_another_counts_no_iterations() {
    isolated(|| {
        let finder = LeakFinder::new();
        for _ in finder.watch(0..100) {
            for _ in finder.watch(0..5) {
                lose(1000);
                checkpoint!("inner");
            }
            checkpoint!("outer");
        }
        let report = finder.finish();
        assert_eq!(report.findings().iterations, 100);
        assert_near(only_leak(&report, "inner").bytes_per_iteration, 5000, 2);
    });
}

#[test]
fn next_iteration_serves_a_while_loop() {
    isolated(|| {
        let (finder, mut left) = (LeakFinder::new(), 100);
        while left > 0 {
            finder.next_iteration();
            lose(4096);
            checkpoint!("serve");
            left -= 1;
        }
        let report = finder.finish();
        assert_eq!(report.findings().iterations, 100);
        only_leak(&report, "serve");
    });
}

#[test]
fn a_field_of_any_number_type_explains_which_iterations_leak() {
    isolated(|| {
        let finder = LeakFinder::new();
        for iteration in finder.watch(0..400_usize) {
            let len = iteration * 389 % 1000;
            lose(if len > 512 { 8192 } else { 0 });
            checkpoint!("batch", len = len, a = 1_u8, b = -1_i128, c = 0.5_f32, d = u64::MAX);
        }
        let report = finder.finish();
        let when = only_leak(&report, "batch").when.as_deref();
        assert!(when.is_some_and(|when| when.contains("`len` > 5")), "{report}");
    });
}

#[test]
fn each_thread_may_run_a_finder_of_its_own() {
    isolated(|| {
        let barrier = &Barrier::new(4);
        let train = |bytes| {
            let finder = LeakFinder::new();
            for _ in finder.watch(0..100) {
                lose(bytes);
                checkpoint!("work");
                barrier.wait();
            }
            finder.finish()
        };
        let [clean, small, idle, large] = thread::scope(|scope| {
            [0, 4096, 0, 65_536].map(|n| scope.spawn(move || train(n))).map(|t| t.join().unwrap())
        });
        assert_verdict(&clean, Verdict::NoLeak);
        assert_verdict(&idle, Verdict::NoLeak);
        assert_near(only_leak(&small, "work").bytes_per_iteration, 4096, 2);
        assert_near(only_leak(&large, "work").bytes_per_iteration, 65_536, 2);
    });
}

#[test]
fn a_second_run_in_one_process_starts_afresh() {
    isolated(|| {
        for (bytes, verdict) in [(4096, Verdict::Leak), (0, Verdict::NoLeak), (4096, Verdict::Leak)]
        {
            let finder = LeakFinder::new();
            for _ in finder.watch(0..100) {
                lose(bytes);
                checkpoint!("work");
            }
            assert_verdict(&finder.finish(), verdict);
        }
    });
}

#[test]
fn the_environment_turns_it_all_off() {
    let stderr = stderr_of(&[("LEAKFINDER", "off")], || {
        let (finder, mut whole) = (LeakFinder::builder().verbose(true).bisect(true).build(), 0);
        for _ in finder.watch(0..300) {
            lose(4096);
            checkpoint!("work", cut: continue);
            whole += 1;
        }
        let report = finder.finish();
        assert_eq!(whole, 300);
        assert_verdict(&report, Verdict::Inconclusive);
        assert!(report.findings().reason.as_ref().unwrap().contains("LEAKFINDER"), "{report}");
    });
    assert_eq!(stderr, "");
}
