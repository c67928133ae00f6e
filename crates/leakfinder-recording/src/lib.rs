//! The data that leakfinder measures, and its versioned file.
//!
//! A [`Recording`] is all that an analysis may look at, so a live run and a file read back give
//! the same report. This crate does not know how anything was measured.

mod arrange;
mod binary;
mod bisection;
mod census;
mod container;
mod evidence;
pub mod file;
mod memory;
mod note;
mod pages;
mod part;
mod peak;
mod profile;
mod recording;
mod requests;
mod room;
mod run;
mod sample;
pub mod scan;
mod served;
mod snapshot;
mod source;
mod tensor;
mod thinning;
mod ticks;
mod watches;

pub use arrange::{Arrange, in_key_order};
pub use binary::{Build, UserCode};
pub use bisection::{Bisection, BisectionEnd, Boundary, Cut, Trial, TrialOutcome};
pub use census::{Census, CensusLine, InFlight, OutOfMemory, StepBytes};
pub use container::Container;
pub use evidence::{Coverage, DebugInfo, Device, Ending, Evidence};
pub use memory::{Bytes, DEVICE_PAGE, Memory, Place};
pub use note::{Gap, Note};
pub use pages::{Pages, Pin};
pub use part::Part;
pub use peak::{Peak, PeakShare};
pub use profile::{LiveStack, Profile};
pub use recording::Recording;
pub use requests::{Outcome, Requests};
pub use room::{Limit, Room};
pub use run::{Account, Bound, BoundAt, Run, Step, StepId, StepRole};
pub use sample::{Aged, Flow, Gauges, Level, Pool, Sample, Visit};
pub use served::Served;
pub use snapshot::{
    Gain, Holder, Holding, Kind, PinnedView, SiteShare, Slots, Snapshot, Unresolved,
};
pub use source::{DependencyCall, Frame, Location, SourceLine, Symbol};
pub use tensor::{DType, Tensors};
pub use ticks::TICK;
pub use watches::{Join, Reservation, Stores};
