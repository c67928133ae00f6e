//! The one way to look at the heap: joins the probe's records, pointers and sites into a scan.

use std::io;
use std::time::{Duration, Instant};

use leakfinder_probe::{Failure, LiveBlock, own_room, scan};
use leakfinder_recording::Tensors;
use leakfinder_recording::scan::{Block, Scan, Stack};

use super::selection::select;
use super::symbols::offsets_of;
use super::tallies::{Histories, watched_blocks};
use crate::engine::meter::Meter;

/// With the work around them, a scan and its sweeps pause the loop for under a second.
const SCAN_TIME: Duration = Duration::from_millis(300 * SLOWNESS);
const SWEEP_TIME: Duration = Duration::from_millis(350 * SLOWNESS);
/// A debug build needs about ten times as long to read as much, and should give the same answer.
const SLOWNESS: u64 = if cfg!(debug_assertions) { 10 } else { 1 };
/// What scanning and condensing take for each block, with a margin.
const BYTES_PER_BLOCK: u64 = 1024;
/// A sweep passes over data blocks from this size on.
const LARGE_DATA: usize = 32 * 1024;

/// How many blocks a scan is to read, and the most that it may.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Extent {
    limit: u64,
    most: u64,
}

impl Extent {
    /// It takes a few milliseconds, and shows most holders.
    pub(super) const BRIEF: Self = Self { limit: 6000, ..Self::WIDE };
    /// More would not fit on a line of the recording, if there is no room to read its symbols.
    pub(super) const WIDE: Self = Self { limit: 64_000, most: 64_000 };
    /// For a census, which the user has asked for and which is not recorded as a scan.
    pub(super) const WHOLE: Self = Self { limit: 1_000_000, most: 1_000_000 };
}

pub(super) struct Scanner {
    /// Its stacks are only addresses.
    pub(super) scan: Scan,
    blocks: Vec<LiveBlock>,
    large_data: Vec<LiveBlock>,
    sweep_deadline: Option<Instant>,
}

impl Scanner {
    /// Reads the blocks of the sites in `histories`, as far as there is room.
    pub(super) fn scan(
        meter: &mut Meter,
        histories: &Histories,
        extent: Extent,
        failure: Option<&Failure<'_>>,
    ) -> io::Result<Self> {
        let room = meter.rooms.left_on_host().saturating_add(own_room()) / BYTES_PER_BLOCK;
        let sites = &histories.sites;
        let of_sites: Vec<_> = sites.entries.iter().map(|(_, history)| *history).collect();
        let mut selection = select(&of_sites, meter.moments(), extent.limit, extent.most.min(room));

        let (mut selected, mut large_data, mut complete) = (Vec::new(), Vec::new(), true);
        let births = meter.births();
        watched_blocks(births, |block, birth| {
            if block.size >= LARGE_DATA
                && !block.may_hold_pointers
                && large_data.try_reserve(1).is_ok()
            {
                large_data.push(*block);
            }
            // The origin is read at once: requests go on, and a dead block's tag may soon lead elsewhere.
            if let Some(stack) = sites.index_of((block.site, block.memory))
                && selection.quotas[stack].admits(birth)
                && let Some((origin, _)) = births.of(block)
            {
                complete &= selected.try_reserve(1).is_ok();
                selected.extend(complete.then_some((*block, stack, origin, birth)));
            }
        });
        let blocks: Vec<_> = selected.iter().map(|selected| selected.0).collect();
        let links = scan::links(&blocks, Instant::now() + SCAN_TIME)?;

        let mut described = Vec::with_capacity(blocks.len());
        for ((live, stack, origin, birth), head) in selected.into_iter().zip(links.heads) {
            let scan::Head { strong, product, ordinal, tensor, filled, .. } = head;
            let (memory, size, step) = (live.memory, live.size as u64, meter.step_of(origin));
            described.push(Block {
                memory,
                size,
                step,
                birth,
                stack,
                strong,
                product,
                ordinal,
                tensor,
                filled,
                rooted: false,
            });
        }
        let stack = |&((site, memory), history)| Stack {
            addresses: offsets_of(site),
            memory: Some(memory),
            history,
            ..Stack::default()
        };
        let mut stacks: Vec<_> = sites.entries.iter().map(stack).collect();
        let failed = failure.map(|failure| {
            stacks.push(Stack { addresses: offsets_of(failure.site), ..Stack::default() });
            (failure.memory, stacks.len() - 1)
        });
        let scan = Scan {
            iteration: meter.moments(),
            since: histories.since,
            midway: histories.midway,
            sample_width: selection.width,
            blocks: described,
            edges: links.edges,
            stacks,
            complete: complete && links.complete,
            swept: false,
            failed,
        };
        Ok(Self { scan, blocks, large_data, sweep_deadline: None })
    }

    /// Looks through all the rest of the process for pointers to the blocks. A second sweep has
    /// only the time that the first has left.
    pub(super) fn sweep(&mut self) {
        let deadline = *self.sweep_deadline.get_or_insert_with(|| Instant::now() + SWEEP_TIME);
        let Ok(sweep) = scan::sweep(&self.blocks, &self.large_data, deadline) else { return };
        for (block, is_held) in self.scan.blocks.iter_mut().zip(sweep.held) {
            block.rooted |= is_held;
        }
        self.scan.swept |= sweep.complete;
    }

    /// Each tensor that was read, with the block that has its elements. A storage's first tensor comes
    /// before its views.
    pub(super) fn into_tensors(mut self) -> Vec<(LiveBlock, Tensors)> {
        self.scan.blocks.retain(|block| block.tensor.is_some());
        self.scan.blocks.sort_unstable_by_key(|block| block.ordinal);
        let tensors = self.scan.blocks.into_iter().filter_map(|block| block.tensor);
        tensors.map(|tensor| (self.blocks[tensor.1], tensor.0)).collect()
    }

    pub(super) fn block(&self, index: usize) -> &LiveBlock {
        &self.blocks[index]
    }
}
