//! `#[steps]` on loops that compile and behave as they would without it, with no new warning.

#![deny(warnings)]

mod support;

use std::cell::RefCell;
use std::pin::pin;
use std::task::{Context, Poll, Waker};

use leakfinder::{LeakFinder, checkpoint};
use support::*;

#[global_allocator]
static ALLOC: leakfinder::Allocator = leakfinder::Allocator::system();

#[test]
#[forbid(unsafe_code)]
#[leakfinder::steps]
fn steps_are_named_by_text_and_line_beside_the_users_own() {
    let (finder, first) = (LeakFinder::new(), line!() + 2);
    for (index, size) in finder.watch([8, 16]).enumerate() {
        let batch = vec![-1_i8; size];
        let total = batch
            .iter() // a comment
            .len();
        checkpoint!("mine");
        #[cfg(not(test))]
        missing();
        #[cfg(test)]
        assert!(total > index, "a message that makes this statement far too long")
    }
    let report = finder.finish();
    let found: Vec<_> = (report.findings().steps.iter())
        .filter(|row| row.memory == leakfinder::Memory::Heap)
        .filter_map(|row| Some((row.step.clone(), row.at.as_ref()?.line)))
        .filter(|(step, _)| step != "next" && step != "end")
        .collect();
    let named = |text, below| (format!("{text} (line {})", first + below), first + below);
    let expected = [
        named("let batch = vec![-1_i8; size]", 0),
        named("let total = batch.iter().len()", 1),
        ("mine".to_owned(), first + 4),
        named("assert!(total > index, \"a message that makes th…", 8),
    ];
    assert_eq!(found, expected);
}

#[test]
fn thirty_statements_are_narrowed_to_one() {
    #[leakfinder::steps]
    fn train(finder: &LeakFinder) -> u32 {
        let (mut history, mut scratch, mut total) = (Vec::new(), Vec::new(), String::new());
        let guilty = line!() + 20;
        for iteration in finder.watch(0..5000_usize) {
            let rows = 32 + iteration % 8;
            let input = block(rows * 100);
            let labels = block(rows);
            scratch.push(block(50_000));
            let hidden = input.repeat(2);
            let hidden = hidden.repeat(2);
            let logits = hidden[..rows * 10].to_vec();
            let errors = logits.iter().zip(&labels).filter(|(a, b)| a != b).count();
            let loss = errors as f32 / rows as f32;
            let next = total + "step";
            total = next;
            total.clear();
            let gradient = logits.clone();
            let norm = gradient.len();
            let clipped = gradient[..norm / 2].to_vec();
            let update = clipped.repeat(2);
            assert_eq!(update.len(), norm);
            let sample = input.clone();
            history.push(sample);
            let message = format!("loss {loss}");
            let width = message.len();
            let padded = format!("{message:>width$}");
            drop(padded);
            let is_epoch_end = iteration % 100 == 99;
            let validation = is_epoch_end.then(|| block(10_000));
            drop(validation);
            scratch.clear();
            let checksum = update.len() + hidden.len();
            let parity = checksum % 2;
            assert_eq!(parity, 0);
        }
        guilty
    }
    isolated(|| {
        let finder = LeakFinder::builder().bisect(true).build();
        let line = train(&finder);
        let report = finder.finish();
        let found = report.findings().bisection.as_ref().unwrap();
        assert_eq!(found.step, Some(format!("history.push(sample) (line {line})")), "{report}");
        assert_eq!(found.at.as_ref().map(|at| at.line), Some(line));
        assert_eq!(found.cut_points, 29);
        assert!(found.trials.len() <= 7, "{report}");
    });
}

struct Noisy<'a>(&'a RefCell<String>, char);

impl Noisy<'_> {
    fn touch(&self) {}
}

impl Drop for Noisy<'_> {
    fn drop(&mut self) {
        self.0.borrow_mut().push(self.1);
    }
}

#[test]
#[leakfinder::steps]
fn values_are_dropped_in_the_same_order() {
    let (finder, dropped) = (LeakFinder::new(), RefCell::default());
    for _item in finder.watch([Noisy(&dropped, 'i')]) {
        let _first = Noisy(&dropped, '1');
        let _extended = &Noisy(&dropped, '2');
        Noisy(&dropped, 's').touch();
        let _ = Noisy(&dropped, '_');
        Noisy(&dropped, 't').touch()
    }
    assert_eq!(*dropped.borrow(), "s_t21i");
}

#[test]
fn control_flow_and_inference_are_unchanged() {
    fn fail(at: u32) -> ! {
        panic!("at {at}")
    }

    #[leakfinder::steps]
    fn train(finder: &LeakFinder) -> Result<Vec<u32>, std::num::ParseIntError> {
        let mut seen = Vec::new();
        'epochs: for epoch in 0..3 {
            'batches: for text in finder.watch(["1", "", "2", "3", "4"]).skip(epoch) {
                fn double(value: u32) -> u32 {
                    value * 2
                }
                macro_rules! keep {
                    ($value:expr) => {
                        seen.push($value)
                    };
                }
                let Some(_) = text.chars().next() else { continue };
                let (value, label);
                value = text.parse()?;
                for inner in 0..value {
                    match (epoch, inner) {
                        (0, 2) => continue 'epochs,
                        (1, 2) => continue 'batches,
                        _ => {}
                    }
                }
                label = if epoch == 2 { 100 } else { 0 };
                let add = |extra| double(value) + extra;
                keep!(add(label));
                Default::default()
            }
        }
        for value in finder.watch(0..3) {
            if value < 5 {
                continue;
            }
            fail(value);
        }
        for value in finder.watch(0..3) {
            seen.push(value);
            if value < 1 { continue } else { break }
        }
        Ok(seen)
    }
    assert_eq!(train(&LeakFinder::new()), Ok(vec![2, 4, 4, 104, 106, 108, 0, 1]));
}

#[derive(Default)]
struct Trainer {
    log: String,
    state: Option<String>,
}

impl Trainer {
    #[leakfinder::steps]
    fn train(mut self, finder: &LeakFinder) -> String {
        let (mut left, mut right) = (String::from("l"), String::from("r"));
        for step in finder.watch(0..) {
            let log = self.log + "x";
            let state = self.state.unwrap_or_default();
            self.log = log;
            match step {
                0 => self.state = Some(state + "a"),
                _ => self.state = Some(state + "b"),
            }
            let pair = [right, left];
            [left, right] = pair;
            let job = move || left.to_uppercase();
            if step == 0 {
                left = job();
            } else {
                left = job() + "!";
            }
            #[no_cut]
            let longer = std::ops::Add::add(right, "+");
            right = longer;
            if step < 1 {
                continue;
            }
            let parts = [self.log, self.state.unwrap(), left, right];
            return parts.join(" ");
        }
        unreachable!()
    }
}

#[test]
fn variables_may_be_moved_and_then_assigned() {
    assert_eq!(Trainer::default().train(&LeakFinder::new()), "xx ab L+! R+");
}

#[test]
fn async_functions_and_closures_work() {
    #[leakfinder::steps]
    async fn train(finder: &LeakFinder) -> u32 {
        let mut total = 0;
        for value in finder.watch(1..4) {
            let doubled = async { value * 2 }.await;
            total += doubled;
        }
        let mut again = || {
            for value in finder.watch(1..4) {
                total += value;
            }
        };
        again();
        total
    }
    let finder = LeakFinder::new();
    let result = pin!(train(&finder)).poll(&mut Context::from_waker(Waker::noop()));
    assert_eq!(result, Poll::Ready(18));
    assert_eq!(finder.finish().findings().iterations, 6);
}
