//! All live memory at one moment, by stack.

use serde::Serialize;

use crate::scan::Stack;
use crate::{Build, DependencyCall, Frame, Memory};

/// What was live at one moment, whether or not it is growing.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[cfg_attr(feature = "read", derive(serde::Deserialize))]
pub struct Profile {
    /// How many iterations had ended.
    pub iteration: u64,
    /// Largest first. What is too small for an entry of its own is summed in one without a stack.
    pub stacks: Vec<LiveStack>,
    /// What it takes to read the stacks' addresses, while they have not been read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unresolved: Option<Build>,
}

/// The live blocks of one source that were allocated from one stack.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "read", derive(serde::Deserialize))]
pub struct LiveStack {
    /// The source.
    pub memory: Memory,
    /// The stack as offsets into the binary, until that has been read.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub addresses: Vec<u64>,
    /// The user's calls, innermost first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub path: Vec<Frame>,
    /// The calls that go on from the user's line through dependencies, outermost first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub inside: Vec<DependencyCall>,
    /// The outermost function of candle's core that was running.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub op: Option<String>,
    /// The size of the blocks.
    pub bytes: u64,
    /// How many they are.
    pub blocks: u64,
}

impl LiveStack {
    /// Blocks whose stack has not been read.
    pub fn new(memory: Memory, addresses: Vec<u64>, bytes: u64, blocks: u64) -> Self {
        Self { memory, addresses, path: Vec::new(), inside: Vec::new(), op: None, bytes, blocks }
    }
}

impl Profile {
    /// The addresses of each entry.
    pub fn addresses(&self) -> Vec<Stack> {
        let stack =
            |live: &LiveStack| Stack { addresses: live.addresses.clone(), ..Stack::default() };
        self.stacks.iter().map(stack).collect()
    }
}
