//! Programs and machines that are hard on the finder: it does no harm, and reads them rightly.

#![allow(unsafe_code, reason = "mappings are C's")]

use std::collections::VecDeque;
use std::hint::black_box;
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Waker};
use std::time::Duration;
use std::{fmt, fs, ptr, thread};

use leakfinder::findings::FilledBy;
use leakfinder::{LeakFinder, Verdict, checkpoint};
use tracing_subscriber::prelude::*;

use crate::support::*;

#[test]
fn stacks_that_were_switched_to_may_be_gone() {
    #[inline(never)]
    fn inner() -> Vec<u8> {
        stacker::grow(8 << 20, || block(4096))
    }
    isolated(|| {
        let (finder, mut history) = (LeakFinder::new(), Vec::new());
        for iteration in finder.watch(0..200) {
            history.push(stacker::grow(65_536 << (iteration % 3), inner));
        }
        assert_blamed(&finder.finish(), &["history.push"]);
    });
}

#[test]
fn a_loop_on_a_stack_of_16_kib_is_watched() {
    let watch = || {
        let (finder, mut history) = (LeakFinder::new(), Vec::new());
        for _ in finder.watch(0..200) {
            history.push(block(50_000));
            checkpoint!("log");
        }
        Box::new(finder.finish())
    };
    isolated(|| {
        let report = thread::Builder::new().stack_size(16 << 10).spawn(watch).unwrap().join();
        only_leak(&report.unwrap(), "log");
    });
}

#[test]
fn a_loop_on_a_stack_of_16_kib_is_recorded() {
    isolated(|| {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("run.jsonl");
        let finder = LeakFinder::builder().record_to(&path).build();
        let watch = || {
            let mut history = Vec::new();
            for _ in finder.watch(0..200) {
                history.push(block(50_000));
                checkpoint!("log");
            }
        };
        thread::scope(|scope| {
            thread::Builder::new().stack_size(16 << 10).spawn_scoped(scope, watch).unwrap();
        });
        only_leak(&finder.finish(), "log");
        assert!(fs::read_to_string(path).unwrap().contains("\"log\""));
    });
}

/// Asks for more memory than any machine has, and survives the refusal.
fn fail_to_allocate() {
    let mut buffer = Vec::<u8>::new();
    assert!(black_box(&mut buffer).try_reserve_exact(1 << 60).is_err());
}

#[test]
fn an_allocation_may_fail_inside_the_programs_own_symbol_lookup() {
    isolated(|| {
        let finder = LeakFinder::new();
        for _ in finder.watch(0..1) {
            let mut names = Vec::new();
            let address = (fail_to_allocate as *mut libc::c_void).wrapping_byte_add(1);
            backtrace::resolve(address, |symbol| {
                fail_to_allocate();
                // The name lies in a file that the symbolizer's cache keeps mapped.
                names.push(symbol.name().unwrap().to_string());
            });
            assert!(names.iter().any(|name| name.contains("fail_to_allocate")), "{names:?}");
        }
        let report = finder.finish();
        assert!(report.findings().out_of_memory.is_some(), "{report}");
    });
}

#[test]
fn allocations_may_fail_inside_eprintln_and_beside_it() {
    struct FailsOnTwoThreads;
    impl fmt::Display for FailsOnTwoThreads {
        fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            // This thread holds the lock of stderr until the other one's failure is reported.
            thread::spawn(fail_to_allocate).join().unwrap();
            fail_to_allocate();
            f.write_str("survived")
        }
    }
    let stderr = stderr_of(&[], || {
        let finder = LeakFinder::new();
        for _ in finder.watch(0..1) {
            eprintln!("{FailsOnTwoThreads}");
        }
        drop(finder.finish());
    });
    assert!(stderr.contains("does not fit") && stderr.contains("survived"), "{stderr}");
}

#[test]
fn a_loop_that_just_fits_its_limit_still_does() {
    isolated(|| {
        leave_room(libc::RLIMIT_DATA, "VmData:", 11 << 20);
        let (finder, mut replay) = (LeakFinder::new(), VecDeque::new());
        for _ in finder.watch(0..300) {
            replay.push_back(block(65_536));
            replay.drain(..replay.len().saturating_sub(100));
        }
        assert_verdict(&finder.finish(), Verdict::NoLeak);
    });
}

