//! A slice of the benchmark `generated`, which must meet that benchmark's targets.

#[path = "../benches/generated/holders.rs"]
mod holders;
#[path = "../benches/generated/program.rs"]
mod program;
#[path = "../benches/generated/score.rs"]
mod score;
#[path = "../benches/support/mod.rs"]
mod support;

#[global_allocator]
static ALLOCATOR: leakfinder::Allocator = leakfinder::Allocator::system();

fn main() -> support::Result {
    score::serve().unwrap_or_else(|| score::score(0..40))
}
