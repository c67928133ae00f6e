//! The record of a search by cuts.

use serde::Serialize;

use crate::{Location, Memory};

/// A search by cuts, finished or under way.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[cfg_attr(feature = "read", derive(serde::Deserialize))]
pub struct Bisection {
    /// The cut points in use, in the order of the loop. Empty while the uncut loop is measured.
    pub cuts: Vec<Cut>,
    /// The experiments so far.
    pub trials: Vec<Trial>,
    /// Where growth sets in, as far as the trials have narrowed it, in the order of the loop.
    pub boundaries: Vec<Boundary>,
    /// The cut at which the loop is being cut now. If the run ends here, that cut broke it.
    pub running: Option<Cut>,
    /// Why the search ended, if it has.
    pub end: Option<BisectionEnd>,
}

/// A place at which an iteration can be cut short.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "read", derive(serde::Deserialize))]
pub struct Cut {
    /// The step that it ends.
    pub step: String,
    /// Its line.
    pub at: Option<Location>,
}

/// One experiment: iterations cut at one place, then whole ones.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[cfg_attr(feature = "read", derive(serde::Deserialize))]
pub struct Trial {
    /// Where the iterations were cut.
    #[serde(flatten)]
    pub cut: Cut,
    /// How many iterations were cut.
    pub iterations: u64,
    /// The growth per cut iteration that outlasted the whole ones.
    pub bytes_per_iteration: Option<f64>,
    /// What that shows.
    pub outcome: TrialOutcome,
}

/// What a trial showed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "read", derive(serde::Deserialize))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum TrialOutcome {
    /// Nothing grew.
    Flat,
    /// A leak came through.
    Leaks,
    /// Memory grew only because the cut skips clean-up.
    CutOnlyGrowth,
    /// Another checkpoint ran after the cut, so it does not end the iteration.
    DoesNotCut,
}

/// A stretch of the loop in which growth sets in.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[cfg_attr(feature = "read", derive(serde::Deserialize))]
pub struct Boundary {
    /// The last cut known to hold this growth back; `None` if no cut does.
    pub after: Option<Cut>,
    /// The first cut known to let it through; `None` if only the whole iteration does.
    pub through: Option<Cut>,
    /// The steps between the two, in order.
    pub steps: Vec<String>,
    /// Whether no usable cut is left between the two.
    pub exact: bool,
    /// The memory that grows most there.
    pub memory: Memory,
    /// How fast memory grows there.
    pub bytes_per_iteration: f64,
}

/// Why a search ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "read", derive(serde::Deserialize))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum BisectionEnd {
    /// Every boundary is as narrow as the cuts allow.
    Done,
    /// The uncut loop does not grow, so nothing was cut.
    NoGrowth,
    /// The growth stopped by itself during the search, as a filling buffer does.
    GrowthStopped,
    /// The loop offers no cut point.
    NoCuts,
    /// The loop ended first.
    DataRanOut,
    /// The loop was left, or panicked, during a trial.
    LoopFailed,
    /// Another trial might have filled memory.
    MemoryLow,
}
