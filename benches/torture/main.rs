//! Whether the finder can be made to crash, hang or change a result: `cargo bench --bench torture`.
//!
//! `BENCH_SEEDS=A..B` runs other seeds.

mod ordeals;
mod program;
mod score;
#[path = "../support/mod.rs"]
mod support;

use support::{Result, run_parts};

#[global_allocator]
static ALLOCATOR: leakfinder::Allocator = leakfinder::Allocator::system();

fn main() -> Result {
    if let Some(served) = score::serve() {
        return served;
    }
    match std::env::var("BENCH_SEEDS") {
        Ok(seeds) => score::score(score::parse(&seeds)?),
        Err(_) => run_parts(&[("torture", || score::score(0..10_000))], &[]),
    }
}
