//! The line that is blamed for a leak of tensors, or for one beside tokio's channels.
//!
//! The comment `// the keeper` marks the line that a test expects.
#![cfg(target_os = "linux")]

#[path = "../crates/leakfinder/tests/support/mod.rs"]
mod support;

use std::hint::black_box;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{mem, thread};

use candle_core::{DType, Device, Module, Tensor, Var};
use candle_nn::{Optimizer, loss::cross_entropy};
use leakfinder::{Kind, LeakFinder, Report, checkpoint};
use support::{assert_blamed, assert_near, isolated, only_leak, scattered};
use tokio::sync::mpsc;
use trainer::{Batching, Clusters, Mlp, Weights};

#[global_allocator]
static ALLOC: leakfinder::Allocator = leakfinder::Allocator::system();

const KEEPER: &str = "// the keeper";

#[track_caller]
fn assert_keeper(report: &Report, kind: Kind) {
    assert_blamed(report, &[KEEPER]);
    assert_eq!(report.leaks()[0].kind, kind, "{report}");
}

/// A server's memory is read on another thread, which needs time to run.
fn pause() {
    thread::sleep(Duration::from_micros(250));
}

/// A tensor that takes part in autograd, so that all that is computed from it has a graph.
fn trainable_row(width: usize) -> Tensor {
    Var::ones((1, width), DType::F32, &Device::Cpu).unwrap().into_inner()
}

/// Each request sends a message through a bounded channel to a thread that runs `handle`.
///
/// A slot of the channel keeps its pointer after the message has been freed. A block of the same
/// size that `handle` leaks is given that address, so the channel seems to hold it.
fn serve_through_a_channel<T: Send + 'static>(
    message: impl Fn() -> T,
    mut handle: impl FnMut() + Send + 'static,
) -> Report {
    let finder = LeakFinder::new();
    let (sender, mut receiver) = mpsc::channel(4);
    thread::spawn(move || {
        while let Some(message) = receiver.blocking_recv() {
            drop::<T>(black_box(message));
            handle();
        }
        // Dropping a long graph would overflow the stack.
        mem::forget(handle);
    });
    for _ in 0..250 {
        finder.iteration(|| {
            assert!(sender.blocking_send(message()).is_ok());
            pause();
        });
    }
    finder.finish()
}

#[test]
fn the_stale_slots_of_a_bounded_channel_take_no_blame_for_forgotten_blocks() {
    isolated(|| {
        let message = || Box::new([0_u8; size_of::<Vec<u8>>()]);
        let report = serve_through_a_channel(message, || {
            mem::forget(black_box(Box::new(vec![7_u8; 6000]))); // the keeper
        });
        assert_blamed(&report, &[KEEPER]);
        assert_near(report.leaks()[0].bytes_per_iteration, 6000, 10);
    });
}

/// The chain grows by little more than the tolerance, so no part of it would count as a leak.
#[test]
fn the_stale_slots_of_a_bounded_channel_take_no_part_of_a_graph_chain() {
    isolated(|| {
        let mut hidden = trainable_row(250);
        let message = || Tensor::zeros(1, DType::F32, &Device::Cpu).unwrap();
        let report = serve_through_a_channel(message, move || {
            hidden = hidden.sin().unwrap(); // the keeper
        });
        assert_keeper(&report, Kind::GraphChain);
    });
}

#[test]
fn a_table_of_chains_is_known_before_any_slot_has_had_a_second_turn() {
    isolated(|| {
        let (row, zero) = (trainable_row(2000), Tensor::new(0_f32, &Device::Cpu).unwrap());
        let (finder, mut totals) = (LeakFinder::new(), vec![zero; 5000]);
        for total in finder.watch(totals.iter_mut().take(200)) {
            let mean = row.sin().unwrap().mean_all().unwrap();
            *total = (&*total + mean).unwrap(); // the keeper
        }
        assert_keeper(&finder.finish(), Kind::GraphChain);
    });
}

