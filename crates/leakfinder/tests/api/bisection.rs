//! The search by cuts, run in the test's own process.

use leakfinder::findings::{BisectionEnd, TrialOutcome};
use leakfinder::{LeakFinder, Report, Verdict, checkpoint};

use crate::support::*;

/// Searches a loop of `steps` cuttable steps, named by their numbers.
fn search(iterations: u64, mut step: impl FnMut(u64, u32), steps: u32) -> Report {
    let finder = LeakFinder::builder().bisect(true).build();
    'training: for iteration in finder.watch(0..iterations) {
        for number in 0..steps {
            block(10_000);
            step(iteration, number);
            checkpoint!(number.to_string(), cut: continue 'training);
        }
    }
    finder.finish()
}

/// The last step of each stretch in which growth sets in.
fn blamed(report: &Report) -> Vec<&str> {
    let boundaries = &report.findings().bisection.as_ref().unwrap().boundaries;
    boundaries.iter().map(|boundary| boundary.steps.last().unwrap().as_str()).collect()
}

fn end(report: &Report) -> Option<BisectionEnd> {
    report.findings().bisection.as_ref().unwrap().end
}

#[test]
fn nothing_is_cut_unless_asked_for() {
    isolated(|| {
        let (finder, mut whole) = (LeakFinder::new(), 0);
        for _ in finder.watch(0..1000) {
            lose(4096);
            checkpoint!("work", cut: continue);
            whole += 1;
        }
        assert_eq!((whole, &finder.finish().findings().bisection), (1000, &None));
    });
}

#[test]
fn nothing_is_cut_in_a_loop_that_does_not_grow() {
    isolated(|| {
        let mut whole = 0;
        let report = search(3000, |_, step| whole += u32::from(step == 3), 4);
        assert_verdict(&report, Verdict::NoLeak);
        assert_eq!((whole, end(&report)), (3000, Some(BisectionEnd::NoGrowth)));
    });
}

#[test]
fn one_leak_takes_at_most_log2_plus_2_trials_wherever_it_is() {
    isolated(|| {
        for steps in [1_u32, 2, 5, 8] {
            for guilty in 0..steps {
                let report = search(2000, |_, s| lose(if s == guilty { 2048 } else { 0 }), steps);
                let found = report.findings().bisection.as_ref().unwrap();
                assert_eq!(found.step, Some(guilty.to_string()), "{report}");
                assert_eq!((found.agrees, found.end), (Some(true), Some(BisectionEnd::Done)));
                let bound = steps.next_power_of_two().ilog2() + 2;
                assert!(found.trials.len() <= bound as usize, "{report}");
            }
        }
    });
}

#[test]
fn it_goes_on_to_a_second_leak() {
    isolated(|| {
        for sizes in [[0, 2000, 0, 0, 0, 20_000, 0, 0], [0, 20_000, 0, 0, 0, 2000, 0, 0]] {
            let report = search(3000, |_, step| lose(sizes[step as usize]), 8);
            assert_eq!(blamed(&report), ["1", "5"], "{report}");
            let largest = if sizes[1] > sizes[5] { "1" } else { "5" };
            let found = report.findings().bisection.as_ref().unwrap();
            assert_eq!(found.step.as_deref(), Some(largest), "{report}");
        }
    });
}

#[test]
fn it_blames_the_step_that_keeps_not_the_one_that_allocates() {
    isolated(|| {
        let (finder, mut history) = (LeakFinder::builder().bisect(true).build(), Vec::new());
        let mut line = 0;
        let mut iteration = || -> Result<(), ()> {
            let output = block(4096);
            checkpoint!("forward", cut: return Ok(()));
            checkpoint!("backward", rows = output.len(), cut: return Ok(()));
            history.push(output);
            line = line!() + 1;
            checkpoint!("log", cut: return Ok(()));
            Ok(())
        };
        finder.watch(0..2000).try_for_each(|_| iteration()).unwrap();
        let report = finder.finish();
        let found = report.findings().bisection.as_ref().unwrap();
        assert_eq!(found.step.as_deref(), Some("log"), "{report}");
        assert_eq!(found.at.as_ref().map(|at| at.line), Some(line));
    });
}

#[test]
fn a_rare_leak_gets_longer_trials() {
    isolated(|| {
        let bytes = |iteration, step| if step == 4 && iteration % 53 == 7 { 150_000 } else { 0 };
        let report = search(12_000, |iteration, step| lose(bytes(iteration, step)), 7);
        assert_eq!(blamed(&report), ["4"], "{report}");
    });
}

#[test]
fn skipped_clean_up_is_not_blamed_though_larger_and_earlier() {
    isolated(|| {
        // Clean-up that frees all that the cuts left, and clean-up that frees one item.
        for clean_up in [Vec::clear, |scratch: &mut Vec<_>| drop(scratch.pop())] {
            let mut scratch = Vec::new();
            let step = |_, step| match step {
                1 => scratch.push(block(100_000)),
                4 => lose(2048),
                6 => clean_up(&mut scratch),
                _ => {}
            };
            let report = search(3000, step, 8);
            assert_eq!(blamed(&report), ["4"], "{report}");
            assert_near(only_leak(&report, "4").bytes_per_iteration, 2048, 5);
        }
    });
}

