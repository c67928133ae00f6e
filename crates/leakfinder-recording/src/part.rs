//! The parts into which a peak is divided.

use serde::Serialize;

/// What a block is to the iteration of a peak.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[cfg_attr(feature = "read", derive(serde::Deserialize))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Part {
    /// It was there before the loop, as weights and an optimizer's state are.
    BeforeLoop,
    /// An earlier iteration left it.
    Earlier,
    /// An op of this iteration's forward pass made it.
    Graph,
    /// This iteration's backward pass made it.
    Backward,
    /// This iteration's step of the optimizer made it.
    Optimizer,
    /// Other code of this iteration made it.
    Rest,
    /// It is in no share.
    Unknown,
}
