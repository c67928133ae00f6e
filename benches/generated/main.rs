//! Accuracy on loops whose truth is known by construction:
//! `cargo bench --bench generated [-- unseen | developed]`.
//!
//! `BENCH_SEED=N` repeats one loop and prints its report. `BENCH_SEEDS=A..B` scores other seeds.

mod holders;
mod program;
mod score;
#[path = "../support/mod.rs"]
mod support;

use std::ops::Range;

use support::{Result, run_parts};

#[global_allocator]
static ALLOCATOR: leakfinder::Allocator = leakfinder::Allocator::system();

/// The finder was tuned on these.
const DEVELOPED: Range<u64> = 0..4_000;
/// Whoever fixes a miss among these must move on to others.
const UNSEEN: Range<u64> = 8_000_000..8_004_000;

fn main() -> Result {
    if let Some(served) = score::serve() {
        return served;
    }
    if let Ok(seeds) = std::env::var("BENCH_SEEDS") {
        let (from, to) = seeds.split_once("..").ok_or("BENCH_SEEDS must be like 0..100")?;
        return score::score(from.parse()?..to.parse()?);
    }
    run_parts(&[("unseen", || score::score(UNSEEN))], &[("developed", || score::score(DEVELOPED))])
}
