//! Finds the holders in a scan.
//!
//! Blocks born in different iterations meet somewhere: in a collection, or in a graph node that
//! points at an earlier one. Where they meet nowhere, either nothing holds them or the growth is
//! one buffer.

mod buffers;
mod census;
mod cohorts;
mod graph;
mod holders;
mod meetings;
mod orphans;
#[cfg(test)]
mod tests;

use leakfinder_recording::scan::Scan;
use leakfinder_recording::{Holder, Holding, Snapshot, StepId};

pub use census::{failed_request, tensor_lines};
use cohorts::Cohorts;
use graph::Graph;
pub use holders::Storage;

/// A snapshot, and what the program could still tell of it.
#[derive(Clone, Debug)]
pub struct Condensed {
    /// The snapshot, with the number 0.
    pub snapshot: Snapshot,
    /// The collections that were made ahead of their items, so that their writes are worth watching.
    pub storages: Vec<Storage>,
}

impl Condensed {
    /// Whether a good part of an account that `matters` has no listed holder, so that only a sweep
    /// can tell if anything holds it.
    pub fn wants_sweep(&self, matters: impl Fn(&Holding) -> bool) -> bool {
        let holders = &self.snapshot.holders;
        let bytes = |holding: &Holding| holding.items.iter().sum::<u64>();
        let is_sizeable = |holding: &Holding| {
            let all = holders.iter().flat_map(|holder| &holder.holds);
            let alike =
                all.filter(|other| (other.memory, other.step) == (holding.memory, holding.step));
            10 * bytes(holding) >= alike.map(bytes).sum()
        };
        let is_unlisted = |holder: &&Holder| holder.step.is_none() && !holder.reserved;
        let mut unheld = holders.iter().filter(is_unlisted).flat_map(|holder| &holder.holds);
        unheld.any(|holding| matters(holding) && is_sizeable(holding))
    }
}

/// Condenses a scan whose sites are filled in. `before_loop` is the step of that role.
pub fn condense(scan: &Scan, before_loop: Option<StepId>) -> Condensed {
    let (graph, cohorts) = (Graph::new(scan), Cohorts::of(&scan.traced));
    let mut groups = meetings::groups(&graph);
    orphans::add(&graph, &mut groups);
    let (mut holders, storages) = holders::describe(&graph, &groups, &cohorts, before_loop);
    buffers::add(&graph, &groups, before_loop, &mut holders);
    let (iteration, cohorts) = (scan.iteration, cohorts.into());
    Condensed {
        snapshot: Snapshot { iteration, cohorts, holders, ..Snapshot::default() },
        storages,
    }
}
