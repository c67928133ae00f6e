//! All of leakfinder's judgement, as pure functions.
//!
//! [`condense`] turns a scan into a snapshot, and [`diagnose`] a recording into a [`Diagnosis`].
//! Nothing here does I/O, knows a probe or makes a sentence.

mod attribution;
mod balance;
mod bounds;
mod build_up;
pub mod cart;
mod condense;
mod counters;
mod crowding;
mod diagnosis;
#[cfg(test)]
mod fixtures;
mod follows;
mod growth;
mod held;
mod joining;
mod keeper;
mod kv_cache;
mod levels;
mod mix;
mod models;
mod order;
mod out_of_memory;
mod overview;
mod peak;
mod proof;
mod remark;
mod remarks;
mod requests;
mod resolve;
mod sequel;
mod shutdown;
mod sites;
mod stores;
mod surge;
mod surplus;
mod threads;
mod tolerance;
mod trend;
mod usage;

pub use attribution::{turnover, unexplained};
pub use balance::Balance;
pub use build_up::{BuildUp, FEWEST_HIGHS};
pub use condense::{
    Condensed, FailedRequest, Storage, condense, failed_request, piles_up, tensor_lines,
};
pub use diagnosis::{
    ByTheClock, Diagnosis, Verdict, current_leaks, diagnose, leaking, resident_leak,
};
pub use follows::Follows;
pub use growth::{Growth, growth};
pub use held::{LEAST_HELD, Pattern, unexplained_build_ups};
pub use joining::{Standing, joined, newest_owners};
pub use keeper::{Basis, Confidence, Keeper};
pub use kv_cache::KvCache;
pub use models::{Branch, Condition, Feature, Fit, Fork, Rule, Test};
pub use order::step_order;
pub use out_of_memory::{FilledBy, Filling};
pub use overview::{Curve, StepRow};
pub use peak::{Breakdown, FieldFit, Lever, PeakLine};
pub use proof::Proof;
pub use remark::{BoundState, Doubt, Remark, Seen};
pub use requests::Routes;
pub use resolve::resolve;
pub use sequel::{Sequel, sequel};
pub use sites::Sites;
pub use stores::lines_between;
pub use surge::{is_surging, large_rate};
pub use surplus::{NOTABLE_SURPLUS, fragmentation, has_surplus};
pub use trend::{MIN_ITERATIONS, Pace, Trend, trend};
pub use usage::{Usage, usage};
