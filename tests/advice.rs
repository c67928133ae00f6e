//! Takes each piece of advice at its word, and sees the memory go.

#[path = "../crates/leakfinder/tests/support/mod.rs"]
mod support;

use std::collections::{HashMap, VecDeque};
use std::rc::{Rc, Weak};
use std::sync::mpsc;
use std::{cell::RefCell, hint::black_box};

use candle_core::{DType, Device, Result, Tensor, Var};
use candle_nn::rnn::{GRUState, RNN};
use leakfinder::{Builder, Confidence, Kind, LeakFinder, Pattern, Report, Verdict, checkpoint};
use support::*;

#[global_allocator]
static ALLOCATOR: leakfinder::Allocator = leakfinder::Allocator::system();

fn run<State: Default>(builder: Builder, step: impl Fn(&mut State, usize) -> Result<()>) -> Report {
    let (finder, mut state) = (builder.build(), State::default());
    for iteration in finder.watch(0..120) {
        step(black_box(&mut state), iteration).unwrap();
        checkpoint!("log");
    }
    finder.finish()
}

/// The advice for `faulty` has `words` in it, and `fixed`, which follows them, holds nothing.
#[track_caller]
fn assert_cures<A: Default, B: Default>(
    faulty: impl Fn(&mut A, usize) -> Result<()>,
    words: &str,
    fixed: impl Fn(&mut B, usize) -> Result<()>,
) {
    let before = run(LeakFinder::builder(), faulty);
    assert!(only_leak(&before, "log").fix.contains(words), "{before}");
    let after = run(LeakFinder::builder(), fixed);
    assert_verdict(&after, Verdict::NoLeak);
    assert_eq!(after.held(), [], "{after}");
}

/// Four values in half precision, whose graph holds 64 KiB.
fn losses() -> Result<Tensor> {
    Var::ones((4, 4096), DType::BF16, &Device::Cpu)?.sqr()?.mean(1)
}

const NUMBER: &str = "to_dtype(DType::F32)?.mean_all()?.to_scalar::<f32>()?";

fn number(tensor: &Tensor) -> Result<f32> {
    tensor.to_dtype(DType::F32)?.mean_all()?.to_scalar::<f32>()
}

fn keep<T>(make: impl Fn() -> Result<T>) -> impl Fn(&mut Vec<T>, usize) -> Result<()> {
    move |kept, _| make().map(|item| kept.push(item))
}

fn add_up(carry: impl Fn(Tensor) -> Tensor) -> impl Fn(&mut Option<Tensor>, usize) -> Result<()> {
    move |sum, _| {
        let losses = losses()?;
        *sum = Some(carry((sum.as_ref().unwrap_or(&losses) + &losses)?));
        Ok(())
    }
}

#[test]
fn a_kept_graph_of_any_dtype_and_shape() {
    isolated(|| {
        assert_cures(keep(losses), "tensor.detach()", keep(|| Ok(losses()?.detach())));
        assert_cures(keep(losses), NUMBER, keep(|| number(&losses()?)));
    });
}

#[test]
fn a_running_sum() {
    isolated(|| {
        assert_cures(add_up(|sum| sum), "value.detach()", add_up(|sum| sum.detach()));
        let of_numbers = |sum: &mut f32, _| number(&losses()?).map(|loss| *sum += loss);
        assert_cures(add_up(|sum| sum), NUMBER, of_numbers);
    });
}

#[test]
fn a_state_that_a_dependency_carries_forward() {
    isolated(|| {
        let weights = trainer::Weights::new(0, &Device::Cpu);
        let cell = candle_nn::gru(64, 64, Default::default(), weights.builder()).unwrap();
        let input = Tensor::ones((8, 64), DType::F32, &Device::Cpu).unwrap();
        let advance = |carry: fn(&Tensor) -> Tensor| {
            let (cell, input) = (&cell, &input);
            move |state: &mut Option<GRUState>, _| {
                let h = carry(state.as_ref().map_or(input, GRUState::h));
                *state = Some(cell.step(input, &GRUState { h })?);
                Ok(())
            }
        };
        assert_cures(advance(Tensor::clone), "pass it detached tensors", advance(Tensor::detach));
    });
}

#[test]
fn a_view_with_or_without_a_graph() {
    isolated(|| {
        let view = || Var::ones((1024, 16), DType::F32, &Device::Cpu)?.sqr()?.narrow(0, 0, 1);
        let (words, compact) =
            ("detach().force_contiguous()?", || view()?.detach().force_contiguous());
        assert_cures(keep(view), words, keep(compact));
        let detached = || Ok(view()?.detach());
        assert_cures(
            keep(detached),
            "`view.force_contiguous()?`",
            keep(|| detached()?.force_contiguous()),
        );
    });
}

#[derive(Default)]
struct Node<Link> {
    link: Link,
    _data: Vec<u8>,
}

#[derive(Default)]
struct Strong(RefCell<Option<Rc<Node<Strong>>>>);
#[derive(Default)]
struct Loose(RefCell<Weak<Node<Loose>>>);

#[test]
fn a_chain_of_parents() {
    isolated(|| {
        let strong = |latest: &mut Option<_>, _| {
            let link = Strong(RefCell::new(latest.take()));
            *latest = Some(Rc::new(Node { link, _data: block(8192) }));
            Ok(())
        };
        let weak = |latest: &mut Rc<Node<Loose>>, _| {
            let link = Loose(RefCell::new(Rc::downgrade(latest)));
            *latest = Rc::new(Node { link, _data: block(8192) });
            Ok(())
        };
        assert_cures(strong, "parent by a `Weak`", weak);
    });
}