/// The recurrent states of several streams, some of which advance together in each batch.
struct Streams {
    states: Vec<Tensor>,
    batches: usize,
}

impl Streams {
    const COUNT: usize = 12;

    fn new() -> Self {
        Self { states: vec![trainable_row(160); Self::COUNT], batches: 0 }
    }

    /// Either marked line is a right answer, since a `detach` on either ends the leak.
    fn advance(&mut self) {
        let first = scattered(self.batches, Self::COUNT);
        let members = [0, 1, 5].map(|offset| (first + offset) % Self::COUNT);
        let inputs = members.map(|stream| &self.states[stream]);
        let outputs = Tensor::cat(&inputs, 0).unwrap().sin().unwrap(); // the keeper
        for (row, stream) in members.into_iter().enumerate() {
            self.states[stream] = outputs.narrow(0, row, 1).unwrap(); // the keeper
        }
        self.batches += 1;
    }
}

impl Drop for Streams {
    fn drop(&mut self) {
        // Dropping a long graph would overflow the stack.
        mem::forget(mem::take(&mut self.states));
    }
}

#[test]
fn states_that_are_batched_together_are_one_graph_chain() {
    isolated(|| {
        let (finder, mut streams) = (LeakFinder::new(), Streams::new());
        for _ in finder.watch(0..800) {
            streams.advance();
        }
        assert_keeper(&finder.finish(), Kind::GraphChain);
    });
}

#[test]
fn states_that_an_engine_batches_beside_the_requests_are_one_graph_chain() {
    isolated(|| {
        static IS_SERVING: AtomicBool = AtomicBool::new(true);
        let finder = LeakFinder::new();
        let engine = thread::spawn(|| {
            let mut streams = Streams::new();
            while IS_SERVING.load(Ordering::Relaxed) {
                streams.advance();
                pause();
            }
        });
        for _ in 0..2500 {
            finder.iteration(pause);
        }
        let report = finder.finish();
        IS_SERVING.store(false, Ordering::Relaxed);
        engine.join().unwrap();
        assert_keeper(&report, Kind::GraphChain);
    });
}

/// Trains the quickstart's model, and hands each iteration's number and loss to `log`.
fn train(mut log: impl FnMut(usize, Tensor)) -> Report {
    let weights = Weights::new(0, &Device::Cpu);
    let model = Mlp::new(64, weights.builder()).unwrap();
    let mut optimizer = weights.adamw(1e-2).unwrap();
    let loader = Clusters::new(0, Batching::Fixed(32), &Device::Cpu).take(400);

    let finder = LeakFinder::new();
    for (iteration, batch) in finder.watch(loader.enumerate()) {
        let (x, y) = batch.unwrap();
        let loss = cross_entropy(&model.forward(&x).unwrap(), &y).unwrap();
        checkpoint!("forward");
        optimizer.backward_step(&loss).unwrap();
        checkpoint!("backward");
        log(iteration, loss);
        checkpoint!("log");
    }
    finder.finish()
}

#[test]
fn a_peak_that_a_leak_has_built_up_has_lines_for_99_percent() {
    isolated(|| {
        let mut losses = Vec::new();
        let report = train(|_, loss| {
            losses.push(loss); // the keeper
        });
        assert_keeper(&report, Kind::RetainedGraph);
        let peak = &report.peaks()[0];
        let with_line = peak.sites.iter().filter(|site| site.at.is_some());
        let explained: u64 = with_line.map(|site| site.bytes).sum();
        assert!(explained * 100 >= peak.bytes * 99, "{report}");
    });
}

#[test]
fn losses_in_a_channel_that_nobody_reads_are_blamed_on_the_send() {
    isolated(|| {
        let (sender, _unread) = std::sync::mpsc::channel();
        let report = train(|iteration, loss| {
            sender.send((iteration, loss)).unwrap(); // the keeper
        });
        assert_keeper(&report, Kind::RetainedGraph);
        only_leak(&report, "log");
    });
}
