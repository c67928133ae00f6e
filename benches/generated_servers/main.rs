//! Accuracy on servers whose truth is known by construction:
//! `cargo bench --bench generated_servers [-- unseen | developed]`.
//!
//! `BENCH_SEED=N` repeats one server and prints its report. `BENCH_SEEDS=A..B` scores other seeds.

#[path = "../generated/holders.rs"]
mod holders;
mod plan;
mod score;
mod server;
#[path = "../support/mod.rs"]
mod support;

use std::ops::Range;

use support::{Result, run_parts};

#[global_allocator]
static ALLOCATOR: leakfinder::Allocator = leakfinder::Allocator::system();

/// The finder was tuned on these.
const DEVELOPED: Range<u64> = 0..500;
/// Whoever fixes a miss among these must move on to others.
const UNSEEN: Range<u64> = 3_000_000..3_000_500;

fn main() -> Result {
    if let Ok(seed) = std::env::var(score::SEED) {
        return score::run_here(seed.parse()?);
    }
    if let Ok(seeds) = std::env::var("BENCH_SEEDS") {
        let (from, to) = seeds.split_once("..").ok_or("BENCH_SEEDS must be like 0..100")?;
        return score::score(from.parse()?..to.parse()?);
    }
    run_parts(&[("unseen", || score::score(UNSEEN))], &[("developed", || score::score(DEVELOPED))])
}
