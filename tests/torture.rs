//! A slice of the benchmark `torture`, in which no run may come to harm.

#[path = "../benches/torture/ordeals.rs"]
mod ordeals;
#[path = "../benches/torture/program.rs"]
mod program;
#[path = "../benches/torture/score.rs"]
mod score;
#[path = "../benches/support/mod.rs"]
mod support;

#[global_allocator]
static ALLOCATOR: leakfinder::Allocator = leakfinder::Allocator::system();

fn main() -> support::Result {
    score::serve().unwrap_or_else(|| score::score(0..12))
}
