//! The highest moment of one memory, in the user's own lines.

use std::collections::BTreeMap;

use leakfinder_analysis::FieldFit;
use leakfinder_recording::{DType, DependencyCall, Location, Memory, Part, PeakShare};
use serde::Serialize;

/// What was live at the highest moment of the heap or of a device, over all threads.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Peak {
    /// The heap, or the device.
    pub memory: Memory,
    /// All that was live.
    pub bytes: u64,
    /// The iteration, counted from 0.
    pub iteration: u64,
    /// The step that the loop was in.
    pub step: String,
    /// The bytes by line, innermost dependency call and op, largest first.
    pub sites: Vec<PeakSite>,
    /// The bytes that no site has.
    pub other: u64,
    /// The part of `other` that is older than the finder.
    pub older: u64,
    /// All the bytes, by what they are to that iteration.
    pub parts: BTreeMap<Part, u64>,
    /// How an iteration's need grows with one of the user's fields.
    pub fit: Option<FieldFit>,
    /// What would lower it, as sentences.
    pub advice: Vec<String>,
    /// The bytes by whole call path.
    #[doc(hidden)]
    #[serde(skip)]
    pub shares: Vec<PeakShare>,
    /// Times and levels through that iteration.
    #[doc(hidden)]
    #[serde(skip)]
    pub course: Vec<(u64, u64)>,
    /// The times at which its steps ended.
    #[doc(hidden)]
    #[serde(skip)]
    pub step_ends: Vec<(u64, String)>,
}

/// The bytes of a peak that one line made with one op.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct PeakSite {
    /// The innermost line of the user's own code, if the binary has line tables. A library's own
    /// thread has none, and its line is the last of `inside`.
    pub at: Option<Location>,
    /// The function that it is in.
    pub function: Option<String>,
    /// The calls that go on from `at` through dependencies, outermost first, up to std or
    /// candle-core. It is empty if the user's line does the work itself.
    pub inside: Vec<DependencyCall>,
    /// The candle function that the line called.
    pub op: Option<String>,
    /// Their size.
    pub bytes: u64,
    /// The shape of the largest tensor among them, if that could be read.
    pub shape: Option<Vec<u64>>,
    /// Its dtype.
    pub dtype: Option<DType>,
    /// The blocks that they are in.
    pub blocks: u64,
    /// The step in which most of them were born.
    pub step: String,
    /// What most of them are to the peak's iteration.
    pub part: Part,
}
