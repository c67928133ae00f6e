//! What the finder says and does while the loop runs.

use std::fmt::{Debug, Write};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use leakfinder::{Builder, LeakFinder, checkpoint};
use tracing::field::Field;
use tracing::{Event, Level, Metadata, Subscriber, span};

use crate::support::*;

const LOOP_ENDED: &str = "<<loop ended>>";

fn train(builder: Builder, iterations: u64, bytes: usize) -> LeakFinder {
    let finder = builder.build();
    for _ in finder.watch(0..iterations) {
        lose(bytes);
        checkpoint!("log");
    }
    eprintln!("{LOOP_ENDED}");
    finder
}

/// What was written during the loop, and after it.
fn halves(stderr: &str) -> (&str, &str) {
    stderr.split_once(&format!("{LOOP_ENDED}\n")).unwrap()
}

fn warnings(text: &str) -> usize {
    text.lines().filter(|line| line.contains("4.0 KiB") && line.contains("`log`")).count()
}

/// Keeps the events up to a level, as a line of fields each.
struct Listener(Level, Arc<Mutex<String>>);

impl Subscriber for Listener {
    fn enabled(&self, metadata: &Metadata) -> bool {
        *metadata.level() <= self.0
    }

    fn event(&self, event: &Event) {
        let mut heard = self.1.lock().unwrap();
        event.record(&mut |field: &Field, value: &dyn Debug| {
            write!(heard, "{field}={value:?} ").unwrap();
        });
        heard.push('\n');
    }

    fn new_span(&self, _: &span::Attributes) -> span::Id {
        span::Id::from_u64(1)
    }

    fn record(&self, _: &span::Id, _: &span::Record) {}
    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}
    fn enter(&self, _: &span::Id) {}
    fn exit(&self, _: &span::Id) {}
}

fn heard_up_to(level: Level) -> String {
    let heard = Arc::<Mutex<String>>::default();
    tracing::subscriber::set_global_default(Listener(level, heard.clone())).unwrap();
    let finder = train(LeakFinder::builder(), 1000, 4096);
    let during_the_loop = heard.lock().unwrap().clone();
    only_leak(&finder.finish(), "log");
    during_the_loop
}

#[test]
fn a_clean_loop_is_silent() {
    let stderr = stderr_of(&[], || drop(train(LeakFinder::builder(), 1000, 0)));
    assert_eq!(halves(&stderr), ("", ""));
}

#[test]
fn a_leak_is_warned_of_once_on_stderr_without_colour() {
    let stderr = stderr_of(&[], || drop(train(LeakFinder::builder(), 1000, 4096).finish()));
    let (during, after) = halves(&stderr);
    assert_eq!((warnings(during), after), (1, ""), "{stderr}");
    assert!(!stderr.contains('\x1b'), "{stderr:?}");
}

#[test]
fn the_warning_comes_within_60_iterations() {
    let stderr = stderr_of(&[], || drop(train(LeakFinder::builder(), 61, 4096).finish()));
    assert_eq!(warnings(halves(&stderr).0), 1, "{stderr}");
}

#[test]
fn predict_every_sets_when_it_looks() {
    let builder = LeakFinder::builder().predict_every(500);
    let stderr = stderr_of(&[], || drop(train(builder, 400, 4096).finish()));
    assert_eq!(halves(&stderr), ("", ""));
}

#[test]
fn a_subscriber_gets_the_warning_in_place_of_stderr() {
    let stderr = stderr_of(&[], || {
        let heard = heard_up_to(Level::WARN);
        assert_eq!(heard.lines().count(), 1, "{heard}");
        assert!(heard.contains("step=") && heard.contains("=4096"), "{heard}");
    });
    assert_eq!(halves(&stderr), ("", ""));
}

#[test]
fn a_server_warns_even_if_its_traffic_stops_while_symbols_are_read() {
    isolated(|| {
        let heard = Arc::new(Mutex::new(String::with_capacity(1 << 16)));
        tracing::subscriber::set_global_default(Listener(Level::WARN, Arc::clone(&heard))).unwrap();
        let finder = LeakFinder::new();
        for _ in 0..400 {
            finder.iteration(|| {
                lose(4096);
                checkpoint!("log");
            });
        }
        // A busy machine only makes this take longer.
        let has_warned = (0..600).any(|_| {
            std::thread::sleep(Duration::from_millis(100));
            warnings(&heard.lock().unwrap()) > 0
        });
        assert!(has_warned, "{}", finder.report());
    });
}

