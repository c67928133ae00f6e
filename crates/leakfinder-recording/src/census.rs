//! What was live when the user asked, or when an allocation failed.

use serde::Serialize;

use crate::{DependencyCall, Frame, Memory, Tensors};

/// The live tensors at one moment.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "read", derive(serde::Deserialize))]
pub struct Census {
    /// The iteration at which it was taken.
    pub iteration: u64,
    /// The tensors by line, largest first.
    pub lines: Vec<CensusLine>,
    /// All other live memory, by the step in which it was born, largest first.
    pub other: Vec<StepBytes>,
}

/// The live memory that one line made with one candle op.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "read", derive(serde::Deserialize))]
pub struct CensusLine {
    /// The innermost call in the user's code.
    pub frame: Option<Frame>,
    /// The calls that go on from the user's line through dependencies, outermost first.
    #[serde(default)]
    pub inside: Vec<DependencyCall>,
    /// The candle function that the line called.
    pub op: Option<String>,
    /// Where the data lives.
    pub memory: Memory,
    /// How many storages, or for a line that calls no op, how many blocks. Views count with their storage.
    pub count: u64,
    /// Their size.
    pub bytes: u64,
    /// The tensors by shape, largest first, five at most.
    #[serde(default)]
    pub tensors: Vec<Tensors>,
}

/// Live bytes born in one step.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "read", derive(serde::Deserialize))]
pub struct StepBytes {
    /// The step's name.
    pub step: String,
    /// The kind of memory.
    pub memory: Memory,
    /// The live bytes.
    pub bytes: u64,
}

/// An allocation that failed for want of memory.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "read", derive(serde::Deserialize))]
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
    /// The bytes asked for, or 0 for a launch or a load that did not say how many it needed.
    pub requested: u64,
    /// The bytes that the limit still allowed, if that is known.
    #[serde(default)]
    pub left: Option<u64>,
    /// The free bytes that the allocator or the device's pool held, if that is known.
    #[serde(default)]
    pub slack: Option<u64>,
    /// What was live there at that moment, largest first.
    pub live: Vec<StepBytes>,
    /// The same by the user's line, largest first.
    pub lines: Vec<CensusLine>,
    /// How many allocations have failed in the run, this one included.
    pub failures: u64,
    /// What a server's requests held at that moment, if any held anything.
    #[serde(default)]
    pub in_flight: Option<InFlight>,
}

/// The requests that held memory when an allocation failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "read", derive(serde::Deserialize))]
#[non_exhaustive]
pub struct InFlight {
    /// How many they were.
    pub requests: u64,
    /// What they held together.
    pub bytes: u64,
    /// What the largest held, or what the failed allocation asked for if that is more.
    pub largest: u64,
    /// How many of that size fit at once. It is fewer if a request needs more later on.
    pub fit: u64,
}

impl InFlight {
    /// `held` has each request's bytes, and `requested` is the size of the failed allocation.
    #[doc(hidden)]
    pub fn new(held: &[u64], requested: u64) -> Option<Self> {
        let (bytes, largest) = (held.iter().sum(), requested.max(*held.iter().max()?));
        let fit = u64::checked_div(bytes, largest)?;
        Some(Self { requests: held.len() as u64, bytes, largest, fit })
    }
}
