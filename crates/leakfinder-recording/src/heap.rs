//! A picture of live blocks and the pointers between them. It is analysed at once, never stored.

use crate::{Frame, Memory, StepId};

/// Live blocks whose stacks were taken, and the words in them that point at one another.
#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    /// The blocks, oldest first.
    pub blocks: Vec<Block>,
    /// Words that look like pointers. Some are stale: padding and spare capacity are read too.
    pub edges: Vec<Edge>,
    /// The distinct stacks.
    pub stacks: Vec<Stack>,
}

/// A live block.
#[derive(Clone, Debug)]
pub struct Block {
    /// The kind of memory.
    pub memory: Memory,
    /// Its size in bytes.
    pub size: u64,
    /// The step in which it was born.
    pub step: StepId,
    /// The iteration of the search in which it was born, from 0; `None` if it is older.
    pub iteration: Option<u32>,
    /// An index into [`Snapshot::stacks`].
    pub stack: usize,
    /// Its strong count, if it begins as an `Arc` or `Rc` does.
    pub strong: Option<u64>,
    /// The product of its words, if it is small enough to be a tensor's dimensions.
    pub product: Option<u64>,
}

/// A word in one block that points into another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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

/// What a stack says of the allocation made under it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Stack {
    /// The user's calls, innermost first.
    pub path: Vec<Frame>,
    /// The outermost function of candle's core that was running.
    pub op: Option<String>,
    /// Whether candle's core made the allocation itself.
    pub by_candle: bool,
    /// Whether a collection was outgrowing its buffer.
    pub regrown: bool,
    /// Whether a collection was being given its capacity ahead of use.
    pub reserved: bool,
}
