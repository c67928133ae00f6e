//! The census of live tensors, on real ones.

#[path = "../crates/leakfinder/tests/support/mod.rs"]
mod support;

use candle_core::{DType, Device, Tensor};
use leakfinder::{Census, LeakFinder, Memory, checkpoint};
use support::{assert_near, block, isolated};

#[global_allocator]
static ALLOC: leakfinder::Allocator = leakfinder::Allocator::system();

fn ones(elements: usize) -> Tensor {
    Tensor::ones(elements, DType::F32, &Device::Cpu).unwrap()
}

/// The op, count and bytes of each entry for a line of this file.
fn at_line(census: &Census, line: u32) -> Vec<(&str, u64, u64)> {
    (census.lines().iter())
        .filter(|entry| entry.memory == Memory::Heap)
        .filter(|entry| {
            let at = entry.frame.as_ref().and_then(|frame| frame.at.as_ref());
            at.is_some_and(|at| at.file.ends_with("census.rs") && at.line == line)
        })
        .map(|entry| (entry.op.as_deref().unwrap_or("?"), entry.count, entry.bytes))
        .collect()
}

#[track_caller]
fn assert_line(census: &Census, line: u32, op: &str, count: u64, bytes: u64) {
    let [found] = at_line(census, line)[..] else { panic!("line {line} in\n{census}") };
    assert!(found.0.ends_with(op) && found.1 == count, "{found:?} in\n{census}");
    assert_near(found.2, bytes, 2);
}

#[test]
fn it_counts_live_storages_by_line_and_op() {
    isolated(|| {
        let input = ones(10_000);
        let finder = LeakFinder::new();
        let (mut kept, first) = (Vec::new(), line!() + 2);
        for iteration in finder.watch(0..30) {
            let squares = input.sqr().unwrap();
            let joined = Tensor::cat(&[&input, &squares], 0).unwrap();
            let _temporary = joined.exp().unwrap();
            checkpoint!("forward");
            kept.extend([squares.narrow(0, 0, 10).unwrap(), squares]);
            kept.extend((iteration % 3 == 0).then_some(joined));
            checkpoint!("log");
        }
        let census = finder.census();
        assert_line(&census, first, "sqr", 30, 30 * 40_000);
        assert_line(&census, first + 1, "cat", 10, 10 * 80_000);
        assert_eq!(at_line(&census, first + 2), []);
        assert!(census.to_string().contains(&format!("census.rs:{first}")), "{census}");

        drop(kept);
        drop(input);
        assert_eq!(finder.census().lines(), [], "the finder keeps no tensor alive");
    });
}

#[test]
fn it_has_tensors_that_are_older_than_the_finder_and_gives_other_memory_by_step() {
    isolated(|| {
        let (weights, line) = (Tensor::zeros(1000, DType::F32, &Device::Cpu).unwrap(), line!());
        let (finder, mut kept) = (LeakFinder::new(), Vec::new());
        for _ in finder.watch(0..5) {
            kept.push(block(400_000));
            checkpoint!("load");
        }
        let census = finder.census();
        assert_line(&census, line, "zeros", 1, 4000);
        let load = census.other().iter().find(|step| step.step == "load").unwrap();
        assert_near(load.bytes, 5 * 400_000, 2);
        drop(weights);
    });
}
