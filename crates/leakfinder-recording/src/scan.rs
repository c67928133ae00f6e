//! Live blocks and the pointers between them, before they are condensed into a snapshot.

use std::sync::Arc;

use serde::Serialize;

use crate::{Container, DependencyCall, Frame, Memory, Part, StepId, Tensors};

/// The blocks that were live at one moment, and the words in them that point at one another.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[cfg_attr(feature = "read", derive(serde::Deserialize))]
pub struct Scan {
    /// How many iterations had ended.
    pub iteration: u64,
    /// How many had ended at [`History::then`]. At 0, all that was born in the loop is a gain.
    pub since: u64,
    /// How many had ended at [`History::midway`].
    pub midway: Option<u64>,
    /// If the blocks were too many, a site that piles up was read only for this many iterations,
    /// from its [`History::first_birth`] on.
    pub sample_width: Option<u64>,
    /// The blocks that were read.
    pub blocks: Vec<Block>,
    /// Words that look like pointers. Some are stale: padding and spare capacity are read too.
    pub edges: Vec<Edge>,
    /// The sites that have live blocks, once for each kind of memory.
    pub stacks: Vec<Stack>,
    /// Whether all of the blocks were read in time.
    pub complete: bool,
    /// Whether all the rest of the process was searched for pointers, so that [`Block::rooted`] tells.
    pub swept: bool,
    /// The memory and the stack of the request whose failure this scan followed.
    pub failed: Option<(Memory, usize)>,
}

/// A live block.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[cfg_attr(feature = "read", derive(serde::Deserialize))]
pub struct Block {
    /// The kind of memory.
    pub memory: Memory,
    /// Its size in bytes.
    pub size: u64,
    /// The step in which it was born.
    pub step: StepId,
    /// The iteration in which it was born, unless that was before the loop.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub birth: Option<u64>,
    /// An index into [`Scan::stacks`].
    pub stack: usize,
    /// Its strong count, if it begins as an `Arc` or `Rc` does.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub strong: Option<u32>,
    /// The product of its words, if it is small enough to be a tensor's dimensions.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub product: Option<u64>,
    /// A number that tells it from all other `Arc`s of its size. Of two tensors, the older has the lower.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ordinal: Option<u64>,
    /// The tensor that it is, and the index of the block that has its elements.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tensor: Option<Box<(Tensors, usize)>>,
    /// The bytes in use, if it is the buffer of a `Vec` or a `String` that lies in another block.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub filled: Option<u64>,
    /// Whether a sweep found a pointer to it outside the blocks that were read.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub rooted: bool,
}

/// A word in one block that points into another. It is written as `[from, offset, to, interior]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "read", derive(serde::Deserialize))]
#[serde(from = "(usize, usize, usize, bool)", into = "(usize, usize, usize, bool)")]
pub struct Edge {
    /// The index of the block that holds the word.
    pub from: usize,
    /// The word's offset in that block.
    pub offset: usize,
    /// The index of the block pointed into.
    pub to: usize,
    /// Whether it points past the block's first byte, as the pointer to a hash table does.
    pub interior: bool,
}

/// One way by which the program allocates.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "read", derive(serde::Deserialize))]
pub struct Stack {
    /// Its return addresses as offsets into the binary, innermost first.
    pub addresses: Vec<u64>,
    /// The kind of memory that it allocates, if any of that is live.
    pub memory: Option<Memory>,
    /// What it has had live.
    pub history: History,
    /// What the addresses mean, as far as their symbols were read.
    #[serde(skip)]
    pub site: Arc<Site>,
}

/// What one site had live at up to three moments. All its blocks are counted, read or not.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "read", derive(serde::Deserialize))]
pub struct History {
    /// At [`Scan::since`].
    pub then: Tally,
    /// At [`Scan::midway`].
    pub midway: Tally,
    /// At the scan, without the temporaries of the running iteration.
    pub now: Tally,
    /// The part of that which was born since [`Scan::since`].
    pub new: Tally,
    /// The first iteration of which that part has a block.
    pub first_birth: Option<u64>,
    /// Whether its blocks are of more than one iteration.
    pub has_several_births: bool,
    /// All that was live at the scan, with the temporaries.
    pub live: Tally,
}

/// Some blocks. It is written as `[blocks, bytes]`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "read", derive(serde::Deserialize))]
#[serde(from = "[u64; 2]", into = "[u64; 2]")]
pub struct Tally {
    /// How many they are.
    pub blocks: u64,
    /// Their size.
    pub bytes: u64,
}

impl Tally {
    /// Counts one more block.
    #[inline]
    pub fn add_block(&mut self, size: u64) {
        self.blocks += 1;
        self.bytes = self.bytes.saturating_add(size);
    }
}

impl From<[u64; 2]> for Tally {
    fn from([blocks, bytes]: [u64; 2]) -> Self {
        Self { blocks, bytes }
    }
}

impl From<Tally> for [u64; 2] {
    fn from(tally: Tally) -> Self {
        [tally.blocks, tally.bytes]
    }
}

/// Where and why a block was allocated.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Site {
    /// The user's calls, innermost first.
    pub path: Vec<Frame>,
    /// The calls that go on from the user's line through dependencies, outermost first.
    pub inside: Vec<DependencyCall>,
    /// The op of candle's that was running, by the name that its caller used.
    pub op: Option<String>,
    /// The outermost function outside Rust that was running, or its library.
    pub c_function: Option<String>,
    /// The pass of training that was running, if the stack shows one.
    pub pass: Option<Part>,
    /// Whether a thread of candle's pool was doing its part of another thread's op.
    pub is_delegated: bool,
    /// Whether candle's core made the allocation itself.
    pub by_candle: bool,
    /// Whether a collection was outgrowing its buffer.
    pub regrown: bool,
    /// Whether a collection was being given its capacity ahead of use.
    pub reserved: bool,
    /// Whether the standard library was starting a thread.
    pub starts_thread: bool,
    /// The type that allocated it.
    pub container: Option<Container>,
}

impl From<(usize, usize, usize, bool)> for Edge {
    fn from((from, offset, to, interior): (usize, usize, usize, bool)) -> Self {
        Self { from, offset, to, interior }
    }
}

impl From<Edge> for (usize, usize, usize, bool) {
    fn from(edge: Edge) -> Self {
        (edge.from, edge.offset, edge.to, edge.interior)
    }
}