#[test]
fn a_cycle() {
    isolated(|| {
        let strong = |(): &mut (), _| {
            let node = Rc::new(Node { link: Strong::default(), _data: block(8192) });
            node.link.0.replace(Some(Rc::clone(&node)));
            Ok(())
        };
        let weak = |(): &mut (), _| {
            let node = Rc::new(Node { link: Loose::default(), _data: block(8192) });
            node.link.0.replace(Rc::downgrade(&node));
            Ok(())
        };
        assert_cures(strong, "cycle with a `Weak`", weak);
    });
}

#[test]
fn a_slow_receiver() {
    isolated(|| {
        let (unbounded, bounded) = (mpsc::channel(), mpsc::sync_channel(8));
        let send = |(): &mut (), iteration: usize| {
            unbounded.0.send(block(8192)).unwrap();
            if iteration.is_multiple_of(3) {
                unbounded.1.recv().unwrap();
            }
            Ok(())
        };
        let send_or_make_room = |(): &mut (), _| {
            if bounded.0.try_send(block(8192)).is_err() {
                bounded.1.recv().unwrap();
            }
            Ok(())
        };
        assert_cures(send, "sync_channel", send_or_make_room);
    });
}

#[test]
fn a_subscriber_that_has_stopped_reading() {
    isolated(|| {
        let ((unread, _subscriber), (abandoned, _)) = (mpsc::channel(), mpsc::channel());
        let publish = |sender: mpsc::Sender<Vec<u8>>| {
            move |(): &mut (), _| {
                _ = sender.send(block(8192));
                Ok(())
            }
        };
        assert_cures(publish(unread), "drop the receiver", publish(abandoned));
    });
}

#[test]
fn buffers_that_are_mostly_spare_capacity() {
    isolated(|| {
        let best_five = || {
            let mut scores = black_box(vec![1_f32; 2048]);
            scores.truncate(5);
            Ok(scores)
        };
        let shrunk = || {
            best_five().map(|mut scores: Vec<f32>| {
                scores.shrink_to_fit();
                scores
            })
        };
        assert_cures(keep(best_five), "shrink_to_fit()", keep(shrunk));
        assert_cures(
            keep(best_five),
            "a copy of the slice",
            keep(|| Ok(best_five()?[..].to_vec())),
        );
    });
}

#[test]
fn a_ring_buffer_that_is_filling_is_told_with_its_size_when_full() {
    isolated(|| {
        let (finder, mut ring) = (LeakFinder::new(), VecDeque::with_capacity(1000));
        for _ in finder.watch(0..120) {
            ring.push_back(block(8192));
            checkpoint!("log");
        }
        let report = finder.finish();
        let leak = only_leak(&report, "log");
        assert_eq!(leak.confidence, Confidence::Medium, "{report}");
        assert_near(leak.bytes_when_full.unwrap(), 1000 * 8192, 2);
    });
}

#[test]
fn a_table_of_requests() {
    isolated(|| {
        let serve = |removes_on_error: bool| {
            move |requests: &mut HashMap<usize, Vec<u8>>, id| {
                requests.insert(id, block(8192));
                if id % 2 == 0 || removes_on_error {
                    requests.remove(&id);
                }
                Ok(())
            }
        };
        assert_cures(serve(false), "errors and cancellation included", serve(true));
    });
}

#[test]
fn a_queue() {
    isolated(|| {
        let add = |most: usize| {
            move |queue: &mut VecDeque<Vec<u8>>, _| {
                if queue.len() < most {
                    queue.push_back(block(8192));
                }
                Ok(())
            }
        };
        assert_cures(add(usize::MAX), "stop adding while it is long", add(8));
    });
}

#[test]
fn a_list_and_its_declared_bound() {
    isolated(|| {
        let item = || Ok(block(65_536));
        let latest = |kept: &mut Vec<_>, _| item().map(|item| *kept = vec![item]);
        assert_cures(keep(item), "keep only the latest", latest);
        let report = run(LeakFinder::builder(), keep(item));
        assert!(report.leaks()[0].fix.contains(r#"bound("log", bytes)"#), "{report}");
        let bounded = run(LeakFinder::builder().bound("log", 1 << 30), keep(item));
        only_held(&bounded, Pattern::Bounded, "kept.push");
    });
}

#[test]
fn a_buffer() {
    isolated(|| {
        let append = |window: usize| {
            move |all: &mut Vec<u8>, _| {
                *all = [&all[all.len().saturating_sub(window)..], &block(8192)].concat();
                Ok(())
            }
        };
        assert_cures(append(usize::MAX), "cut it to a window", append(16_384));
    });
}

#[test]
fn a_sum_that_each_epoch_gives_back_gets_the_advice_of_a_leak() {
    isolated(|| {
        let (finder, step) = (LeakFinder::new(), add_up(|sum| sum));
        for _ in 0..3 {
            let mut sum = None;
            for iteration in finder.watch(0..100) {
                step(&mut sum, iteration).unwrap();
                checkpoint!("log");
            }
        }
        let report = finder.finish();
        let held = only_held(&report, Pattern::Cycle, "*sum = ");
        assert!(held.kind == Kind::GraphChain && held.fix.contains("detach()"), "{report}");
    });
}

#[test]
fn a_bound_does_not_hide_a_kept_graph() {
    isolated(|| {
        let report = run(LeakFinder::builder().bound("log", 1 << 30), keep(losses));
        let held = only_held(&report, Pattern::Bounded, "kept.push");
        assert!(held.kind == Kind::RetainedGraph && held.fix.contains("detach()"), "{report}");
    });
}
