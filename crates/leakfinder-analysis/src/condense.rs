//! Finds the holders in a scan, and measures what each has gained.
//!
//! 1. Each site's [gain](gains) is what it has live now, less what it had at an earlier moment.
//! 2. A site that has gained blocks *piles up*. The oldest of its new blocks are its *witnesses*.
//! 3. A [holder](holders) is the first thing above the witnesses that does not pile up itself, such
//!    as a vector's buffer, or else a line whose blocks link to one another, as in a list or a chain.
//! 4. The holders [share](shares) each site's gain as they hold its witnesses. What none of them
//!    holds goes to the [orphans](orphans) at the top.
//! 5. A site that has gained bytes and no blocks is a growing buffer, and is its own holder.

mod arenas;
mod census;
mod describe;
mod gains;
mod graph;
mod holders;
mod items;
mod orphans;
mod roles;
mod shares;
mod tensors;
#[cfg(test)]
mod tests;
mod turnover;

use leakfinder_recording::scan::Scan;
use leakfinder_recording::{Holding, Snapshot, StepId};

pub use self::census::{FailedRequest, failed_request, tensor_lines};
use self::describe::{add_buffers, describe};
pub use self::gains::piles_up;
use self::graph::Graph;
use self::holders::Shape;

/// A holder with less than this share of an account's gain is not worth a closer look.
const SIZEABLE: f64 = 0.1;

/// A snapshot, and what the program could still tell of it.
#[derive(Clone, Debug)]
pub struct Condensed {
    /// The snapshot, with the number 0.
    pub snapshot: Snapshot,
    /// The collections whose writes can be watched, to find the line that stores into them.
    pub storages: Vec<Storage>,
    /// The holders that are made of orphans, as indices into the snapshot's.
    of_orphans: Vec<usize>,
}

/// The block of a collection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Storage {
    /// An index into the snapshot's holders.
    pub holder: usize,
    /// An index into the scan's blocks.
    pub block: usize,
    /// Where the pointer to its newest item lies.
    pub newest: usize,
}

impl Condensed {
    /// Whether nothing in the scan holds a good part of an account that `matters`, so that only a
    /// sweep can tell if anything does.
    pub fn has_orphans(&self, matters: impl Fn(&Holding) -> bool) -> bool {
        self.of_orphans.iter().any(|&holder| self.is_sizeable(holder, &matters))
    }

    /// Whether a good part of an account that `matters` has two possible holders.
    pub fn has_contest(&self, matters: impl Fn(&Holding) -> bool) -> bool {
        let mut holders = self.snapshot.holders.iter().enumerate();
        holders.any(|(index, holder)| holder.is_contested && self.is_sizeable(index, &matters))
    }

    fn is_sizeable(&self, holder: usize, matters: &dyn Fn(&Holding) -> bool) -> bool {
        let holders = &self.snapshot.holders;
        holders[holder].holds.iter().filter(|holding| matters(holding)).any(|holding| {
            let as_sure = holders.iter().flat_map(|holder| &holder.holds).filter(|other| {
                (other.memory, other.step) == (holding.memory, holding.step)
                    && other.gain <= holding.gain
            });
            holding.gained as f64
                >= SIZEABLE * as_sure.map(|other| other.gained as f64).sum::<f64>()
        })
    }
}

/// Condenses a scan whose sites are filled in. `before_loop` is the step of that role.
pub fn condense(scan: &Scan, before_loop: Option<StepId>) -> Condensed {
    let graph = Graph::new(scan);
    let mut piles = gains::piles(scan, &graph.histories);
    arenas::choose_witnesses(&graph, &mut piles);
    let mut groups = holders::find(&graph, &piles);
    orphans::add(&graph, &piles, &mut groups);
    let shares = shares::divide(&graph, &piles, &groups);

    let (mut holders, mut storages, mut of_orphans) = (Vec::new(), Vec::new(), Vec::new());
    let mut places = Vec::new();
    for (group, share) in groups.iter().zip(&shares).filter(|(_, share)| !share.blocks.is_empty()) {
        let (holder, block) = describe(&graph, group, share, before_loop);
        let newest = graph.from(block).iter().max_by_key(|edge| graph.blocks[edge.to].birth);
        match (group.shape, newest) {
            (Shape::Collection, Some(edge)) => {
                // A sample has only the oldest items of a large array.
                let slots = holder.slots.filter(|_| scan.sample_width.is_some());
                let end =
                    slots.map(|slots| graph.blocks[block].size / slots.capacity * slots.filled);
                let newest = end.map_or(edge.offset, |end| end as usize);
                storages.push(Storage { holder: holders.len(), block, newest });
            }
            (Shape::Orphans, _) => of_orphans.push(holders.len()),
            _ => {}
        }
        holders.push(holder);
        places.push(graph.place(block));
    }
    add_buffers(&graph, &mut holders, &mut places, before_loop);

    let turnover = turnover::of_accounts(&graph, &piles, &groups, &shares);
    let (iteration, since) = (scan.iteration, scan.since);
    let snapshot = Snapshot { iteration, since, holders, turnover, ..Snapshot::default() };
    Condensed { snapshot, storages, of_orphans }
}
