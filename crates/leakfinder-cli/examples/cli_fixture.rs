//! The program that this crate's tests watch. Its one argument names a scenario.

use std::hint::black_box;
use std::time::Duration;
use std::{env, process, thread};

use leakfinder::{LeakFinder, checkpoint};
use rustix::process::Signal;

#[global_allocator]
static ALLOC: leakfinder::Allocator = leakfinder::Allocator::system();

const ITERATIONS: u64 = 200;
const BATCH_BYTES: usize = 4096;
/// A minute, so that a failed test leaves nothing running for long.
const SLOW_ITERATIONS: u64 = 30_000;
const SLOW_PAUSE: Duration = Duration::from_millis(2);

fn main() {
    let scenario = env::args().nth(1).unwrap_or_default();
    println!("started {}", process::id());
    match scenario.as_str() {
        "clean" => train(ITERATIONS, Duration::ZERO, false, "log"),
        "leak" => train(ITERATIONS, Duration::ZERO, true, "log"),
        "short" => train(3, Duration::ZERO, false, "log"),
        "slow" => train(SLOW_ITERATIONS, SLOW_PAUSE, true, "log"),
        "no-cuts" => train(SLOW_ITERATIONS, Duration::ZERO, true, "log"),
        "hostile" => train(ITERATIONS, Duration::ZERO, true, "<script>\x1b]0;x\x07\r\n\u{202e}"),
        "rank-2-leaks" => {
            let leaks = leakfinder_recording::file::rank_from_env() == Some(2);
            train(ITERATIONS, Duration::ZERO, leaks, "log");
        }
        "moved" => edited(BATCH_BYTES, 0),
        "faster" => edited(2 * BATCH_BYTES, 0),
        "minor" => edited(100, 0),
        "higher" => edited(0, 8 << 20),
        "formula" => train(ITERATIONS, Duration::ZERO, true, "=SUM(A1,\"x\")"),
        "held" => (0..3).for_each(epoch(LeakFinder::new())),
        "crash" => {
            train(ITERATIONS, Duration::ZERO, false, "log");
            process::exit(9);
        }
        "prints" => {
            let finder = LeakFinder::new();
            finder.watch(0..ITERATIONS).for_each(|_| _ = black_box(vec![1_u8; BATCH_BYTES].leak()));
            println!("{}", finder.finish());
        }
        "too-large" => {
            let finder = LeakFinder::new();
            for iteration in finder.watch(0..ITERATIONS) {
                black_box(vec![1_u8; if iteration < 50 { BATCH_BYTES } else { 4 << 30 }]);
            }
        }
        "large" => fill_memory(40 << 20, u64::MAX),
        "large-killed" => fill_memory(40 << 20, 3),
        "medium" => fill_memory(1 << 20, u64::MAX),
        "idle" => leak_without_traffic(),
        "cuts" => train_with_cuts(true, || {}),
        "cuts-clean" => train_with_cuts(false, || {}),
        "cuts-exit" => train_with_cuts(true, || process::exit(7)),
        "cuts-panic" => train_with_cuts(true, || panic!("the last batch was not released")),
        "cuts-hang" => train_with_cuts(true, || thread::sleep(Duration::from_secs(60))),
        other => panic!("unknown scenario {other:?}"),
    }
    println!("saved the model");
}

fn train(iterations: u64, pause: Duration, leaks: bool, last_step: &'static str) {
    let finder = LeakFinder::new();
    let mut history = Vec::new();
    for iteration in finder.watch(0..iterations) {
        let batch = black_box(vec![1_u8; BATCH_BYTES]);
        thread::sleep(pause);
        checkpoint!("forward", rows = iteration % 4);
        if leaks {
            history.push(batch); // keeper
        }
        checkpoint!(last_step);
    }
    drop(finder.finish());
    black_box(history);
}

/// `train` as an edit might leave it.
fn edited(batch_bytes: usize, scratch_bytes: usize) {
    let finder = LeakFinder::new();
    let mut history = Vec::new();
    for _ in finder.watch(0..ITERATIONS) {
        let batch = black_box(vec![1_u8; batch_bytes]);
        black_box(vec![1_u8; scratch_bytes]); // scratch
        checkpoint!("forward");
        if batch_bytes > 0 {
            history.push(batch);
        }
        checkpoint!("log");
    }
    drop(finder.finish());
}

fn epoch(finder: LeakFinder) -> impl Fn(u32) {
    move |_| drop(finder.watch(0..40).map(|_| vec![1_u8; 100_000]).collect::<Vec<_>>())
}

/// Keeps each batch until memory runs out, or until it is killed in the given iteration.
fn fill_memory(batch_bytes: usize, killed_in: u64) {
    let finder = LeakFinder::new();
    let mut history = Vec::new();
    for iteration in finder.watch(0..1000) {
        if iteration == killed_in {
            _ = rustix::process::kill_process(rustix::process::getpid(), Signal::KILL);
        }
        let batch = black_box(vec![0_u8; batch_bytes]); // asks
        checkpoint!("forward");
        history.push(batch); // fatal keeper
        checkpoint!("log");
    }
}

/// A server that answers a few requests, and then grows by the clock until it is killed.
fn leak_without_traffic() {
    let finder = LeakFinder::new();
    for _ in 0..ITERATIONS {
        finder.iteration(|| drop(black_box(vec![1_u8; BATCH_BYTES])));
    }
    let mut tables = Vec::new();
    for _ in 0..SLOW_ITERATIONS {
        let table = black_box(vec![1_u8; 4 * BATCH_BYTES]);
        tables.push(table); // idle keeper
        thread::sleep(SLOW_PAUSE);
    }
}

/// `after_cut` runs at the start of an iteration whose predecessor was cut short.
fn train_with_cuts(leaks: bool, after_cut: impl Fn()) {
    let finder = LeakFinder::new();
    let mut history = Vec::new();
    let mut was_cut = false;
    for _ in finder.watch(0..SLOW_ITERATIONS) {
        if was_cut {
            after_cut();
        }
        was_cut = true;
        let batch = black_box(vec![1_u8; BATCH_BYTES]);
        checkpoint!("forward", cut: continue);
        black_box(batch.clone());
        checkpoint!("backward", cut: continue);
        if leaks {
            history.push(batch);
        }
        checkpoint!("log", cut: continue);
        was_cut = false;
        checkpoint!("release", cut: continue);
    }
    drop(finder.finish());
    black_box(history);
}
