//! What is watched for a few iterations after a snapshot, to learn when things are stored.

use leakfinder_analysis::{Condensed, Growth, piles_up};
use leakfinder_recording::{Arrange, Holding, Join, Recording, StepId, Stores};

use super::joins::JoinWatch;
use super::scanner::Scanner;
use super::stores::StoreWatch;
use super::symbols::Symbols;
use super::tallies::Histories;
use crate::engine::meter::Meter;

/// Steady growth is scanned at each checkpoint of this many iterations.
const JOINED_ITERATIONS: u64 = 3;
/// Those scans are left out unless the host has this much left.
const ROOM_FOR_JOINS: u64 = 64 << 20;
/// The most watches of either sort in one run.
const MAX_JOIN_WATCHES: u32 = 4;
const MAX_STORE_WATCHES: usize = 12;

#[derive(Default)]
pub(super) struct Watches {
    /// They are kept when they have ended, since their blocks may yet be freed.
    stores: Vec<StoreWatch>,
    joins: Option<JoinWatch>,
    join_watches: u32,
    is_watching_joins: bool,
}

/// What the watches have shown. An empty part leaves the earlier figures standing, since the loop
/// may have dropped everything by now.
#[derive(Default)]
pub(crate) struct Watched {
    pub(crate) stores: Vec<Stores>,
    pub(crate) joins: Vec<Join>,
}

/// Whether a holding is a part of some growth.
pub(super) fn grows(growing: &[Growth], holding: &Holding) -> bool {
    growing.iter().any(|growth| growth.includes(holding))
}

impl Watches {
    pub(super) fn is_watching_stores(&self) -> bool {
        self.stores.iter().any(StoreWatch::is_running)
    }

    /// Whether they have to see each step as it ends.
    pub(super) fn are_running(&self) -> bool {
        self.is_watching_stores() || self.is_watching_joins
    }

    /// Watches the collections that a snapshot has found to keep growing memory.
    pub(super) fn watch_stores(
        &mut self,
        recording: &Recording,
        meter: &Meter,
        (scanner, condensed): (&Scanner, &Condensed),
        growing: &[Growth],
    ) {
        let scan = &scanner.scan;
        let gap = growing.iter().filter_map(|growth| growth.trend.pace.gap()).max().unwrap_or(1);
        for storage in &condensed.storages {
            let holder = &condensed.snapshot.holders[storage.holder];
            let is_known = recording.evidence.stores.iter().any(|known| known.are_into(holder))
                || self.stores.iter().any(|watch| watch.is_running() && watch.is_of(holder));
            // What another thread stores is stored in none of the loop's steps.
            let is_the_loops =
                holder.step.is_none_or(|step| meter.steps.table()[step].role.is_in_loop());
            let matters = holder.holds.iter().any(|holding| grows(growing, holding));
            if is_known || !is_the_loops || !matters {
                continue;
            }
            // An earlier watch of it has seen nothing, and must not use up another holder's turn.
            self.stores.retain(|watch| !watch.is_of(holder));
            if self.stores.len() == MAX_STORE_WATCHES {
                continue;
            }
            let items =
                scan.edges.iter().filter(|edge| edge.from == storage.block).map(|edge| edge.to);
            let piling =
                items.filter(|&item| piles_up(&scan.stacks[scan.blocks[item].stack].history));
            let mut sites: Vec<_> = piling.map(|item| scanner.block(item).site).collect();
            sites.arrange_by(Ord::cmp);
            sites.dedup();
            let block = scanner.block(storage.block);
            self.stores.push(StoreWatch::new(holder, sites, block, storage.newest, gap));
        }
    }

    /// Has the next iterations scanned at each checkpoint, unless that has been done for `growth`.
    pub(super) fn watch_joins(
        &mut self,
        recording: &Recording,
        meter: &mut Meter,
        histories: &Histories,
        growth: &Growth,
    ) {
        if self.wants_joins(&recording.evidence.joins, growth)
            && meter.rooms.left_on_host() > ROOM_FOR_JOINS
        {
            let iterations = JOINED_ITERATIONS.max(2 * growth.trend.pace.gap().unwrap_or(1) + 1);
            self.joins = Some(JoinWatch::new(meter, histories, iterations));
            (self.join_watches, self.is_watching_joins) = (self.join_watches + 1, true);
        }
    }

    fn wants_joins(&self, known: &[Join], growth: &Growth) -> bool {
        let is_its =
            |join: &Join| growth.memory == join.memory && growth.step == Some(join.born_in);
        !known.iter().any(is_its) && !self.is_watching_joins && self.join_watches < MAX_JOIN_WATCHES
    }

    pub(super) fn step_ended(&mut self, meter: &mut Meter, step: StepId, ends_iteration: bool) {
        for watch in &mut self.stores {
            watch.step_ended(step, meter.iterations);
        }
        if let Some(watch) = self.joins.as_mut().filter(|watch| !watch.is_over(meter)) {
            watch.step_ended(meter, step, ends_iteration);
            meter.restart_clock();
        }
    }

    /// Returns what has been seen anew.
    pub(super) fn iteration_ended(&mut self, meter: &mut Meter, symbols: &mut Symbols) -> Watched {
        let mut watched = Watched::default();
        for watch in self.stores.iter_mut().filter(|watch| watch.is_running()) {
            if watch.iteration_ended() {
                watched.stores.extend(watch.lasting_stores(meter, symbols));
            }
        }
        if let Some(watch) = &mut self.joins
            && self.is_watching_joins
            && watch.is_over(meter)
        {
            (watched.joins, self.is_watching_joins) = (watch.joins(meter), false);
        }
        watched
    }

    /// Looks again at what was seen, of which bounded neighbours have let more go by now.
    pub(super) fn review(&mut self, meter: &mut Meter, symbols: &mut Symbols) -> Watched {
        Watched {
            stores: self
                .stores
                .iter()
                .filter_map(|watch| watch.lasting_stores(meter, symbols))
                .collect(),
            joins: self.joins.as_mut().map(|watch| watch.joins(meter)).unwrap_or_default(),
        }
    }
}

#[cfg(test)]
mod tests {
    use leakfinder_recording::Memory;

    use super::*;
    use crate::engine::fixtures::{FORWARD, LOG, steady_growth};

    #[test]
    fn joins_are_watched_once_for_an_account_one_at_a_time_and_only_so_often() {
        let wants = |watches: Watches, born_in| {
            let known = [Join { memory: Memory::Heap, born_in, step: None, bytes: 1 }];
            watches.wants_joins(&known, &steady_growth())
        };
        let after = |join_watches| Watches { join_watches, ..Watches::default() };
        assert!(wants(after(0), LOG) && !wants(after(0), FORWARD));
        assert!(wants(after(3), LOG) && !wants(after(4), LOG));
        assert!(!wants(Watches { is_watching_joins: true, ..after(1) }, LOG));
    }
}
