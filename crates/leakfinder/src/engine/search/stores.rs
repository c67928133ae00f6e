//! Finds the step and the line that store what stays in a collection.
//!
//! For a few iterations each new pointer in the collection is noted, with the allocations on either
//! side of it. Later, only those whose blocks are still live count.

use leakfinder_analysis::lines_between;
use leakfinder_probe::{Address, LiveBlock, SiteId, Tripwire};
use leakfinder_recording::{DependencyCall, Frame, Holder, StepId, Stores};
use rustc_hash::FxHashMap;

use super::symbols::Symbols;
use super::tallies::watched_blocks;
use crate::engine::meter::Meter;

/// The watch ends after this many iterations with stores, as it slows each allocation down.
const ENOUGH_ITERATIONS: u32 = 2;
/// It also ends after this many iterations, and two of the longest gaps between a leak's events.
const PATIENCE: u64 = 16;

pub(super) struct StoreWatch {
    path: Vec<Frame>,
    inside: Option<DependencyCall>,
    /// The sites of the items that pile up in the collection.
    items: Vec<SiteId>,
    /// `None` once the watch has ended.
    tripwire: Option<Tripwire>,
    previous_step: Option<StepId>,
    /// The latest store of each address, and its iteration.
    stores: FxHashMap<Address, (Position, u64)>,
    has_new_stores: bool,
    iterations_with_stores: u32,
    iterations_left: u64,
}

/// When in an iteration a store was made.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Position {
    step: StepId,
    previous_step: Option<StepId>,
    between: [Option<SiteId>; 2],
}

impl StoreWatch {
    /// Watches `block` around the offset `newest`. `gap` is the most iterations between two stores.
    pub(super) fn new(
        holder: &Holder,
        items: Vec<SiteId>,
        block: &LiveBlock,
        newest: usize,
        gap: u64,
    ) -> Self {
        Self {
            path: holder.path.clone(),
            inside: holder.inside.last().cloned(),
            items,
            tripwire: Tripwire::new(block, newest),
            previous_step: None,
            stores: FxHashMap::default(),
            has_new_stores: false,
            iterations_with_stores: 0,
            iterations_left: PATIENCE + 2 * gap,
        }
    }

    pub(super) fn is_of(&self, holder: &Holder) -> bool {
        self.path == holder.path && self.inside.as_ref() == holder.inside.last()
    }

    pub(super) fn is_running(&self) -> bool {
        self.tripwire.is_some()
    }

    pub(super) fn step_ended(&mut self, step: StepId, iteration: u64) {
        let Some(tripwire) = &self.tripwire else { return };
        let previous_step = self.previous_step.replace(step);
        for store in tripwire.step_ended() {
            let position = Position { step, previous_step, between: store.between };
            self.stores.insert(store.target, (position, iteration));
            self.has_new_stores = true;
        }
    }

    /// Returns whether the iteration has made any stores.
    pub(super) fn iteration_ended(&mut self) -> bool {
        let has_new_stores = std::mem::take(&mut self.has_new_stores);
        self.iterations_with_stores += u32::from(has_new_stores);
        self.iterations_left = self.iterations_left.saturating_sub(1);
        if self.iterations_left == 0 || self.iterations_with_stores >= ENOUGH_ITERATIONS {
            self.tripwire = None;
        }
        has_new_stores
    }

    /// The stores whose blocks are still live, if there are any. This reads every record.
    pub(super) fn lasting_stores(&self, meter: &Meter, symbols: &mut Symbols) -> Option<Stores> {
        if self.stores.is_empty() {
            return None;
        }
        let latest = self.stores.values().map(|store| store.1).max();
        let mut counts = FxHashMap::<Position, usize>::default();
        watched_blocks(meter.births(), |block, birth| {
            // A block that is younger than the store has only been given a dead one's address.
            if birth <= latest
                && let Some(&(position, iteration)) = self.stores.get(&block.address)
                && birth <= Some(iteration)
                && self.items.contains(&block.site)
            {
                *counts.entry(position).or_default() += 1;
            }
        });
        let (usual, _) = counts.iter().max_by_key(|&(position, count)| (count, position))?;
        let checkpoints = [usual.previous_step, Some(usual.step)];
        let [before, after] = [0, 1].map(|side| match usual.between[side] {
            Some(site) => symbols.site(site, &meter.rooms).path.clone(),
            None => {
                let at = checkpoints[side].and_then(|step| meter.steps.table()[step].at.clone());
                vec![Frame { function: None, at }]
            }
        });
        let steps =
            counts.iter().flat_map(|(position, &count)| std::iter::repeat_n(position.step, count));
        Some(Stores {
            holder: self.path.clone(),
            inside: self.inside.clone(),
            steps: steps.collect(),
            between: lines_between(&before, &after),
        })
    }
}
