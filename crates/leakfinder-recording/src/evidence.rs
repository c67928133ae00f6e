//! What a run learned beyond its samples.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Bisection, Frame, Memory, SourceLine, StepId};

/// Findings of the probes that are replaced, not appended, as the run goes on.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Evidence {
    /// What could be measured.
    pub coverage: Coverage,
    /// The limit on host memory.
    pub limit: Option<Limit>,
    /// The CUDA devices in use.
    pub devices: Vec<Device>,
    /// What was seen to hold memory from many iterations.
    pub keepers: Vec<Keeper>,
    /// The latest failed device allocation.
    pub out_of_memory: Option<OutOfMemory>,
    /// The latest census.
    pub census: Option<Census>,
    /// The search by cuts, if it was asked for.
    pub bisection: Option<Bisection>,
    /// The text of the lines that the rest refers to.
    pub sources: Vec<SourceLine>,
    /// Probes that failed and uses that were ignored, as sentences.
    pub notes: Vec<String>,
    /// How the run ended. It is missing while the loop runs, and if the process was killed.
    pub ending: Option<Ending>,
}

/// What could and could not be measured.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Coverage {
    /// Whether leakfinder's allocator is the global one.
    pub ledger: bool,
    /// Whether the global allocator maps its own memory, which then blurs `mapped`.
    pub allocator_maps: bool,
    /// Why some memory went unmeasured, and what would settle it. It rules out `no_leak`.
    pub unmeasured: Option<String>,
    /// The last iteration at which another finder was alive, rounded up.
    pub overlapped_until: Option<u64>,
}

/// The limit on host memory that applies to the process.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Limit {
    /// The limit.
    pub bytes: u64,
    /// Where it comes from: `cgroup v1`, `cgroup v2` or `RAM`.
    pub source: String,
}

/// A CUDA device.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Device {
    /// Its ordinal.
    pub ordinal: u16,
    /// The name that the driver gives it.
    pub name: Option<String>,
    /// Its memory.
    pub capacity: Option<u64>,
}

/// What holds leaked memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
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

/// A place where memory from many iterations meets.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Keeper {
    /// How it holds the memory.
    pub kind: Kind,
    /// The step in which it takes memory in.
    pub step: Option<StepId>,
    /// The user's calls that lead to it, innermost first.
    pub path: Vec<Frame>,
    /// Whether `path` leads to where a collection was reserved, not to where it is filled.
    pub reserved: bool,
    /// What it took in while it was observed.
    pub holds: Vec<Holding>,
    /// Where most of that was allocated, largest first.
    pub sites: Vec<Site>,
    /// A small view that pins a large storage.
    pub view: Option<PinnedView>,
    /// From how many iterations it holds blocks; 0 if it is itself the one block that grows.
    pub joined: u64,
    /// How many iterations were observed.
    pub observed: u64,
    /// Whether it was seen to let memory go, as a bounded collection does.
    pub releases: bool,
}

/// What a keeper takes in from one account.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Holding {
    /// The kind of memory.
    pub memory: Memory,
    /// The step in which it was born.
    pub step: StepId,
    /// How fast. What several keepers hold is divided among them.
    pub bytes_per_iteration: f64,
    /// How much more it would explain if the others let go, or if it goes on speeding up.
    #[serde(default)]
    pub spare: f64,
}

/// A line that allocates what a keeper holds.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Site {
    /// The innermost call in the user's code.
    pub frame: Frame,
    /// The kind of memory.
    pub memory: Memory,
    /// The step in which it runs.
    pub step: StepId,
    /// Its part of what the keeper holds of that memory, from 0 to 1.
    pub share: f64,
}

/// A stored tensor that is a small view of a large storage.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PinnedView {
    /// The elements that the view shows.
    pub elements: u64,
    /// The size of the storage that it keeps alive.
    pub storage_bytes: u64,
}

/// The live tensors at one moment.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Census {
    /// The iteration at which it was taken.
    pub iteration: u64,
    /// Tensors whose stacks are known, largest first.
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

/// A device allocation that failed for want of memory.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct OutOfMemory {
    /// The device.
    pub memory: Memory,
    /// The iteration.
    pub iteration: u64,
    /// The name of the step that was running.
    pub step: String,
    /// The call that failed.
    pub frame: Option<Frame>,
    /// The bytes asked for.
    pub requested: u64,
    /// What was live on the device at that moment, largest first.
    pub live: Vec<StepBytes>,
    /// The part of that whose stacks were taken, largest first.
    pub lines: Vec<CensusLine>,
    /// How many allocations have failed in the run, this one included.
    pub failures: u64,
}

/// The orderly end of a run.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ending {
    /// How many iterations began, cut ones aside.
    pub iterations: u64,
    /// The nanoseconds spent on loading debug symbols and looking up lines.
    pub symbol_nanos: u64,
}
