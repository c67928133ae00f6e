//! The data that leakfinder measures, and its versioned file.
//!
//! A [`Recording`] is all that an analysis may look at, so a live run and a file read back give
//! the same report. This crate does not know how anything was measured.

mod bisection;
mod evidence;
pub mod file;
pub mod heap;
mod memory;
mod recording;
mod sample;
mod source;
mod thinning;

pub use bisection::{Bisection, BisectionEnd, Boundary, Cut, Trial, TrialOutcome};
pub use evidence::{
    Census, CensusLine, Coverage, Device, Ending, Evidence, Holding, Keeper, Kind, Limit,
    OutOfMemory, PinnedView, Site, StepBytes,
};
pub use memory::{Bytes, Memory, Place};
pub use recording::{Account, Bound, Recording, Run, Step, StepId, StepRole};
pub use sample::{Flow, Gauges, Level, Pool, Sample, Visit};
pub use source::{Frame, Location, SourceLine};
