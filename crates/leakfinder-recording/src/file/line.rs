//! The JSON of each line.

use std::sync::Arc;

use serde::Serialize;

use crate::{Account, Ending, Evidence, Peak, Profile, Run, Sample, Snapshot, Step};

/// The first line. `R` lets a reader learn the version before it trusts the rest.
#[derive(Serialize)]
#[cfg_attr(feature = "read", derive(serde::Deserialize))]
pub(super) struct Header<R = Run> {
    pub(super) format: String,
    pub(super) version: u64,
    pub(super) run: R,
}

/// Any later line.
#[derive(Debug, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Line {
    Step(Step),
    Account(Account),
    Field(String),
    /// All but the ending, which follows the last sample so that a truncated file lacks it.
    Evidence(Box<Evidence>),
    Snapshot(Arc<Snapshot>),
    Peak(Arc<Peak>),
    Profile(Arc<Profile>),
    Sample(Box<Sample>),
    Tick(Box<Sample>),
    Ending(Ending),
    /// Closes each write. It only repeats what is known, so a cut-off last line loses nothing.
    Progress {
        iterations: u64,
    },
}
