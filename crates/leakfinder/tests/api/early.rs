//! Loops so large that they live for only a few iterations.

use std::hint::black_box;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use leakfinder::{Confidence, LeakFinder, Report, Verdict, checkpoint};

use crate::support::*;

const MIB: usize = 1 << 20;

/// Its pages are never touched, so it takes only address space.
fn activations(mib: usize) -> Vec<u8> {
    black_box(vec![0; mib * MIB])
}

/// Keeps 40 MiB in each iteration from `onset` on.
fn keep(iterations: u64, onset: u64) -> (Report, u32) {
    let (finder, mut history, mut line) = (LeakFinder::new(), Vec::new(), 0);
    for iteration in finder.watch(0..iterations) {
        let batch = activations(40);
        checkpoint!("forward");
        if iteration >= onset {
            line = line!() + 1;
            history.push(batch);
        }
        checkpoint!("log");
    }
    (finder.finish(), line)
}

#[test]
fn a_run_of_three_iterations_or_more_has_the_line_and_every_figure() {
    isolated(|| {
        for iterations in [3, 4, 5, 10, 19, 20] {
            let (report, line) = keep(iterations, 0);
            let leak = only_leak(&report, "log");
            assert_eq!(kept_line(leak), Some(line), "{report}");
            assert_eq!(leak.confidence, Confidence::Medium);
            assert_near(leak.bytes_per_iteration, 40 << 20, 1);
            assert_near(leak.total_bytes, iterations * (40 << 20), 1);
            let forward = report.findings().steps.iter().find(|row| row.step == "forward");
            assert_near(forward.unwrap().kept.unwrap(), 40 << 20, 1);
            assert_note(&report, "accumulation");
            assert!(!report.to_string().contains("MALLOC_ARENA"), "{report}");
        }
    });
}

#[test]
fn the_warning_has_the_line_after_three_iterations() {
    let stderr = stderr_of(&[], || {
        let (finder, mut history) = (LeakFinder::new(), Vec::new());
        for iteration in finder.watch(0..5) {
            eprintln!("iteration {iteration}");
            history.push(activations(40));
        }
        drop(finder.finish());
    });
    let lines: Vec<_> = stderr.lines().collect();
    assert!(lines[3].contains("40.0 MiB") && lines[3].contains("early.rs:"), "{stderr}");
    assert_eq!(lines.len(), 6, "{stderr}");
}

#[test]
fn large_growth_that_begins_late_has_its_line_as_soon() {
    isolated(|| {
        let (report, line) = keep(304, 300);
        let leak = only_leak(&report, "log");
        assert_eq!((kept_line(leak), leak.onset), (Some(line), 300), "{report}");
    });
}

#[test]
fn warm_up_lazy_state_and_accumulation_are_no_leak() {
    isolated(|| {
        for iterations in [3, 4, 7, 12, 40] {
            let (finder, mut moments, mut previous) = (LeakFinder::new(), None, None);
            for iteration in finder.watch(0..iterations) {
                previous = Some(activations(40));
                if iteration > 0 {
                    moments.get_or_insert_with(|| [activations(60), activations(60)]);
                }
            }
            assert_ne!(finder.finish().verdict(), Verdict::Leak, "{iterations}");
            black_box(previous);
        }
        for iterations in [5, 7, 11, 39] {
            let (finder, mut losses) = (LeakFinder::new(), Vec::new());
            for _ in finder.watch(0..iterations) {
                losses.push(activations(40));
                if losses.len() == 4 {
                    losses.clear();
                }
            }
            assert_ne!(finder.finish().verdict(), Verdict::Leak, "{iterations}");
        }
    });
}

#[test]
fn a_short_clean_run_says_what_it_saw() {
    isolated(|| {
        let (report, _) = keep(5, 5);
        assert_verdict(&report, Verdict::Inconclusive);
        let reason = report.findings().reason.as_deref().unwrap();
        assert!(reason.contains("5 iterations") && reason.contains("heap memory"), "{reason}");
    });
}

/// Keeps 100 MiB and needs 300 MiB more in each iteration, until a request is refused.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
fn runs_out_under(resource: libc::__rlimit_resource_t, field: &str, name: &str) {
    leave_room(resource, field, 2 << 30);
    let (now, called_at) = (Arc::new(AtomicU64::new(0)), Arc::new(AtomicU64::new(0)));
    let (clock, call) = (now.clone(), called_at.clone());
    let on_low = move |_: &_| call.store(clock.load(Ordering::Relaxed), Ordering::Relaxed);
    let finder = LeakFinder::builder().on_low_memory(5, on_low).build();
    let (mut history, mut forecast, mut line) = (Vec::new(), None, 0);
    let reserve = |mib: usize| {
        let mut block = Vec::<u8>::new();
        block.try_reserve_exact(mib * MIB).ok().map(|()| black_box(block))
    };
    for iteration in finder.watch(0..100) {
        now.store(iteration, Ordering::Relaxed);
        if iteration == 5 {
            forecast = finder.report().findings().usage[0].iterations_left;
        }
        let Some((batch, _gradients)) = reserve(100).zip(reserve(300)) else { break };
        checkpoint!("forward");
        line = line!() + 1;
        history.push(batch);
        checkpoint!("log");
    }
    let (report, died_at) = (finder.finish(), now.load(Ordering::Relaxed));
    assert!((5 + forecast.unwrap()).abs_diff(died_at) <= 1, "{forecast:?}, died at {died_at}");
    assert!((3..=7).contains(&(died_at - called_at.load(Ordering::Relaxed))), "{called_at:?}");
    assert_eq!(report.findings().usage[0].limit_source.as_deref(), Some(name));
    assert_eq!(kept_line(only_leak(&report, "log")), Some(line), "{report}");
    let failure = &report.findings().out_of_memory.as_ref().unwrap().failure;
    assert_eq!((failure.iteration, failure.step.as_str()), (died_at, "forward"));
}

#[test]
#[cfg(all(target_os = "linux", target_env = "gnu"))]
fn the_projection_and_the_callback_heed_a_limit_on_data() {
    isolated(|| runs_out_under(libc::RLIMIT_DATA, "VmData:", "ulimit -d"));
}

#[test]
#[cfg(all(target_os = "linux", target_env = "gnu"))]
fn the_projection_and_the_callback_heed_a_limit_on_address_space() {
    isolated(|| runs_out_under(libc::RLIMIT_AS, "VmSize:", "ulimit -v"));
}
