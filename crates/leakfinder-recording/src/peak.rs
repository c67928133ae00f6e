//! What was live at the highest moment of one memory.

use serde::Serialize;

use crate::scan::Stack;
use crate::{Build, DependencyCall, Frame, Memory, Part, StepId, Tensors};

/// The highest moment of one memory since the loop began, over all threads.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[cfg_attr(feature = "read", derive(serde::Deserialize))]
pub struct Peak {
    /// The heap, or a device.
    pub memory: Memory,
    /// All that was live.
    pub bytes: u64,
    /// The iteration, counted from 0.
    pub iteration: u64,
    /// The step that the loop was in.
    pub step: StepId,
    /// The bytes that are older than the finder and have no share. Only formats 2 and 3 have any.
    pub older: u64,
    /// Its blocks, largest share first.
    pub shares: Vec<PeakShare>,
    /// Times and levels through that iteration. Time counts the changes of the level.
    pub course: Vec<(u64, u64)>,
    /// The times at which its steps ended.
    pub step_ends: Vec<(u64, StepId)>,
    /// The fields that the user had recorded in that iteration, by name.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub fields: Vec<(String, f64)>,
    /// What it takes to read the shares' addresses, while they have not been read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unresolved: Option<Build>,
}

impl Peak {
    /// A peak of which only the size and the moment are known.
    pub fn new(memory: Memory, bytes: u64, iteration: u64, step: StepId) -> Self {
        Self {
            memory,
            bytes,
            iteration,
            step,
            older: 0,
            shares: Vec::new(),
            course: Vec::new(),
            step_ends: Vec::new(),
            fields: Vec::new(),
            unresolved: None,
        }
    }

    /// For each share its own stack, and then the one beside it.
    pub fn stacks(&self) -> Vec<Stack> {
        let addresses = self.shares.iter().flat_map(|share| [&share.addresses, &share.beside]);
        addresses.cloned().map(|addresses| Stack { addresses, ..Stack::default() }).collect()
    }
}

/// The blocks of a peak that came about in one way.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "read", derive(serde::Deserialize))]
pub struct PeakShare {
    /// Their stack as offsets into the binary, until that has been read.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub addresses: Vec<u64>,
    /// The same for the loop's thread at that time, if they are another thread's.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub beside: Vec<u64>,
    /// The user's calls, innermost first.
    pub path: Vec<Frame>,
    /// The calls that go on from the user's line through dependencies, outermost first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub inside: Vec<DependencyCall>,
    /// The outermost function of candle's core that was running.
    pub op: Option<String>,
    /// The step in which they were born.
    pub step: StepId,
    /// What they are to the peak's iteration.
    pub part: Part,
    /// Their size.
    pub bytes: u64,
    /// How many they are.
    pub blocks: u64,
    /// The size of the largest.
    pub largest: u64,
    /// The largest tensors among them, if their shape could be read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tensors: Option<Tensors>,
}

impl PeakShare {
    /// Adds the blocks of another share.
    pub fn absorb(&mut self, other: &Self) {
        self.bytes = self.bytes.saturating_add(other.bytes);
        self.blocks = self.blocks.saturating_add(other.blocks);
        self.largest = self.largest.max(other.largest);
        self.tensors = Tensors::larger(self.tensors.take(), other.tensors.as_ref());
    }
}
