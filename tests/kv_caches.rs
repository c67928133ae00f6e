//! A KV cache is named as one however it is written, and resetting it is the cure.

#[path = "../crates/leakfinder/tests/support/mod.rs"]
mod support;

use candle_core::{DType, Device, Result, Tensor};
use candle_nn::kv_cache::{ConcatKvCache, KvCache};
use leakfinder::{Builder, Confidence, LeakFinder, Pattern, Report, Verdict, checkpoint};
use support::{assert_verdict, isolated};

#[global_allocator]
static ALLOCATOR: leakfinder::Allocator = leakfinder::Allocator::system();

const LAYERS: usize = 3;
const HEADS: usize = 4;
const HEAD_WIDTH: usize = 32;
const BYTES_PER_TOKEN: u64 = (2 * LAYERS * HEADS * HEAD_WIDTH * size_of::<f32>()) as u64;

/// Takes one layer's new keys and values.
type Append<Cache> = fn(&mut Cache, &Tensor) -> Result<()>;

fn by_hand(cache: &mut Option<(Tensor, Tensor)>, new: &Tensor) -> Result<()> {
    let (first, second) = cache.get_or_insert_with(|| (new.clone(), new.clone()));
    *first = Tensor::cat(&[first, new], 2)?;
    *second = Tensor::cat(&[second, new], 2)?;
    Ok(())
}

fn concatenating(cache: &mut ConcatKvCache, new: &Tensor) -> Result<()> {
    cache.append(new, new).map(drop)
}

fn run<Cache>(
    builder: Builder,
    make: fn() -> Cache,
    append: Append<Cache>,
    tokens: usize,
    resets: bool,
) -> Report {
    let (finder, mut layers) = (builder.build(), [(); LAYERS].map(|()| make()));
    for _ in finder.watch(0..100) {
        for cache in &mut layers {
            if resets {
                *cache = make();
            }
            let new = Tensor::ones((1, HEADS, tokens, HEAD_WIDTH), DType::F32, &Device::Cpu);
            append(cache, &new.unwrap()).unwrap();
        }
        checkpoint!("forward");
    }
    finder.finish()
}

fn assert_named_and_cured<Cache>(make: fn() -> Cache, append: Append<Cache>) {
    let report = run(LeakFinder::builder(), make, append, 7, false);
    assert_verdict(&report, Verdict::Leak);
    for leak in report.leaks() {
        let cache = leak.kv_cache.unwrap_or_else(|| panic!("{report:#}"));
        assert_eq!(cache.bytes_per_token, BYTES_PER_TOKEN, "{report:#}");
        assert!(cache.tokens_that_fit > Some(cache.tokens), "{report:#}");
        assert!(
            leak.cause.contains("never reset") && leak.fix.contains("make a new cache"),
            "{report:#}"
        );
        assert_eq!(leak.tensors[0].shape, [1, HEADS as u64, cache.tokens, HEAD_WIDTH as u64]);
    }
    assert_verdict(&run(LeakFinder::builder(), make, append, 7, true), Verdict::NoLeak);
}

#[test]
fn two_lines_that_concatenate() {
    isolated(|| assert_named_and_cured(|| None, by_hand));
}

#[test]
fn candles_concatenating_cache() {
    isolated(|| assert_named_and_cured(|| ConcatKvCache::new(2), concatenating));
}

#[test]
fn candles_cache_that_reserves_ahead() {
    isolated(|| {
        assert_named_and_cured(
            || KvCache::new(2, 32),
            |cache, new| cache.append(new, new).map(drop),
        )
    });
}

#[test]
fn a_token_for_each_iteration_is_one_generation() {
    isolated(|| {
        let report = run(LeakFinder::builder(), || None, by_hand, 1, false);
        assert_eq!(report.leaks().len(), 2, "{report:#}");
        for leak in report.leaks() {
            assert!(leak.cause.contains("expected within one generation"), "{report:#}");
            assert_eq!(leak.confidence, Confidence::Medium);
        }
    });
}

#[test]
fn a_bound_at_a_place_excuses_only_what_is_kept_there() {
    isolated(|| {
        let bounded = |place: &str, bytes: u64| {
            run(
                LeakFinder::builder().bound_at(place, bytes),
                || ConcatKvCache::new(2),
                concatenating,
                7,
                false,
            )
        };
        let both = bounded("src/kv_cache.rs", 8 << 20);
        assert_verdict(&both, Verdict::NoLeak);
        assert!(both.held().len() == 2 && both.held()[0].pattern == Pattern::Bounded, "{both:#}");

        let line = both.held()[0].inside.last().unwrap().at.as_ref().unwrap().line;
        assert_eq!(bounded(&format!("kv_cache.rs:{line}"), 8 << 20).leaks().len(), 1);
        assert_eq!(bounded("kv_cache.rs", 1 << 20).leaks().len(), 2, "it has outgrown its bound");
    });
}
