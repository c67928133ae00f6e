//! A run's options, and the steps and accounts that its samples refer to.

use std::time::{Duration, SystemTime};

use serde::Serialize;

use crate::{Location, Memory};

/// An index into [`Recording::steps`](crate::Recording::steps).
pub type StepId = usize;

/// The process and the options of a run.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[cfg_attr(feature = "read", derive(serde::Deserialize))]
pub struct Run {
    /// The executable's file name.
    pub program: String,
    /// The process id.
    pub pid: u32,
    /// Tells apart processes with one id, as in containers. All finders of a process share it.
    #[serde(default)]
    pub process: u32,
    /// The rank that a launcher gave the process.
    pub rank: Option<u32>,
    /// When the finder was made, in seconds since the Unix epoch.
    pub started: u64,
    /// The milliseconds beyond that second.
    #[serde(default)]
    pub started_millis: Option<u32>,
    /// Growth below this many bytes per iteration is minor.
    pub tolerance: u64,
    /// Whether the user chose that figure. If not, growth under it is still a leak once it does harm.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_tolerance_set: bool,
    /// The bounds that the user declared.
    pub bounds: Vec<Bound>,
    /// Those that the user declared for single keepers.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub bounds_at: Vec<BoundAt>,
    /// Whether only heap and device memory born on the loop's thread is judged.
    pub this_thread_only: bool,
    /// The length of an iteration, if the iterations are the ticks of a clock.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tick_seconds: Option<f64>,
}

impl Run {
    /// The tolerance of a finder that was given none.
    pub const DEFAULT_TOLERANCE: u64 = 1024;

    /// When the finder was made, rounded up.
    pub(crate) fn start_time(&self) -> SystemTime {
        let millis = self.started_millis.map_or(1000, |millis| u64::from(millis) + 1);
        let since_epoch =
            Duration::from_secs(self.started).saturating_add(Duration::from_millis(millis));
        SystemTime::UNIX_EPOCH.checked_add(since_epoch).unwrap_or_else(SystemTime::now)
    }

    /// Whether the user chose the tolerance. Formats before 4 show that only by its value.
    pub fn obeys_tolerance(&self) -> bool {
        self.is_tolerance_set || self.tolerance != Self::DEFAULT_TOLERANCE
    }
}

/// A limit that the user has declared for what one step keeps.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "read", derive(serde::Deserialize))]
pub struct Bound {
    /// The step's name.
    pub step: String,
    /// The most that it may keep.
    pub bytes: u64,
}

/// A limit that the user has declared for what is kept at one place in the source.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "read", derive(serde::Deserialize))]
pub struct BoundAt {
    /// The end of a file's path, with or without a line: `bpe/model.rs:583`.
    pub place: String,
    /// The most that may be kept there.
    pub bytes: u64,
}

/// A stretch of the loop, or another origin of memory.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "read", derive(serde::Deserialize))]
pub struct Step {
    /// The name, which is unique in a recording.
    pub name: String,
    /// What sort of origin it is.
    pub role: StepRole,
    /// The checkpoint that ends it; for `next` and `end`, the loop.
    pub at: Option<Location>,
    /// The step that came before it when it first ran, always one with a smaller index.
    pub after: Option<StepId>,
}

/// A finding has a step's name but not its role, so the report knows the built-in steps by these names.
/// A name stands for one step, so a checkpoint with one of them shares the built-in step.
impl Step {
    /// The name of the step that runs the iterator's own `next()`.
    pub const NEXT: &str = "next";
    /// The name of the step that follows an iteration's last checkpoint.
    pub const END: &str = "end";
}

/// What a [`Step`] stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "read", derive(serde::Deserialize))]
#[serde(rename_all = "snake_case")]
pub enum StepRole {
    /// The iterator's own `next()`.
    Next,
    /// The code that a checkpoint ends.
    Checkpoint,
    /// The code that a checkpoint ends, first seen between two epochs.
    BetweenEpochs,
    /// What follows an iteration's last checkpoint.
    End,
    /// The threads of one name, other than the loop's.
    Thread,
    /// The requests of one route that stay open and keep growing.
    OpenRequest,
    /// The loop's thread before the first iteration.
    BeforeLoop,
}

impl StepRole {
    /// Whether the loop's thread runs it while it is watched.
    pub fn is_in_loop(self) -> bool {
        !matches!(self, Self::Thread | Self::OpenRequest | Self::BeforeLoop)
    }
}

/// The live bytes of one source in one scope.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[cfg_attr(feature = "read", derive(serde::Deserialize))]
pub struct Account {
    /// The source.
    pub memory: Memory,
    /// The scope: the step or the thread in which its bytes were born. `None` stands for a counter
    /// of the whole process, less what the accounts with a step already hold.
    pub step: Option<StepId>,
}
