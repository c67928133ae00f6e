//! A diagnosis in words: plain data that renderers show and that serialises to the report JSON.

mod peak;

use std::collections::BTreeMap;
use std::ops::Deref;

use leakfinder_analysis::{
    Balance, Confidence, Curve, FilledBy, Follows, Pattern, StepRow, Usage, Verdict,
};
use leakfinder_recording::{
    BisectionEnd, Boundary, Census, DependencyCall, Frame, Gauges, Kind, Location, Memory,
    OutOfMemory, PinnedView, SourceLine, Tensors, Trial,
};
use serde::Serialize;

pub use self::peak::{Peak, PeakSite};

/// All that can be said of a run.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Findings {
    /// Whether the loop leaks.
    pub verdict: Verdict,
    /// Why the verdict is `inconclusive`, and what would settle it.
    pub reason: Option<String>,
    /// How many iterations were watched.
    pub iterations: u64,
    /// How long they took.
    pub seconds: Option<f64>,
    /// The executable's file name.
    pub program: String,
    /// Whether the finder was finished or dropped, so that the process was not killed mid-loop.
    pub ended: bool,
    /// How many requests were in flight at the end, if the iterations are requests.
    pub in_flight: Option<u32>,
    /// One entry per keeper and memory, largest first.
    pub leaks: Vec<Leak>,
    /// Growth under the tolerance, largest first.
    pub minor: Vec<Leak>,
    /// Memory that builds up and is no leak, largest first.
    pub held: Vec<Held>,
    /// The largest leak, in bytes per iteration, that this run could have missed. It is `None` if
    /// the run was too short, or memory went unmeasured.
    pub could_hide: Option<u64>,
    /// The highest moment of the heap, then of each device.
    pub peaks: Vec<Peak>,
    /// The boundary model, fitted when something grows.
    pub tree: Option<TreeFit>,
    /// The classic model, fitted when something grows.
    pub classic: Option<TreeFit>,
    /// The search by cuts, if it was asked for.
    pub bisection: Option<BisectionFinding>,
    /// The latest failed allocation.
    pub out_of_memory: Option<OutOfMemoryFinding>,
    /// How full the host and each device are.
    pub usage: Vec<Usage>,
    /// What the kernel and the driver charge, and for what.
    pub balances: Vec<Balance>,
    /// The last reading of the process's counters.
    pub gauges: Option<Gauges>,
    /// A row per step and memory, in the order of the loop.
    pub steps: Vec<StepRow>,
    /// The latest census.
    pub census: Option<Census>,
    /// Each process's own verdict, when several recordings were merged.
    pub ranks: Vec<RankVerdict>,
    /// What else a reader should know, as sentences.
    pub notes: Vec<String>,
    /// Those of the notes that only explain, and so are left out of the short report.
    #[doc(hidden)]
    #[serde(skip)]
    pub asides: Vec<String>,
    /// The seconds that the finder spent on loading debug symbols and looking up lines.
    pub symbol_seconds: Option<f64>,
    /// The live bytes over the run of each kind of memory, then of the steps that move most.
    #[doc(hidden)]
    #[serde(skip)]
    pub curves: Vec<Curve>,
    /// The text of the lines that the rest refers to, where the source was at hand.
    #[doc(hidden)]
    #[serde(skip)]
    pub sources: Vec<SourceLine>,
}

impl Findings {
    /// The failed allocation that has ended the run, if one has.
    pub fn fatal_failure(&self) -> Option<&OutOfMemoryFinding> {
        self.out_of_memory.as_ref().filter(|failure| failure.is_fatal)
    }

    /// The step of the largest growth: its holder's if that was found, or else the tree's.
    pub fn likely_step(&self) -> Option<&str> {
        let largest = self.leaks.iter().chain(&self.minor).next();
        let found = largest
            .filter(|leak| leak.confidence > Confidence::Low)
            .and_then(|leak| leak.step.as_deref());
        let predicted = self.tree.as_ref().and_then(|tree| tree.step.as_deref());
        found.or(predicted).or_else(|| largest?.step.as_deref())
    }
}

