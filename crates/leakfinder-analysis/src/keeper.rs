//! Finds what keeps leaked memory in a snapshot of the heap.
//!
//! Blocks leaked in different iterations meet somewhere: in a collection, or in a graph node that
//! points at an earlier one. Where they meet nowhere, either nothing holds them or the growth is
//! one buffer.

mod buffers;
mod census;
mod graph;
mod meetings;
mod orphans;
mod summary;

use leakfinder_recording::Keeper;
use leakfinder_recording::heap::Snapshot;

pub use census::{census_lines, tensor_storages};

use crate::growth::Growth;
use graph::Graph;

/// Blocks from the last iterations may just not have been dropped yet.
const YOUNG: u32 = 2;

/// What was seen in the iterations before a snapshot.
#[derive(Clone, Copy, Debug)]
pub struct Observation<'a> {
    /// The live blocks at the end.
    pub snapshot: &'a Snapshot,
    /// How many iterations were observed.
    pub iterations: u32,
    /// The accounts that grow.
    pub growing: &'a [Growth],
    /// By stack: an earlier iteration at whose end it had live blocks, and their bytes.
    pub earlier: &'a [Option<(u32, u64)>],
    /// By step: the bytes from before the observation that were freed in it.
    pub released: &'a [u64],
}

/// A keeper, and the blocks by which the caller can learn more of it.
#[derive(Clone, Debug)]
pub struct Suspect {
    /// What is known so far.
    pub keeper: Keeper,
    /// What is left to find out.
    pub open: Option<Question>,
    /// Blocks that it holds, oldest first. A bounded collection will let them go.
    pub roots: Vec<usize>,
    /// The block that points at them all, if it is a collection with a single buffer.
    pub buffer: Option<usize>,
}

/// What a snapshot cannot say of a [`Suspect`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Question {
    /// The collection in this block is older than the observation: which step writes to it?
    Writer {
        /// The block's index.
        block: usize,
        /// Where the newest pointer in it lies.
        offset: usize,
    },
    /// No block of the snapshot points to its roots: does anything else? If not, it is unreachable.
    Holder,
}

/// The places where memory from several iterations meets.
pub fn suspects(observation: &Observation<'_>) -> Vec<Suspect> {
    let graph = Graph::new(observation.snapshot, observation.iterations.saturating_sub(YOUNG));
    let mut groups = meetings::groups(&graph);
    orphans::add(&graph, &mut groups);
    let mut suspects = summary::suspects(&graph, &groups, observation);
    buffers::add(&graph, &groups, observation, &mut suspects);
    suspects
}