#[test]
fn a_subscriber_that_filters_the_warning_out_does_not_silence_it() {
    let stderr = stderr_of(&[], || assert_eq!(heard_up_to(Level::ERROR), ""));
    assert_eq!(warnings(&stderr), 1, "{stderr}");
}

#[test]
fn verbose_gives_growth_total_and_use_at_each_prediction() {
    let builder = LeakFinder::builder().verbose(true).predict_every(50);
    let stderr = stderr_of(&[], || drop(train(builder, 210, 0).finish()));
    let lines: Vec<_> = halves(&stderr).0.lines().collect();
    assert_eq!(lines.len(), 4, "{stderr}");
    for words in ["per iteration", "total", "in use"] {
        assert!(lines.iter().all(|line| line.contains(words)), "{stderr}");
    }
}

#[test]
fn a_finder_dropped_without_finish_still_reports() {
    let stderr = stderr_of(&[], || drop(train(LeakFinder::builder(), 100, 4096)));
    assert!(warnings(halves(&stderr).1) > 0, "{stderr}");
}

#[test]
fn a_finder_dropped_by_a_panic_still_reports() {
    let stderr = stderr_of(&[], || {
        let run = || {
            let _finder = train(LeakFinder::builder(), 100, 4096);
            panic!("the loss is NaN");
        };
        assert!(std::panic::catch_unwind(run).is_err());
    });
    assert!(warnings(halves(&stderr).1) > 0, "{stderr}");
}

#[test]
#[cfg(target_os = "linux")]
fn the_low_memory_callback_runs_once_and_only_when_memory_will_run_out_in_time() {
    isolated(|| {
        let calls = |within, bytes| {
            let calls = Arc::new(AtomicU64::new(0));
            let counter = calls.clone();
            let builder = LeakFinder::builder().on_low_memory(within, move |low| {
                assert!(low.iterations_left <= within, "{low:?}");
                counter.fetch_add(1, Ordering::Relaxed);
            });
            let report = train(builder, 200, bytes).finish();
            (calls.load(Ordering::Relaxed), report.findings().usage[0].iterations_left)
        };
        assert_eq!(calls(u64::MAX, 0), (0, None));
        let (early, left) = calls(1, 100_000);
        assert_eq!(early, 0);
        assert_eq!(calls(left.unwrap() / 4, 100_000).0, 0);
        assert_eq!(calls(left.unwrap() * 4, 100_000).0, 1);
    });
}

#[test]
fn a_warning_is_taken_back_when_a_buffer_has_filled_and_given_again_for_a_leak() {
    let stderr = stderr_of(&[], || {
        let finder = LeakFinder::new();
        for iteration in finder.watch(0..1000) {
            lose(if (100..500).contains(&iteration) { 0 } else { 4096 });
            checkpoint!("log");
        }
        only_leak(&finder.finish(), "log");
    });
    let is_warning = |line: &str| line.contains("warning");
    assert_eq!(stderr.lines().map(is_warning).collect::<Vec<_>>(), [true, false, true], "{stderr}");
    assert!(stderr.contains("in step `log` has stopped"), "{stderr}");
}

/// Keeps in `log` a block that `warm_up` allocates at first and `forward` later.
#[test]
fn a_warning_stands_while_its_step_keeps_what_another_now_allocates() {
    let stderr = stderr_of(&[], || {
        let finder = LeakFinder::new();
        let mut history = Vec::new();
        for iteration in finder.watch(0..1000) {
            let early = (iteration < 200).then(|| vec![1_u8; 4096]);
            checkpoint!("warm_up");
            let block = early.unwrap_or_else(|| vec![2_u8; 4096]);
            checkpoint!("forward");
            history.push(block);
            checkpoint!("log");
        }
        only_leak(&finder.finish(), "log");
    });
    assert!(stderr.contains("in step `log`"), "{stderr}");
    assert!(!stderr.contains("has stopped"), "{stderr}");
}
