//! All of leakfinder's judgement, as pure functions.
//!
//! [`condense`] turns a scan into a snapshot, and [`diagnose`] a recording into a [`Diagnosis`].
//! Nothing here does I/O, knows a probe or makes a sentence.

mod attribution;
mod bounds;
pub mod cart;
mod condense;
mod diagnosis;
mod growth;
mod keeper;
mod levels;
mod mix;
mod models;
mod order;
mod out_of_memory;
mod overview;
mod proof;
mod remark;
mod remarks;
mod resolve;
mod sites;
mod stores;
mod surge;
mod trend;
mod usage;

pub use attribution::{turnover, unexplained};
pub use condense::{Condensed, Storage, condense, failed_request, tensor_lines};
pub use diagnosis::{Diagnosis, Verdict, current_leaks, diagnose, leaking};
pub use growth::{Growth, growth};
pub use keeper::{Basis, Confidence, Keeper};
pub use models::{Branch, Condition, Feature, Fit, Fork, Rule, Test};
pub use order::step_order;
pub use out_of_memory::{FilledBy, Filling};
pub use overview::{Curve, StepRow};
pub use proof::Proof;
pub use remark::{BoundState, Doubt, Remark, Seen, Unjudged};
pub use resolve::resolve;
pub use sites::Sites;
pub use stores::lines_between;
pub use surge::{is_surging, large_rate};
pub use trend::{MIN_ITERATIONS, Pace, Trend, trend};
pub use usage::{Usage, usage};
