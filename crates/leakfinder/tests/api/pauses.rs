//! Servers whose memory grows while no request ends, or in requests that never do.

use std::pin::{Pin, pin};
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, Waker};
use std::thread;
use std::time::Duration;

use leakfinder::{Follows, LeakFinder, LowMemory, Report, Verdict};
use leakfinder_recording::file;

use crate::support::{assert_blamed, assert_near, assert_verdict, block, isolated, only_leak};

fn poll(request: Pin<&mut impl Future>) {
    _ = request.poll(&mut Context::from_waker(Waker::noop()));
}

/// A request that never ends, and calls `work` each time that it is polled.
fn stream(finder: &LeakFinder, mut work: impl FnMut()) -> impl Future<Output = ()> {
    finder.track(std::future::poll_fn(move |_| {
        work();
        Poll::Pending
    }))
}

fn serve_clean_requests(finder: &LeakFinder, count: usize) {
    for _ in 0..count {
        finder.iteration(|| drop(block(4096)));
    }
}

/// Calls `work` every 10 ms until the report is `ready`. A busy machine only makes that take longer.
fn pause_until(finder: &LeakFinder, mut work: impl FnMut(), ready: fn(&Report) -> bool) -> Report {
    for _ in 0..100 {
        for _ in 0..50 {
            work();
            thread::sleep(Duration::from_millis(10));
        }
        let report = finder.report();
        if ready(&report) {
            return report;
        }
    }
    panic!("the report never became ready:\n{}", finder.report());
}

fn has_a_line(report: &Report) -> bool {
    report.leaks().iter().any(|leak| leak.kept_at.is_some())
}

#[test]
fn growth_without_traffic_has_its_line_and_follows_the_clock_in_the_recording_too() {
    isolated(|| {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("run.jsonl");
        let (finder, mut tables) = (LeakFinder::builder().record_to(&path).build(), Vec::new());
        serve_clean_requests(&finder, 1000);
        let report = pause_until(&finder, || tables.push(block(100_000)), has_a_line);
        assert_blamed(&report, &["tables.push"]);
        let leak = &report.leaks()[0];
        assert_eq!(leak.follows, Some(Follows::Clock));
        assert!(report.to_string().contains(" per second, in step `thread:"), "{report}");
        assert_eq!(report.findings().iterations, 1000);

        let last = finder.finish();
        let read_back = leakfinder_report::findings(&file::read(&path).unwrap());
        assert_eq!((read_back.verdict, &read_back.leaks[..]), (last.verdict(), last.leaks()));
    });
}

#[test]
fn a_long_pause_does_not_clear_what_requests_have_leaked() {
    isolated(|| {
        let (finder, mut log, mut table) = (LeakFinder::new(), Vec::new(), Vec::new());
        for _ in 0..100 {
            finder.iteration(|| log.push(block(8192)));
        }
        let has_paused = |report: &Report| report.findings().seconds > Some(3.0);
        let report = pause_until(&finder, || table = block(50_000), has_paused);
        assert_blamed(&report, &["log.push"]);
        assert_near(report.leaks()[0].bytes_per_iteration, 8192, 2);
        assert_eq!(report.leaks()[0].follows, Some(Follows::Requests));
    });
}

#[test]
fn a_request_that_stays_open_and_keeps_growing_is_a_leak() {
    isolated(|| {
        let (finder, mut seen) = (LeakFinder::new(), Vec::new());
        let mut open = pin!(stream(&finder, || seen.push(block(8192))));
        for _ in 0..1000 {
            poll(open.as_mut());
            serve_clean_requests(&finder, 1);
        }
        let report = finder.report();
        assert_blamed(&report, &["seen.push"]);
        let leak = only_leak(&report, "open request");
        assert_eq!(leak.when.as_deref(), Some("in one request that stays open"));
        assert_near(leak.bytes_per_iteration, 8192, 5);
    });
}

#[test]
fn the_only_request_is_found_by_the_clock() {
    isolated(|| {
        let (finder, mut seen) = (LeakFinder::new(), Vec::new());
        let mut open = pin!(stream(&finder, || seen.push(block(100_000))));
        let report = pause_until(&finder, || poll(open.as_mut()), has_a_line);
        assert_blamed(&report, &["seen.push"]);
        assert_eq!(only_leak(&report, "open request").follows, Some(Follows::Clock));
    });
}

#[test]
fn a_long_request_that_has_just_given_its_memory_back_is_no_leak() {
    isolated(|| {
        let (finder, mut cache) = (LeakFinder::new(), Vec::new());
        serve_clean_requests(&finder, 100);
        let mut open = Box::pin(stream(&finder, move || cache.push(block(100_000))));
        pause_until(&finder, || poll(open.as_mut()), has_a_line);
        drop(open);
        assert_verdict(&finder.finish(), Verdict::NoLeak);
    });
}

