//! Iterations that overlap and move between threads.

use std::collections::{HashMap, VecDeque};
use std::pin::Pin;
use std::sync::Mutex;
use std::task::{Context, Poll, Waker};
use std::thread;

use leakfinder::{LeakFinder, Pattern, Verdict, checkpoint, in_current};

use crate::support::{
    assert_blamed, assert_near, assert_verdict, block, isolated, lose, only_held, only_leak, runs,
    scattered,
};

type Task<'a> = Pin<Box<dyn Future<Output = ()> + Send + 'a>>;

/// Is pending once.
async fn pause() {
    let mut has_paused = false;
    std::future::poll_fn(|_| {
        if std::mem::replace(&mut has_paused, true) { Poll::Ready(()) } else { Poll::Pending }
    })
    .await;
}

fn is_done(task: &mut Task<'_>) -> bool {
    task.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_ready()
}

/// Runs the requests, 32 at a time, each on whichever of two threads is free. One that
/// `is_cancelled` is dropped after its first poll.
fn serve<'a>(
    requests: usize,
    request: impl Fn(usize) -> Task<'a> + Sync,
    is_cancelled: impl Fn(usize) -> bool + Sync,
) {
    let queue = Mutex::new((0..requests, VecDeque::new()));
    let next = || {
        let (ids, waiting) = &mut *queue.lock().unwrap();
        let new = (waiting.len() < 32).then(|| ids.next()).flatten();
        new.map(|id| (id, None)).or_else(|| waiting.pop_front())
    };
    let work = || {
        while let Some((id, task)) = next() {
            let mut task = task.unwrap_or_else(|| request(id));
            if !is_done(&mut task) && !is_cancelled(id) {
                queue.lock().unwrap().1.push_back((id, Some(task)));
            }
        }
    };
    thread::scope(|scope| _ = [scope.spawn(work), scope.spawn(work)]);
}

#[test]
fn what_cancelled_requests_leave_is_found_with_its_step_line_and_condition() {
    isolated(|| {
        let run = |cancels: bool| {
            let (finder, sessions) = (LeakFinder::new(), &Mutex::new(HashMap::new()));
            let handle = |id: usize| async move {
                let prompt = block(20_000);
                checkpoint!("parse");
                sessions.lock().unwrap().insert(id, prompt);
                checkpoint!("admit");
                let _activations = block(scattered(id, 200_000));
                pause().await;
                checkpoint!("infer");
                sessions.lock().unwrap().remove(&id);
            };
            serve(
                2000,
                |id| Box::pin(finder.track(handle(id))),
                |id| cancels && scattered(id, 10) == 0,
            );
            finder.report()
        };
        let report = run(true);
        assert_blamed(&report, &["insert(id, prompt)"]);
        let leak = only_leak(&report, "admit");
        assert_eq!(leak.when.as_deref(), Some("when a request is cancelled"));
        assert_near(leak.bytes_per_iteration, 2000, 20);
        assert_eq!(
            (report.findings().iterations, runs(report.findings(), "parse")),
            (2000, Some(2000))
        );
        assert!(report.peaks()[0].bytes > 4 << 20, "{report}");
        assert_verdict(&run(false), Verdict::NoLeak);
    });
}

#[test]
fn a_buffer_that_overlapping_requests_replace_leaks_only_if_it_grows() {
    isolated(|| {
        let run = |gain: usize| {
            let (finder, cache) = (LeakFinder::new(), &Mutex::new(block(100_000)));
            let handle = |_| async move {
                {
                    let mut cache = cache.lock().unwrap();
                    *cache = block(cache.len() + gain);
                }
                checkpoint!("attend");
                pause().await;
            };
            serve(600, |id| Box::pin(finder.track(handle(id))), |_| false);
            finder.report()
        };
        assert_near(only_leak(&run(4000), "attend").bytes_per_iteration, 4000, 20);
        assert_verdict(&run(0), Verdict::NoLeak);
    });
}

#[test]
fn a_buffer_has_its_line_though_it_changes_threads_and_is_always_in_a_running_step() {
    isolated(|| {
        let (finder, cache) = (LeakFinder::new(), &Mutex::new(block(100_000)));
        let request = |asks: bool| {
            finder.iteration(|| {
                checkpoint!("parse");
                let mut cache = cache.lock().unwrap();
                *cache = vec![1; cache.len() + 4000];
                let report = asks.then(|| finder.report());
                checkpoint!("attend");
                report
            })
        };
        // A stack of another size lies elsewhere.
        let on_a_thread = |asks: bool| {
            let thread = thread::Builder::new().stack_size(if asks { 8 << 20 } else { 1 << 20 });
            thread::scope(|scope| {
                thread.spawn_scoped(scope, || request(asks)).unwrap().join().unwrap()
            })
        };
        // An early report starts the search, if the finder's own thread has not got to that yet.
        let reports: Vec<_> = (1..=66).filter_map(|number| on_a_thread(number % 11 == 0)).collect();
        let report = reports.last().unwrap();
        only_leak(report, "attend");
        assert_blamed(report, &["vec![1; cache.len() + 4000]"]);
    });
}