/// The growth of one kind of memory that one keeper causes.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Leak {
    /// The kind of memory.
    pub memory: Memory,
    /// How fast it grows, rounded up from a half.
    pub bytes_per_iteration: u64,
    /// The same by the clock, unless the run was too short to tell.
    pub bytes_per_second: Option<u64>,
    /// What drives a server's growth, where that can be told. Growth that goes on without traffic
    /// is measured by the clock, and its `bytes_per_iteration` are then those of 100 ms.
    pub follows: Option<Follows>,
    /// The step to change; where `confidence` says so, only the one that allocates most of it.
    pub step: Option<String>,
    /// The steps that allocate it, largest share first.
    pub allocated_in: Vec<String>,
    /// What holds it.
    pub kind: Kind,
    /// The line that keeps it: the innermost frame in the user's own code.
    pub kept_at: Option<Location>,
    /// The calls that go on from `kept_at` through dependencies, outermost first, up to std or
    /// candle-core. It is empty if the user's line does the work itself.
    pub inside: Vec<DependencyCall>,
    /// Whether `kept_at` is where a collection was reserved, not where it is filled.
    pub reserved: bool,
    /// Where the collection was reserved, if `kept_at` is the line that stores into it.
    pub reserved_at: Option<Location>,
    /// The nearest lines around the one that stores into it, if that is not known itself.
    pub stored_between: Option<[Location; 2]>,
    /// The user's calls that lead to the keeper, innermost first.
    pub call_path: Vec<Frame>,
    /// The lines that allocate most of it, largest first.
    pub allocation_sites: Vec<AllocationSite>,
    /// The checkpoint at which `step` begins.
    pub after: Option<Checkpoint>,
    /// The checkpoint that ends `step`.
    pub before: Option<Checkpoint>,
    /// Whether `step` is `end` and usually follows no checkpoint. Its name then says nothing.
    #[doc(hidden)]
    #[serde(skip)]
    pub is_whole_body: bool,
    /// The iteration at which the growth began.
    pub onset: u64,
    /// How much has built up.
    pub total_bytes: u64,
    /// Which iterations leak, when only some do: "when `len` > 512".
    pub when: Option<String>,
    /// What one request of each route adds, fastest first, where the routes are known.
    pub routes: Vec<RouteRate>,
    /// The function outside Rust that makes most of it, or that function's library.
    pub c_function: Option<String>,
    /// What the run's iterations are.
    #[doc(hidden)]
    #[serde(skip)]
    pub unit: Unit,
    /// A small view that pins a large storage.
    pub view: Option<PinnedView>,
    /// The tensors that it keeps, itself or through their graphs: the largest five shapes at most.
    pub tensors: Vec<Tensors>,
    /// One of the tensors that it holds itself, if the rest hang from their graphs.
    pub graph_root: Option<Tensors>,
    /// The KV cache that it is a part of.
    pub kv_cache: Option<KvCacheFinding>,
    /// What it will hold when the collection's reserved capacity is used up.
    pub bytes_when_full: Option<u64>,
    /// How sure `step` is.
    pub confidence: Confidence,
    /// What that rests on, as a phrase: "it holds memory from 10 of 10 observed iterations".
    pub evidence: String,
    /// What holds the memory, as a phrase that can label `kept_at`.
    pub cause: String,
    /// What to do about it.
    pub fix: String,
    /// Entries with the same number are one keeper that holds several kinds of memory.
    pub problem: usize,
    /// The rank that a launcher gave the process, or the lowest of `ranks`.
    pub rank: Option<u32>,
    /// Every rank that has this leak, when several recordings were merged.
    pub ranks: Vec<u32>,
}

/// What a run's iterations are. A rate is told in terms of that.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    /// The turns of a loop.
    Iteration,
    /// A server's requests.
    Request,
    /// The ticks of a clock.
    Tick,
}

impl Leak {
    /// True if the program has no use for these bytes: a graph, the rest of a view's storage, or
    /// blocks that nothing points to. They are worth a fix even where they are bounded.
    pub(crate) fn is_waste(&self) -> bool {
        matches!(self.kind, Kind::GraphChain | Kind::RetainedGraph | Kind::Unreachable)
            || self.view.is_some()
    }

    /// Growth of which nothing is known but its memory and rate.
    #[doc(hidden)]
    pub fn new(memory: Memory, bytes_per_iteration: u64) -> Self {
        Self {
            memory,
            bytes_per_iteration,
            bytes_per_second: None,
            follows: None,
            step: None,
            allocated_in: Vec::new(),
            kind: Kind::Unknown,
            kept_at: None,
            inside: Vec::new(),
            reserved: false,
            reserved_at: None,
            stored_between: None,
            call_path: Vec::new(),
            allocation_sites: Vec::new(),
            after: None,
            before: None,
            is_whole_body: false,
            onset: 0,
            total_bytes: 0,
            when: None,
            routes: Vec::new(),
            c_function: None,
            unit: Unit::Iteration,
            view: None,
            tensors: Vec::new(),
            graph_root: None,
            kv_cache: None,
            bytes_when_full: None,
            confidence: Confidence::Low,
            evidence: String::new(),
            cause: String::new(),
            fix: String::new(),
            problem: 0,
            rank: None,
            ranks: Vec::new(),
        }
    }
}