#[test]
fn memory_that_a_worker_frees_as_a_long_request_ends_is_no_leak() {
    isolated(|| {
        let (finder, mut cache) = (LeakFinder::new(), Vec::new());
        serve_clean_requests(&finder, 100);
        let mut open = Box::pin(stream(&finder, || {}));
        poll(open.as_mut());
        pause_until(&finder, || cache.push(block(100_000)), has_a_line);
        drop((cache, open));
        assert_verdict(&finder.finish(), Verdict::NoLeak);
    });
}

#[test]
fn closing_a_stream_at_the_end_does_not_clear_what_it_has_left_behind() {
    isolated(|| {
        let (finder, mut seen) = (LeakFinder::new(), Vec::new());
        let mut open = Box::pin(stream(&finder, || seen.push(block(8192))));
        for _ in 0..1000 {
            poll(open.as_mut());
            serve_clean_requests(&finder, 1);
        }
        assert_blamed(&finder.report(), &["seen.push"]);
        drop(open);
        assert_blamed(&finder.finish(), &["seen.push"]);
    });
}

#[test]
fn ever_more_streams_that_each_fill_a_buffer_are_no_leak() {
    isolated(|| {
        let (finder, mut streams) = (LeakFinder::new(), Vec::new());
        for number in 0..3000 {
            if number % 30 == 0 {
                let mut window = Vec::new();
                streams.push(Box::pin(stream(&finder, move || {
                    if window.len() < 60 {
                        window.push(block(4096));
                    }
                })));
            }
            for open in &mut streams {
                poll(open.as_mut());
            }
            serve_clean_requests(&finder, 1);
        }
        assert_verdict(&finder.report(), Verdict::NoLeak);
    });
}

#[test]
fn open_streams_excuse_their_own_connections_and_no_leak_beside_them() {
    isolated(|| {
        let run = |leaks: bool| {
            let (finder, log, mut connections) =
                (LeakFinder::new(), Mutex::new(Vec::new()), Vec::new());
            for number in 0..2000 {
                if number % 20 == 0 {
                    connections.push((block(200_000), Box::pin(stream(&finder, || {}))));
                }
                serve_clean_requests(&finder, 1);
                if leaks {
                    log.lock().unwrap().push(block(16_000));
                }
            }
            finder.report()
        };
        let clean = run(false);
        assert_verdict(&clean, Verdict::NoLeak);
        assert!(clean.findings().could_hide >= Some(9000), "{clean}");
        let report = run(true);
        assert_blamed(&report, &["push(block(16_000))"]);
        assert_near(report.leaks()[0].bytes_per_iteration, 16_000, 10);
    });
}

#[test]
fn a_timer_is_not_excused_by_streams_that_opened_as_often() {
    isolated(|| {
        let (finder, mut streams, mut tables) = (LeakFinder::new(), Vec::new(), Vec::new());
        for _ in 0..1000 {
            streams.push(Box::pin(stream(&finder, || {})));
            serve_clean_requests(&finder, 2);
            thread::sleep(Duration::from_millis(2));
        }
        let report = pause_until(&finder, || tables.push(block(100_000)), has_a_line);
        assert_blamed(&report, &["tables.push"]);
    });
}

#[test]
fn a_buffer_that_doubles_has_its_rate_however_fast_the_requests_come() {
    isolated(|| {
        let (finder, mut log) = (LeakFinder::new(), Vec::<u8>::new());
        for _ in 0..20_000 {
            finder.iteration(|| log.extend_from_slice(&[1; 3000]));
        }
        let report = finder.report();
        assert_blamed(&report, &["log.extend_from_slice"]);
        assert_near(report.leaks()[0].bytes_per_iteration, 3000, 5);
    });
}

#[test]
fn a_callback_that_panics_does_not_end_the_readings() {
    isolated(|| {
        static HAS_PANICKED: AtomicBool = AtomicBool::new(false);
        let panic = |_: &LowMemory| {
            HAS_PANICKED.store(true, Relaxed);
            panic!("a callback's own fault");
        };
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("run.jsonl");
        let finder = LeakFinder::builder().record_to(&path).on_low_memory(u64::MAX, panic).build();
        serve_clean_requests(&finder, 100);
        let (mut tables, mut ticks_at_the_panic) = (Vec::new(), None);
        // A report would take readings itself, so the recording is read instead.
        for _ in 0..3000 {
            tables.push(block(20_000));
            thread::sleep(Duration::from_millis(20));
            if HAS_PANICKED.load(Relaxed) {
                let ticks = file::read(&path).unwrap().ticks.last().map_or(0, |tick| tick.end());
                if ticks > *ticks_at_the_panic.get_or_insert(ticks) + 20 {
                    return;
                }
            }
        }
        panic!("no ticks came after {ticks_at_the_panic:?}");
    });
}
