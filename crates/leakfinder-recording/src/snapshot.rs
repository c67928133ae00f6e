//! Who held which blocks at one moment: a scan, condensed.

use std::fmt;

use serde::Serialize;

use crate::scan::Scan;
use crate::{Build, Container, DependencyCall, Frame, Memory, StepId, Tensors};

/// The holders of what the heap has gained up to one moment. It does not say which of them leak.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[cfg_attr(feature = "read", derive(serde::Deserialize))]
pub struct Snapshot {
    /// Its place among the run's snapshots. One with the same number replaces it.
    pub number: u32,
    /// How many [moments](crate::Recording::moments) had passed. In a loop they are its iterations.
    pub iteration: u64,
    /// The moment from which the holders' gains are measured.
    pub since: u64,
    /// What has gained memory since then.
    pub holders: Vec<Holder>,
    /// Accounts, and for how many iterations something that does not grow keeps their blocks.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub turnover: Vec<(Memory, StepId, u64)>,
    /// The scan itself, if there was no room to read its symbols.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unresolved: Option<Unresolved>,
}

/// What one line made to hold memory: a collection, a chain, a buffer, or roots that nothing holds.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[cfg_attr(feature = "read", derive(serde::Deserialize))]
pub struct Holder {
    /// How it holds the memory.
    pub kind: Kind,
    /// The step in which it was made or regrown; `None` if that was before the loop, or it was not found.
    pub step: Option<StepId>,
    /// The user's calls that lead to it, innermost first.
    pub path: Vec<Frame>,
    /// The calls that go on from the user's line through dependencies, outermost first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub inside: Vec<DependencyCall>,
    /// Whether it was made ahead of its items, so that another line stores them.
    pub reserved: bool,
    /// What it is, if its stack shows that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub container: Option<Container>,
    /// The function outside Rust that the user's code calls to make most of what it holds.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub c_function: Option<String>,
    /// What it has gained of each account.
    pub holds: Vec<Holding>,
    /// Where most of that was allocated, largest first.
    pub sites: Vec<SiteShare>,
    /// A small view that pins a large storage.
    pub view: Option<PinnedView>,
    /// From how many iterations it holds blocks; 0 if it is itself the one block that grows.
    pub joined: u64,
    /// Whether another holder has the same blocks, and nothing tells which of them keeps them.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_contested: bool,
    /// In about how many moments since [`Snapshot::since`] it took in what it holds most of.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub intakes: Option<u64>,
    /// How many tasks are alive, if it is a line that spawns them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tasks: Option<u64>,
    /// True if what it keeps was made by `std::thread::spawn`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_threads: bool,
    /// The largest tensors that it keeps of each memory, itself or through their graphs.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tensors: Vec<(Memory, Tensors)>,
    /// The commonest of the tensors that it holds itself, if those keep graphs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub graph_roots: Option<Tensors>,
    /// The size of a usual item's buffer and the bytes in use there, if most of it is spare capacity.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub oversized: Option<(u64, u64)>,
    /// True if it still has all the blocks that it had at [`Snapshot::since`], and it had some.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_never_drained: bool,
    /// True if it has gained blocks clearly more slowly since [`Snapshot::since`] than before.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_slowed: bool,
    /// How its items fill it, if it was reserved ahead and has room left.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub slots: Option<Slots>,
}

impl Holder {
    /// A holder of which only the kind and the calls that lead to it are known.
    pub fn new(kind: Kind, path: Vec<Frame>) -> Self {
        Self {
            kind,
            step: None,
            path,
            inside: Vec::new(),
            reserved: false,
            container: None,
            c_function: None,
            holds: Vec::new(),
            sites: Vec::new(),
            view: None,
            joined: 0,
            is_contested: false,
            intakes: None,
            tasks: None,
            has_threads: false,
            tensors: Vec::new(),
            graph_roots: None,
            oversized: None,
            is_never_drained: false,
            has_slowed: false,
            slots: None,
        }
    }
}

/// The room in a collection that was reserved ahead, counted in items.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "read", derive(serde::Deserialize))]
pub struct Slots {
    /// How many it has room for.
    pub capacity: u64,
    /// How many it has.
    pub filled: u64,
    /// How many it has gained since [`Snapshot::since`].
    pub gained: u64,
}

/// What a holder has gained of one account.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "read", derive(serde::Deserialize))]
pub struct Holding {
    /// The kind of memory.
    pub memory: Memory,
    /// The step in which it was born.
    pub step: StepId,
    /// The bytes that it has gained since [`Snapshot::since`]. No byte counts for two holders.
    pub gained: u64,
    /// How that came about.
    pub gain: Gain,
}

/// How a holder has gained its bytes, from the most like a leak to the least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[cfg_attr(feature = "read", derive(serde::Deserialize))]
#[serde(rename_all = "snake_case")]
pub enum Gain {
    /// It still has the blocks that it took in first.
    Lasting,
    /// It lets old blocks go, as a queue or a copied buffer does, but has gained in both halves of the time.
    Steady,
    /// It only has more now than then, as any buffer may by chance.
    Uneven,
}

/// A line that allocates what a holder holds.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[cfg_attr(feature = "read", derive(serde::Deserialize))]
pub struct SiteShare {
    /// The innermost call in the user's code.
    pub frame: Frame,
    /// The kind of memory.
    pub memory: Memory,
    /// The step in which it runs.
    pub step: StepId,
    /// Its part of what the holder holds of that memory, from 0 to 1.
    pub share: f64,
}

/// A scan with all that it takes to read its symbols later.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[cfg_attr(feature = "read", derive(serde::Deserialize))]
pub struct Unresolved {
    /// The binary that ran.
    #[serde(flatten)]
    pub build: Build,
    /// The blocks, whose stacks are only addresses.
    pub scan: Scan,
}

/// What holds leaked memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[cfg_attr(feature = "read", derive(serde::Deserialize))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Kind {
    /// A tensor computed from its own earlier value.
    GraphChain,
    /// A collection of tensors that still have their graphs.
    RetainedGraph,
    /// A collection of plain data or detached tensors.
    GrowingCollection,
    /// One buffer, replaced by a larger one.
    GrowingBuffer,
    /// Nothing: a reference cycle, `forget` or `leak`.
    Unreachable,
    /// C code.
    Native,
    /// `mmap`.
    Mapping,
    /// The evidence does not say.
    Unknown,
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::GraphChain => "graph_chain",
            Self::RetainedGraph => "retained_graph",
            Self::GrowingCollection => "growing_collection",
            Self::GrowingBuffer => "growing_buffer",
            Self::Unreachable => "unreachable",
            Self::Native => "native",
            Self::Mapping => "mapping",
            Self::Unknown => "unknown",
        })
    }
}

/// A stored tensor that is a small view of a large storage.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "read", derive(serde::Deserialize))]
pub struct PinnedView {
    /// The elements that the view shows.
    pub elements: u64,
    /// The size of the storage that it keeps alive.
    pub storage_bytes: u64,
}
