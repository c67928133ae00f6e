//! What was live when the user asked, or when an allocation failed.

use serde::{Deserialize, Serialize};

use crate::{DependencyCall, Frame, Memory};

/// The live tensors at one moment.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Census {
    /// The iteration at which it was taken.
    pub iteration: u64,
    /// The tensors by line, largest first.
    pub lines: Vec<CensusLine>,
    /// All other live memory, by the step in which it was born, largest first.
    pub other: Vec<StepBytes>,
}

/// The live memory that one line made with one candle op.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CensusLine {
    /// The innermost call in the user's code.
    pub frame: Option<Frame>,
    /// The candle function that the line called.
    pub op: Option<String>,
    /// Where the data lives.
    pub memory: Memory,
    /// How many storages. Views of one storage count once.
    pub count: u64,
    /// Their size.
    pub bytes: u64,
}

/// Live bytes born in one step.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StepBytes {
    /// The step's name.
    pub step: String,
    /// The kind of memory.
    pub memory: Memory,
    /// The live bytes.
    pub bytes: u64,
}

/// An allocation that failed for want of memory.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct OutOfMemory {
    /// The heap, or the device.
    pub memory: Memory,
    /// The iteration.
    pub iteration: u64,
    /// The name of the step that was running.
    pub step: String,
    /// The call that failed.
    pub frame: Option<Frame>,
    /// The calls that go on from the user's line through dependencies, outermost first.
    #[serde(default)]
    pub inside: Vec<DependencyCall>,
    /// The bytes asked for.
    pub requested: u64,
    /// What was live there at that moment, largest first.
    pub live: Vec<StepBytes>,
    /// The same by the user's line, largest first.
    pub lines: Vec<CensusLine>,
    /// How many allocations have failed in the run, this one included.
    pub failures: u64,
}
