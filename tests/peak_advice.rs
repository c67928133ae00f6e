//! The advice on a peak is given when it applies, and following it lowers the peak.

#[path = "../crates/leakfinder/tests/support/mod.rs"]
mod support;

use candle_core::Device::Cpu;
use candle_core::{DType, Module, Result, Tensor};
use candle_nn::{Linear, Optimizer};
use leakfinder::findings::Part;
use leakfinder::{LeakFinder, Peak};
use support::{isolated, text_of};
use trainer::Weights;

#[global_allocator]
static ALLOC: leakfinder::Allocator = leakfinder::Allocator::system();

const WIDTH: usize = 16;
const ROWS: usize = 8192;

fn peak_of(mut iteration: impl FnMut() -> Result<()>) -> Peak {
    let finder = LeakFinder::new();
    finder.watch(0..1).for_each(|_| iteration().unwrap());
    finder.finish().peaks()[0].clone()
}

fn advises(peak: &Peak, words: &str) -> bool {
    peak.advice.iter().any(|advice| advice.contains(words))
}

fn layers(weights: candle_nn::VarBuilder) -> Vec<Linear> {
    (0..8).map(|layer| candle_nn::linear(WIDTH, WIDTH, weights.pp(layer)).unwrap()).collect()
}

fn loss(layers: &[Linear], rows: usize) -> Result<Tensor> {
    let input = Tensor::ones((rows, WIDTH), DType::F32, &Cpu)?;
    layers.iter().try_fold(input, |hidden, layer| layer.forward(&hidden)?.relu())?.sum_all()
}

#[test]
fn detached_weights_record_no_graph() {
    isolated(|| {
        let weights = Weights::new(0, &Cpu);
        let [recording, detached] =
            [layers(weights.builder()), layers(weights.detached().unwrap())]
                .map(|layers| peak_of(|| loss(&layers, ROWS).map(drop)));
        assert!(advises(&recording, "as_detached_tensor"), "{recording:#?}");
        assert!(!advises(&detached, "as_detached_tensor"), "{:?}", detached.advice);
        assert!(4 * detached.parts[&Part::Graph] < recording.parts[&Part::Graph]);
    });
}

#[test]
fn training_is_divided_into_its_passes_and_shrinks_with_the_batch() {
    isolated(|| {
        let weights = Weights::new(0, &Cpu);
        let (layers, mut optimizer) = (layers(weights.builder()), weights.adamw(1e-3).unwrap());
        let [whole, quarter] =
            [ROWS, ROWS / 4].map(|rows| peak_of(|| optimizer.backward_step(&loss(&layers, rows)?)));
        assert!(
            advises(&whole, "Use a smaller batch") && whole.advice.len() == 1,
            "{:?}",
            whole.advice
        );
        let graph = (3 * 8 + 1) * ROWS * WIDTH * size_of::<f32>();
        support::assert_near(whole.parts[&Part::Graph], graph as u64, 25);
        assert!(whole.parts[&Part::Backward] >= (ROWS * WIDTH * size_of::<f32>()) as u64);
        assert!(3 * quarter.parts[&Part::Graph] < whole.parts[&Part::Graph]);
    });
}

#[test]
fn one_large_output_can_be_made_in_pieces() {
    isolated(|| {
        let points = Tensor::ones((2048, 1), DType::F32, &Cpu).unwrap();
        let nearest = |part: &Tensor| part.broadcast_sub(&points.t()?)?.min(1).map(drop);
        let whole = peak_of(|| nearest(&points));
        assert!(advises(&whole, "The output of `broadcast_sub`"), "{:?}", whole.advice);
        assert!(text_of(whole.sites[0].at.as_ref().unwrap()).contains("let nearest"));
        assert!(
            4 * peak_of(|| points.chunk(8, 0)?.iter().try_for_each(nearest)).bytes < whole.bytes
        );
    });
}

#[test]
fn inference_without_a_graph_hears_of_no_graph_and_no_optimizer() {
    isolated(|| {
        let _weights = Tensor::ones(8 << 20, DType::F32, &Cpu).unwrap();
        let results = |rows: usize| {
            let input = Tensor::ones((rows, 256), DType::F32, &Cpu)?;
            let _all = [input.sqr()?, input.neg()?, input.abs()?, input.relu()?, input.exp()?];
            Ok(())
        };
        let [small, large] = [2048, 16384].map(|rows| peak_of(|| results(rows)));
        assert!(advises(&small, "before the loop") && advises(&large, "fewer rows"), "{large:#?}");
        for (peak, words) in [(&small, "graph"), (&small, "AdamW"), (&large, "graph")] {
            assert!(!advises(peak, words), "{:?}", peak.advice);
        }
        assert!(7 * small.parts[&Part::Graph] < large.parts[&Part::Graph]);
    });
}

#[test]
fn an_optimizer_is_named_where_its_state_was_seen() {
    isolated(|| {
        let weights = Weights::new(0, &Cpu);
        let _layer = candle_nn::linear(1024, 1024, weights.builder()).unwrap();
        let adamw = weights.adamw(1e-3).unwrap();
        let with_state = peak_of(|| Ok(()));
        assert!(advises(&with_state, "`AdamW` keeps two more copies"), "{:?}", with_state.advice);
        drop(adamw);
        let _sgd = candle_nn::SGD::new(weights.vars(), 1e-3).unwrap();
        assert!(2 * peak_of(|| Ok(())).bytes < with_state.bytes);
    });
}

#[test]
fn one_iteration_tells_how_the_need_grows_with_a_length() {
    isolated(|| {
        let finder = LeakFinder::new();
        for len in finder.watch([300]) {
            leakfinder::checkpoint!("input", len = len);
            let queries = Tensor::ones((2, 4, len, 32), DType::F32, &Cpu).unwrap();
            let _scores = queries.matmul(&queries.t().unwrap()).unwrap();
        }
        let fit = finder.finish().peaks()[0].fit.clone().unwrap();
        support::assert_near(fit.square as u64, 2 * 4 * 4, 2);
        assert!(fit.field == "len" && !fit.is_upper_bound && fit.largest > Some(300.0), "{fit:?}");
    });
}