#[test]
fn a_finder_with_no_memory_to_be_had_sees_the_loop_to_its_end() {
    isolated(|| {
        let finder = LeakFinder::new();
        let mut spare: Vec<_> = (0..2000).map(|_| block(4096)).collect();
        for iteration in finder.watch(0..2000) {
            if iteration == 1 {
                leave_room(libc::RLIMIT_DATA, "VmData:", 0);
            }
            // What is leaked here has just been freed.
            spare.pop();
            lose(4096);
        }
        let report = finder.finish();
        leave_room(libc::RLIMIT_DATA, "VmData:", 1 << 30);
        assert_eq!(report.findings().iterations, 2000, "{report}");
        assert!(!report.to_string().contains("internal error"), "{report}");
    });
}

#[test]
fn files_that_are_mapped_for_reading_are_a_note_and_no_leak() {
    isolated(|| {
        let file = tempfile::tempfile().unwrap();
        file.set_len(64 << 20).unwrap();
        let was_low = Arc::new(AtomicBool::new(false));
        let flag = Arc::clone(&was_low);
        let on_low = move |_: &_| flag.store(true, Ordering::Relaxed);
        let finder = LeakFinder::builder().on_low_memory(1_000_000, on_low).build();
        for _ in finder.watch(0..100) {
            let (access, file) = (libc::PROT_READ, file.as_raw_fd());
            // SAFETY: the mapping is new, and never touched.
            let view =
                unsafe { libc::mmap(ptr::null_mut(), 64 << 20, access, libc::MAP_SHARED, file, 0) };
            assert_ne!(view, libc::MAP_FAILED);
        }
        let report = finder.finish();
        assert_verdict(&report, Verdict::NoLeak);
        assert_note(&report, "mapped for reading");
        assert!(!was_low.load(Ordering::Relaxed));
    });
}

#[test]
fn a_warning_that_a_layer_enables_and_ignores_goes_to_stderr() {
    struct Deaf;
    impl<S: tracing::Subscriber> tracing_subscriber::Layer<S> for Deaf {}
    let stderr = stderr_of(&[], || {
        let _subscriber =
            tracing::subscriber::set_default(tracing_subscriber::registry().with(Deaf));
        let finder = LeakFinder::new();
        finder.watch(0..200).for_each(|_| lose(50_000));
        drop(finder.finish());
    });
    assert!(stderr.starts_with("leakfinder: ") && stderr.contains("48.8 KiB"), "{stderr}");
}

/// The name of the file that a finder records to.
fn recorded_as(builder: leakfinder::Builder) -> String {
    let folder = tempfile::tempdir().unwrap();
    drop(builder.record_to(folder.path().join("run.jsonl")).build().finish());
    let mut files = fs::read_dir(folder.path()).unwrap();
    files.next().unwrap().unwrap().file_name().into_string().unwrap()
}

#[test]
fn the_rank_is_the_builders_or_else_the_innermost_launchers() {
    stderr_of(&[("SLURM_PROCID", "0"), ("PALS_RANKID", "5"), ("PMIX_RANK", "2")], || {
        assert_eq!(recorded_as(LeakFinder::builder()), "run.rank2.jsonl");
        assert_eq!(recorded_as(LeakFinder::builder().rank(7)), "run.rank7.jsonl");
    });
}

#[test]
fn too_many_requests_at_once_are_told_with_how_many_fit() {
    const EACH: usize = 32 << 20;
    stderr_of(&[], || {
        leave_room(libc::RLIMIT_DATA, "VmData:", 1 << 30);
        let finder = LeakFinder::new();
        // Starts requests until `most` are in flight or an allocation fails. Returns how many got memory.
        let start_together = |most: usize| {
            let (mut requests, context) = (Vec::new(), &mut Context::from_waker(Waker::noop()));
            while requests.len() < most {
                let mut request = Box::pin(finder.track(async {
                    let mut cache = Vec::<u8>::new();
                    if cache.try_reserve_exact(EACH).is_ok() {
                        checkpoint!("prefill");
                        std::future::pending::<()>().await;
                    }
                    std::hint::black_box(cache);
                }));
                if request.as_mut().poll(context).is_ready() {
                    break;
                }
                requests.push(request);
            }
            requests.len()
        };
        for _ in 0..50 {
            start_together(1);
            thread::sleep(Duration::from_millis(1));
        }
        let started = start_together(64);
        let report = finder.report();
        let failure = report.findings().out_of_memory.as_ref().unwrap();
        let in_flight = failure.failure.in_flight.unwrap();
        assert_eq!((failure.filled_by, in_flight.requests), (FilledBy::Peak, started as u64));
        assert!(failure.explanation.starts_with("Requests in flight filled it"), "{report}");
        assert_eq!(in_flight.fit, started as u64, "{report}");
    });
}
