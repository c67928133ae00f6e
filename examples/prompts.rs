//! Generates tokens for one prompt after another, with a KV cache that is never reset.
//!
//! Run it with `cargo run --release --example prompts`, then add `-- --fixed`.

use candle_core::{D, DType, Result, Tensor};
use candle_nn::kv_cache::ConcatKvCache;
use candle_nn::ops::softmax;
use leakfinder::{LeakFinder, checkpoint};
use trainer::Options;

#[global_allocator]
static ALLOC: leakfinder::Allocator = leakfinder::Allocator::system();

const LAYERS: usize = 2;
const HEADS: usize = 4;
const HEAD_WIDTH: usize = 32;
const NEW_TOKENS: usize = 5;

/// One layer of attention without weights, which is all that a cache needs to grow.
fn attend(token: &Tensor, cache: &mut ConcatKvCache) -> Result<Tensor> {
    let (keys, values) = cache.append(token, token)?; // the fault
    softmax(&token.matmul(&keys.t()?)?, D::Minus1)?.matmul(&values)
}

fn main() -> Result<()> {
    let options = Options::from_args(60);
    let mut caches = [(); LAYERS].map(|()| ConcatKvCache::new(2));

    let finder = LeakFinder::new();
    for _prompt in finder.watch(0..options.iterations) {
        if options.fixed {
            caches.iter_mut().for_each(ConcatKvCache::reset);
        }
        let mut token = Tensor::ones((1, HEADS, 1, HEAD_WIDTH), DType::F32, &options.device)?;
        checkpoint!("embed");

        for _ in 0..NEW_TOKENS {
            for cache in &mut caches {
                token = attend(&token, cache)?;
            }
        }
        checkpoint!("generate");
    }
    options.print(&finder.finish());
    Ok(())
}
