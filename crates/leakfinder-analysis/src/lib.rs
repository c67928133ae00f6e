//! The verdict, trees and keeper ranking of leakfinder, as pure functions.
//!
//! [`analyse`] turns a recording into [`Findings`]. Nothing here does I/O or knows a probe.

mod advice;
mod analyse;
mod attribution;
mod bisection;
mod bounds;
pub mod cart;
mod findings;
mod growth;
pub mod keeper;
mod leaks;
mod models;
mod notes;
mod order;
mod out_of_memory;
mod overview;
mod ranks;
mod trend;
mod usage;

pub use analyse::{analyse, current_leaks};
pub use attribution::unexplained;
pub use findings::{
    AllocationSite, BisectionFinding, Checkpoint, Confidence, Curve, FilledBy, Findings, Leak,
    OutOfMemoryFinding, RankVerdict, StepRow, TreeFit, TreeNode, TreeSplit, Usage, Verdict,
};
pub use growth::{Growth, growth};
pub use order::step_order;
pub use ranks::merge_ranks;
pub use trend::{MIN_ITERATIONS, Pace, Trend, trend};
pub use usage::usage;

/// Scrambles a number, where a choice must look random and be the same in every run.
fn mix(value: u64) -> u64 {
    let value = value.wrapping_add(0x9e37_79b9_7f4a_7c15);
    let value = (value ^ value >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let value = (value ^ value >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    value ^ value >> 31
}
