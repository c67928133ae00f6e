//! The verdict, trees and keeper ranking of leakfinder, as pure functions.
//!
//! [`analyse`] turns a recording into [`Findings`]. Nothing here does I/O or knows a probe.

pub mod cart;
mod findings;
mod ranks;

pub use findings::{
    AllocationSite, BisectionFinding, Checkpoint, Confidence, Curve, FilledBy, Findings, Leak,
    OutOfMemoryFinding, RankVerdict, StepRow, TreeFit, TreeNode, TreeSplit, Usage, Verdict,
};
pub use ranks::merge_ranks;
