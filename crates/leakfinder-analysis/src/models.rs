//! The trees that are fitted to a recording.

mod boundary;
mod classic;
mod features;
mod fit;
mod when;

pub(crate) use boundary::boundary;
pub(crate) use classic::classic;
pub(crate) use features::mean_deltas;
pub use fit::{Branch, Condition, Feature, Fit, Fork, Rule, Test};
pub(crate) use when::when;
