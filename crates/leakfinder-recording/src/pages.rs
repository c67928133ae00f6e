//! What the process's resident pages hold.

use serde::Serialize;

use crate::{Frame, StepId};

/// The resident memory that no file backs, divided by what it holds.
///
/// Each part is measured by itself, so they need not add up to `resident`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "read", derive(serde::Deserialize))]
pub struct Pages {
    /// The kernel's figure.
    pub resident: u64,
    /// Live blocks with their headers, as far as they have been written to.
    pub live: u64,
    /// Freed memory that the allocator has not given back.
    pub slack: u64,
    /// Stacks and statics.
    pub fixed: u64,
    /// The finder's own memory.
    pub own: u64,
    /// The sites whose blocks pin most of the slack, most first. They are read only while it grows.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pins: Vec<Pin>,
}

impl Pages {
    /// What the parts leave of the kernel's figure. It is negative if they are more.
    pub fn unexplained(&self) -> i64 {
        let parts = [self.live, self.slack, self.fixed, self.own];
        (self.resident as f64 - parts.map(|bytes| bytes as f64).iter().sum::<f64>()) as i64
    }
}

/// A site whose blocks lie right above free memory, which the allocator can neither merge nor give back.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "read", derive(serde::Deserialize))]
pub struct Pin {
    /// The user's calls that lead to it, innermost first.
    pub path: Vec<Frame>,
    /// The step in which one of its blocks was born.
    pub step: StepId,
    /// The free resident bytes below its blocks.
    pub bytes: u64,
}
