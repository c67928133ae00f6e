//! What was seen by watching some blocks over time.

use serde::Serialize;

use crate::{DependencyCall, Frame, Holder, Location, Memory, StepId};

/// The steps that were seen to write to a collection which was made ahead of its items.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[cfg_attr(feature = "read", derive(serde::Deserialize))]
pub struct Stores {
    /// The [`Holder::path`] of the collection.
    pub holder: Vec<Frame>,
    /// The last of its [`Holder::inside`], which tells two collections under one call apart.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub inside: Option<DependencyCall>,
    /// The step of each write.
    pub steps: Vec<StepId>,
    /// The nearest lines that ran before and after the latest.
    pub between: Option<[Location; 2]>,
}

impl Stores {
    /// True if these went into `holder`.
    pub fn are_into(&self, holder: &Holder) -> bool {
        self.holder == holder.path && self.inside.as_ref() == holder.inside.last()
    }
}

/// Bytes of the iterations that were scanned at each checkpoint, by the step in which they became
/// joined to what earlier iterations left.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "read", derive(serde::Deserialize))]
pub struct Join {
    /// The kind of memory.
    pub memory: Memory,
    /// The step in which they were born.
    pub born_in: StepId,
    /// The step in which they were joined, if they ever were.
    pub step: Option<StepId>,
    /// How many are still live.
    pub bytes: u64,
}

/// A large block that was allocated ahead, and whose pages are being written to.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "read", derive(serde::Deserialize))]
pub struct Reservation {
    /// The user's calls that lead to it, innermost first.
    pub path: Vec<Frame>,
    /// The kind of memory. Formats 2 and 3 have only the heap's.
    #[serde(default = "heap")]
    pub memory: Memory,
    /// The step in which it was made.
    pub step: StepId,
    /// Its size.
    pub size: u64,
    /// Counts of iterations, and how many of its bytes were in memory then.
    pub written: Vec<(u64, u64)>,
}

#[cfg(feature = "read")]
fn heap() -> Memory {
    Memory::Heap
}