#[test]
fn ever_more_requests_in_flight_are_no_leak_and_hide_none() {
    isolated(|| {
        let run = |lost: usize| {
            let (finder, mut streams) = (LeakFinder::new(), Vec::new());
            for _ in 0..400 {
                let message = block(16_000);
                let mut stream: Task<'_> = Box::pin(finder.track(async move {
                    let _kept = (message, block(100_000));
                    checkpoint!("open");
                    std::future::pending::<()>().await;
                }));
                assert!(!is_done(&mut stream));
                streams.push(stream);
                finder.iteration(|| {
                    lose(lost);
                    checkpoint!("open");
                });
            }
            finder.report()
        };
        assert_verdict(&run(0), Verdict::NoLeak);
        assert_near(only_leak(&run(4096), "open").bytes_per_iteration, 4096, 2);
    });
}

#[test]
fn work_that_is_handed_off_belongs_to_the_step_that_made_it() {
    isolated(|| {
        let history = &Mutex::new(Vec::new());
        let step = || {
            checkpoint!("parse");
            let infer = in_current(|| history.lock().unwrap().push(block(8192)));
            thread::scope(|scope| _ = scope.spawn(infer));
            checkpoint!("infer");
        };
        for is_served in [true, false] {
            let finder = LeakFinder::new();
            match is_served {
                true => (0..300).for_each(|_| finder.iteration(step)),
                false => finder.watch(0..300).for_each(|_| step()),
            }
            let report = finder.finish();
            assert_blamed(&report, &["push(block(8192))"]);
            assert_eq!(only_leak(&report, "infer").allocated_in[0], "infer");
            *history.lock().unwrap() = Vec::new();
        }
    });
}

#[test]
fn work_that_is_handed_off_without_a_word_is_found_under_its_thread() {
    isolated(|| {
        let (finder, history) = (LeakFinder::new(), &Mutex::new(Vec::new()));
        for _ in 0..300 {
            let infer = || history.lock().unwrap().push(block(8192));
            finder.iteration(|| {
                thread::scope(|scope| {
                    thread::Builder::new()
                        .name("pool".into())
                        .spawn_scoped(scope, infer)
                        .unwrap()
                        .join()
                        .unwrap()
                })
            });
        }
        let report = finder.finish();
        assert_blamed(&report, &["push(block(8192))"]);
        only_leak(&report, "thread:pool");
    });
}

#[test]
fn next_iteration_counts_exactly_from_any_thread() {
    isolated(|| {
        let (finder, history) = (LeakFinder::new(), Mutex::new(Vec::new()));
        let handle = |_| {
            finder.next_iteration();
            let reply = block(4096);
            checkpoint!("infer");
            history.lock().unwrap().push(reply);
            checkpoint!("log");
        };
        thread::scope(|scope| (0..4).for_each(|_| _ = scope.spawn(|| (0..600).for_each(handle))));
        let report = finder.finish();
        assert_eq!(report.findings().iterations, 2400);
        assert_near(only_leak(&report, "log").bytes_per_iteration, 4096, 10);
    });
}

#[test]
fn a_watch_that_moves_to_another_thread_goes_on_there() {
    isolated(|| {
        for this_thread_only in [true, false] {
            let (finder, mut history) =
                (LeakFinder::builder().this_thread_only(this_thread_only).build(), Vec::new());
            let mut batches = finder.watch(0..300);
            batches.next();
            thread::scope(|scope| {
                _ = scope.spawn(|| batches.for_each(|_| history.push(block(65_536))))
            });
            let report = finder.finish();
            assert_blamed(&report, &["history.push"]);
            assert_near(only_leak(&report, "end").bytes_per_iteration, 65_536, 1);
        }
    });
}

#[test]
fn every_request_counts_once_however_it_ends() {
    isolated(|| {
        let finder = LeakFinder::new();
        finder.watch(0..5).for_each(drop);
        drop(finder.track(async {}));
        finder.iteration(|| finder.iteration(|| {}));
        assert!(
            thread::scope(|scope| scope
                .spawn(|| finder.iteration(|| std::panic::resume_unwind(Box::new(()))))
                .join())
            .is_err()
        );
        let mut outliving: Task<'static> = Box::pin(finder.track(pause()));
        assert!(!is_done(&mut outliving));
        let report = finder.finish();
        assert_eq!((report.findings().iterations, report.findings().in_flight), (9, Some(0)));
        assert!(is_done(&mut outliving));
    });
}

#[test]
fn a_cache_that_has_stopped_filling_is_held() {
    isolated(|| {
        let (finder, mut cache) = (LeakFinder::new(), Vec::new());
        for id in 0..400 {
            finder.iteration(|| {
                if id < 120 {
                    cache.push(block(1 << 18));
                }
                thread::sleep(std::time::Duration::from_micros(200));
            });
        }
        only_held(&finder.finish(), Pattern::Stopped, "cache.push");
    });
}

#[test]
fn requests_that_outrun_the_finder_are_not_cleared() {
    isolated(|| {
        let (finder, kept) = (LeakFinder::new(), &Mutex::new(Vec::new()));
        let handle = || async move {
            kept.lock().unwrap().push(block(2000));
            checkpoint!("keep");
        };
        // Thousands of these end while the finder reads symbols and takes its snapshots.
        serve(20_000, |_| Box::pin(finder.track(handle())), |_| false);
        let report = finder.report();
        assert_blamed(&report, &["push(block(2000))"]);
        assert_near(report.leaks()[0].bytes_per_iteration, 2000, 10);
        assert_eq!(report.findings().iterations, 20_000);
    });
}