/// Memory that builds up and is no leak. It has all the fields of a [`Leak`], whose rate and total
/// are those of its largest rise.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Held {
    /// Why it is no leak.
    pub pattern: Pattern,
    /// What holds it, and how much.
    #[serde(flatten)]
    pub growth: Leak,
}

impl Deref for Held {
    type Target = Leak;

    fn deref(&self) -> &Leak {
        &self.growth
    }
}

/// A decoder's cache of keys and values. The figures are those of both together, in all layers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct KvCacheFinding {
    /// What each token adds.
    pub bytes_per_token: u64,
    /// How many tokens it has, or has reserved room for.
    pub tokens: u64,
    /// The most tokens that fit under the limit, if that is known.
    pub tokens_that_fit: Option<u64>,
}

/// One route's part in a leak.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct RouteRate {
    /// The route, as the router has it.
    pub route: String,
    /// What each request to it adds.
    pub bytes_per_request: u64,
}

/// A line that allocates leaked memory.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct AllocationSite {
    /// The innermost call in the user's code.
    #[serde(flatten)]
    pub frame: Frame,
    /// The step in which it runs.
    pub step: String,
    /// Its part of the leak, from 0 to 1.
    pub share: f64,
}

/// One end of a step.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Checkpoint {
    /// Its name.
    pub name: String,
    /// Its line.
    pub at: Option<Location>,
}

/// A fitted regression tree and what it predicts.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct TreeFit {
    /// The step that it points at; `None` when it abstains.
    pub step: Option<String>,
    /// Its finding in words.
    pub rule: String,
    /// Each feature's share of the explained variance.
    pub importances: BTreeMap<String, f64>,
    /// The mean squared error on held-out rows.
    pub mse: Option<f64>,
    /// The coefficient of determination on held-out rows.
    pub r2: Option<f64>,
    /// The tree itself.
    pub root: TreeNode,
}

/// A node of a [`TreeFit`].
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct TreeNode {
    /// The mean target of its rows: bytes per iteration in the boundary model.
    pub value: f64,
    /// How many training rows reach it.
    pub rows: usize,
    /// Whether the boundary model's rule describes this node.
    pub predicted: bool,
    /// How it divides them, unless it is a leaf.
    pub split: Option<Box<TreeSplit>>,
}

/// The question that an inner [`TreeNode`] asks.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct TreeSplit {
    /// The condition in words: "up to `backward`", "iteration ≤ 259".
    pub condition: String,
    /// Where rows go when it holds.
    pub yes: TreeNode,
    /// Where the rest go.
    pub no: TreeNode,
}

/// What a search by cuts found.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct BisectionFinding {
    /// The step of the largest leak, once it is narrowed to one.
    pub step: Option<String>,
    /// The first cut point that lets that leak through.
    pub at: Option<Location>,
    /// The experiments, in the order in which they ran.
    pub trials: Vec<Trial>,
    /// Each stretch in which growth sets in, in the order of the loop.
    pub boundaries: Vec<Boundary>,
    /// How many cut points the loop offers, the one after `next` aside.
    pub cut_points: usize,
    /// Why the search ended; `None` if it still runs or the process died.
    pub end: Option<BisectionEnd>,
    /// The passive answer: the step that watching the uncut loop gave.
    pub watched: Option<String>,
    /// Whether the passive answer is the step of a boundary; `None` unless both have a step.
    pub agrees: Option<bool>,
    /// The outcome in sentences, with any disagreement and what to do next.
    pub summary: String,
}

/// A failed allocation and its explanation.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct OutOfMemoryFinding {
    /// What was recorded at that moment.
    #[serde(flatten)]
    pub failure: OutOfMemory,
    /// What filled the host or the device.
    pub filled_by: FilledBy,
    /// True if no iteration was completed after the failure, which is taken to have ended the run.
    pub is_fatal: bool,
    /// The same in a sentence, with its figures.
    pub explanation: String,
}

/// One process's verdict among several.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct RankVerdict {
    /// Its rank, if a launcher gave it one.
    pub rank: Option<u32>,
    /// Its process id.
    pub pid: u32,
    /// Its place, from 1, among processes with the same rank, or with no rank and the same id.
    pub twin: Option<u32>,
    /// Its verdict.
    pub verdict: Verdict,
    /// How many iterations it ran.
    pub iterations: u64,
}