#[test]
fn skipped_clean_up_in_the_leaking_step_itself_is_not_blamed() {
    isolated(|| {
        let (finder, mut history) = (LeakFinder::builder().bisect(true).build(), Vec::new());
        let mut cache = Vec::new();
        for _ in finder.watch(0..3000) {
            let (output, keys) = (block(4096), block(100_000));
            checkpoint!("forward", cut: continue);
            cache.push(keys);
            checkpoint!("cache", cut: continue);
            checkpoint!("backward", cut: continue);
            cache.clear();
            checkpoint!("reset", cut: continue);
            history.push(output);
            checkpoint!("log", cut: continue);
        }
        let report = finder.finish();
        assert_eq!(blamed(&report), ["log"], "{report}");
    });
}

#[test]
#[cfg(all(target_os = "linux", target_env = "gnu"))]
fn it_finds_native_and_mapped_memory() {
    use leakfinder::Memory;
    isolated(|| {
        let map: fn(usize) = |bytes| lose_mapping(bytes, libc::MAP_PRIVATE);
        for (memory, leak) in [(Memory::Native, lose_native as fn(usize)), (Memory::Mapped, map)] {
            let report = search(
                3000,
                |_, step| {
                    if step == 2 {
                        leak(16_384)
                    }
                },
                6,
            );
            assert_eq!(blamed(&report), ["2"], "{report}");
            assert_eq!(report.findings().bisection.as_ref().unwrap().boundaries[0].memory, memory);
        }
    });
}

#[test]
fn a_leak_in_next_lies_before_the_first_cut() {
    isolated(|| {
        let finder = LeakFinder::builder().bisect(true).build();
        for () in finder.watch((0..2000).map(|_| lose(4096))) {
            checkpoint!("forward", cut: continue);
            checkpoint!("backward", cut: continue);
        }
        let report = finder.finish();
        let found = report.findings().bisection.as_ref().unwrap();
        let [boundary] = &found.boundaries[..] else { panic!("{report}") };
        assert_eq!((&boundary.after, boundary.steps[0].as_str()), (&None, "next"), "{report}");
        assert!(found.summary.contains("`next`"), "{report}");
        assert_ne!(found.agrees, Some(false), "{report}");
    });
}

#[test]
fn a_cut_that_does_not_end_the_iteration_is_skipped() {
    fn forward() {
        checkpoint!("inner", cut: return);
        block(1000);
    }
    isolated(|| {
        let finder = LeakFinder::builder().bisect(true).build();
        for _ in finder.watch(0..3000) {
            checkpoint!("load", cut: continue);
            forward();
            lose(4096);
            checkpoint!("log", cut: continue);
        }
        let report = finder.finish();
        assert_eq!(blamed(&report), ["log"], "{report}");
        let trials = &report.findings().bisection.as_ref().unwrap().trials;
        let inner = trials.iter().find(|trial| trial.cut.step == "inner").unwrap();
        assert_eq!(inner.outcome, TrialOutcome::DoesNotCut);
    });
}

#[test]
fn without_cut_points_it_says_so() {
    isolated(|| {
        let finder = LeakFinder::builder().bisect(true).build();
        finder.watch(0..1000).for_each(|_| lose(4096));
        let report = finder.finish();
        only_leak(&report, "end");
        assert_eq!(end(&report), Some(BisectionEnd::NoCuts));
    });
}

#[test]
fn when_the_data_runs_out_it_gives_the_range_reached() {
    isolated(|| {
        let mut narrowed = 0;
        for iterations in (50..2000).step_by(25) {
            let report = search(iterations, |_, step| lose(if step == 21 { 2048 } else { 0 }), 32);
            if end(&report) == Some(BisectionEnd::Done) {
                break;
            }
            assert_eq!(end(&report), Some(BisectionEnd::DataRanOut), "{report}");
            for boundary in &report.findings().bisection.as_ref().unwrap().boundaries {
                assert!(boundary.steps.contains(&"21".to_owned()), "{report}");
                narrowed += u32::from((2..32).contains(&boundary.steps.len()));
            }
        }
        assert!(narrowed > 0);
    });
}

#[test]
fn a_cut_that_makes_the_loop_fail_is_reported() {
    isolated(|| {
        let (finder, mut is_open) = (LeakFinder::builder().bisect(true).build(), false);
        for _ in finder.watch(0..3000) {
            if std::mem::replace(&mut is_open, true) {
                break;
            }
            lose(4096);
            checkpoint!("open", cut: continue);
            is_open = false;
            checkpoint!("close", cut: continue);
        }
        let report = finder.finish();
        assert_eq!(end(&report), Some(BisectionEnd::LoopFailed), "{report}");
        assert!(report.findings().bisection.as_ref().unwrap().summary.contains("`open`"));
    });
}
