//! Scans at each checkpoint of a few iterations, to see in which step new blocks join older ones.

use std::cmp::Reverse;
use std::time::{Duration, Instant};

use leakfinder_analysis::{Standing, joined, newest_owners};
use leakfinder_probe::{LiveBlock, scan};
use leakfinder_recording::{Join, StepId, StepRole, in_key_order};
use rustc_hash::FxHashMap;

use super::tallies::{Histories, watched_blocks};
use crate::engine::meter::Meter;

/// How many blocks may be read in all, each of which takes about half a microsecond.
const MAX_BLOCKS_READ: usize = 120_000;
/// Passing over this many records costs as much as reading one block.
const RECORDS_PER_BLOCK: usize = 200;
/// The most older blocks that are read: of collections, and of the last iterations.
const MAX_OLDER_BLOCKS: usize = 1500;
/// Chains link to the blocks of this many iterations ago, as a rule.
const RECENT: u64 = 3;
const SCAN_TIME: Duration = Duration::from_millis(100);

pub(super) struct JoinWatch {
    /// The iteration with which it ends.
    until: u64,
    credit: usize,
    /// By site: whether it has a block for about every iteration or more, as items have and
    /// collections have not.
    is_numerous: Vec<bool>,
    looks: u64,
    /// Each older block's fingerprint when the running iteration began.
    fingerprints: FxHashMap<LiveBlock, u64>,
    new_blocks: FxHashMap<LiveBlock, Sighting>,
}

#[derive(Clone, Copy)]
struct Sighting {
    /// The look at which the block was first seen, which orders births by step.
    look: u64,
    /// The step in which it was first seen joined.
    joined_in: Option<StepId>,
}

impl JoinWatch {
    pub(super) fn new(meter: &mut Meter, histories: &Histories, iterations: u64) -> Self {
        let mut is_numerous = Vec::new();
        for ((site, _), history) in &histories.sites.entries {
            is_numerous.resize(is_numerous.len().max(site.index() + 1), false);
            is_numerous[site.index()] = history.live.blocks > (meter.iterations / 2).max(RECENT);
        }
        let mut watch = Self {
            until: meter.iterations + iterations,
            credit: MAX_BLOCKS_READ,
            is_numerous,
            looks: 0,
            fingerprints: FxHashMap::default(),
            new_blocks: FxHashMap::default(),
        };
        watch.look(meter, None, true);
        watch
    }

    pub(super) fn is_over(&self, meter: &Meter) -> bool {
        meter.iterations >= self.until
    }

    pub(super) fn step_ended(&mut self, meter: &mut Meter, step: StepId, ends_iteration: bool) {
        if self.credit > 0 {
            self.look(meter, Some(step), ends_iteration);
        } else {
            // What was seen of only a part of an iteration would be put down to the wrong step.
            let births = meter.births();
            self.new_blocks
                .retain(|block, _| births.of(block).and_then(|b| b.1) < Some(meter.iterations));
            self.until = meter.iterations;
        }
    }

    /// The running iteration's blocks, how many those are, and after them the older ones.
    fn blocks_to_read(&mut self, meter: &Meter) -> (Vec<LiveBlock>, usize) {
        let now = meter.iterations;
        let (mut new, mut collections, mut recent, mut records) =
            (Vec::new(), Vec::new(), Vec::new(), 0);
        watched_blocks(meter.births(), |block, birth| {
            records += 1;
            let list = match birth {
                Some(birth) if birth == now => &mut new,
                _ if !block.may_hold_pointers => return,
                _ if self.is_numerous.get(block.site.index()) != Some(&true) => &mut collections,
                Some(birth) if birth + RECENT >= now => &mut recent,
                _ => return,
            };
            if list.len() < MAX_BLOCKS_READ && list.try_reserve(1).is_ok() {
                list.push((*block, birth));
            }
        });
        let count = new.len();
        for mut older in [collections, recent] {
            if older.len() > MAX_OLDER_BLOCKS {
                older.select_nth_unstable_by_key(MAX_OLDER_BLOCKS, |&(block, birth)| {
                    Reverse((birth, block.size))
                });
            }
            new.extend(older.into_iter().take(MAX_OLDER_BLOCKS));
        }
        self.credit = self.credit.saturating_sub(new.len() + records / RECORDS_PER_BLOCK);
        (new.into_iter().map(|(block, _)| block).collect(), count)
    }

    fn look(&mut self, meter: &mut Meter, step: Option<StepId>, ends_iteration: bool) {
        let (blocks, new) = self.blocks_to_read(meter);
        let Ok(links) = scan::links(&blocks, Instant::now() + SCAN_TIME) else { return };
        let births = meter.births();
        let of_new =
            links.heads[..new].iter().map(|head| Standing::New { is_arc: head.strong.is_some() });
        let mut standings = Vec::from_iter(of_new);
        for (block, head) in blocks.iter().zip(&links.heads).skip(new) {
            standings.push(Standing::Old {
                has_changed: self
                    .fingerprints
                    .get(block)
                    .is_some_and(|&then| then != head.fingerprint),
                strong: head.strong,
                // The first iteration's blocks do not count: it builds what all the others share.
                is_survivor: births.of(block).is_some_and(|(_, birth)| birth > Some(0)),
            });
        }
        self.looks += 1;
        let mut order = Vec::with_capacity(new);
        for (block, joint) in blocks[..new].iter().zip(joined(&standings, &links.edges)) {
            // What another thread's collection takes in is joined by that thread.
            let thread = joint.and_then(|joint| meter.birth(&blocks[joint])).map(|birth| birth.0);
            let thread = thread.filter(|&step| meter.steps.table()[step].role == StepRole::Thread);
            let first = Sighting { look: self.looks, joined_in: None };
            let sighting = self.new_blocks.entry(*block).or_insert(first);
            sighting.joined_in = sighting.joined_in.or(joint.and(thread.or(step)));
            order.push(sighting.look);
        }
        if ends_iteration {
            for (block, owner) in blocks.iter().zip(newest_owners(&order, &links.edges)) {
                let [born_in, owned_in] = [block, &blocks[owner]].map(|b| Some(meter.birth(b)?.0));
                if let Some(sighting) = self.new_blocks.get_mut(block) {
                    sighting.joined_in =
                        sighting.joined_in.or(owned_in.filter(|_| owned_in != born_in));
                }
            }
            self.new_blocks.retain(|block, _| block.is_live());
            let fingerprints =
                blocks.iter().zip(&links.heads).map(|(b, head)| (*b, head.fingerprint));
            self.fingerprints = fingerprints.collect();
        }
    }

    /// What is still live of the iterations before the last.
    pub(super) fn joins(&mut self, meter: &mut Meter) -> Vec<Join> {
        self.new_blocks.retain(|block, _| block.is_live());
        let mut sums = FxHashMap::<_, u64>::default();
        for (block, sighting) in &self.new_blocks {
            if let Some((born_in, Some(birth))) = meter.birth(block)
                && birth + 1 < meter.iterations
            {
                *sums.entry((block.memory, born_in, sighting.joined_in)).or_default() +=
                    block.size as u64;
            }
        }
        let join = |((memory, born_in, step), bytes)| Join { memory, born_in, step, bytes };
        in_key_order(sums).into_iter().map(join).collect()
    }
}
