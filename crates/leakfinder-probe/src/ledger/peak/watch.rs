//! The finder's side of the peak: it tells of the loop's steps, and reads the blocks of each high.

use std::sync::atomic::Ordering::Relaxed;

use leakfinder_recording::{Flow, Memory, Tensors};

use super::course::Course;
use super::departed::{self, LOOP_START, PartKey, Shape, Sum};
use super::track::{High, IS_WATCHED, TRACKS, Track};
use crate::blocks::{LiveBlock, live_blocks};
use crate::ledger::account::Account;
use crate::ledger::clock::CLOCK;
use crate::own::OwnMemory;
use crate::stack::SiteId;

/// The blocks of a peak that have one site, one origin and one age.
#[derive(Clone)]
pub struct PeakPart {
    /// Where they were allocated.
    pub site: SiteId,
    /// Their size.
    pub bytes: u64,
    /// How many they are.
    pub blocks: u64,
    /// The size of the largest.
    pub largest: u64,
    /// How many of them have that size.
    pub of_largest: u64,
    /// The largest tensor of their site that has been freed since, if its shape could be read.
    pub freed_tensor: Option<Tensors>,
    pub(in crate::ledger) account: &'static Account,
    pub(in crate::ledger) birth: u64,
}

/// Watches the peaks for as long as it lives. A process has one at a time.
pub struct PeakWatch {
    is_owner: bool,
}

impl PeakWatch {
    /// Begins to watch, unless another watch does. The loop's ledger must be open already.
    pub fn begin() -> Option<Self> {
        if IS_WATCHED.swap(true, Relaxed) {
            return None;
        }
        LOOP_START.store(CLOCK.load(Relaxed), Relaxed);
        for (_, track) in Track::all() {
            track.begin();
        }
        Some(Self { is_owner: true })
    }

    /// Another handle, through which other threads tell of their steps. Its end does not end the watch.
    pub fn share(&self) -> Self {
        Self { is_owner: false }
    }

    /// Takes the flow of a step that is ending on this thread. Returns the highest level to which
    /// all threads together have risen in that step, if they have risen.
    #[inline]
    pub fn step_ended(&mut self, flow: &Flow, iteration: u64) -> Option<i64> {
        let (_own, track) = (OwnMemory::enter(), TRACKS.get(flow.memory)?);
        flow.peak.map(|_| track.step_ended(iteration, flow.step)).filter(|&highest| highest > 0)
    }

    /// Begins the course of the next iteration.
    #[inline]
    pub fn iteration_ended(&mut self) {
        let _own = OwnMemory::enter();
        for (_, track) in Track::all() {
            track.iteration_ended();
        }
    }

    /// The highest moment of each memory so far.
    pub fn highs(&self) -> Vec<High> {
        let _own = OwnMemory::enter();
        Track::all().map(|(memory, track)| track.high(memory)).filter(|h| h.bytes > 0).collect()
    }

    /// Whether a block was live at the high of its memory.
    pub fn has(&self, block: &LiveBlock) -> bool {
        TRACKS.get(block.memory).is_some_and(|track| track.epoch() != block.epoch)
    }

    /// The blocks that were live at the high of `memory`, and the course of its iteration. This
    /// reads every record.
    pub fn read(&self, memory: Memory) -> Option<(Vec<PeakPart>, Course)> {
        let (_own, track) = (OwnMemory::enter(), TRACKS.get(memory)?);
        let (epoch, clock) = (track.epoch(), track.clock_at_high.load(Relaxed));
        let mut sums = departed::sums(memory, epoch);
        let mut add_run = |(first, sum): (LiveBlock, Sum)| {
            if let Some(kind) = PartKey::of(first.site, first.tag, clock) {
                sums.add(kind, sum);
            }
        };
        // Neighbouring records are often alike, and adding them up first spares most look-ups.
        let mut run: Option<(LiveBlock, Sum)> = None;
        live_blocks(|block| {
            if block.memory != memory || block.epoch == epoch {
                return;
            }
            match &mut run {
                Some((first, sum)) if first.site == block.site && first.is_born_with(block) => {
                    sum.add(Sum::of_block(block.size));
                }
                _ => {
                    if let Some(ended) = run.replace((*block, Sum::of_block(block.size))) {
                        add_run(ended);
                    }
                }
            }
        });
        if let Some(last) = run {
            add_run(last);
        }
        let tensor = |shape: &Shape| {
            let dimensions =
                shape.dimensions[..shape.rank].iter().map(|&dimension| dimension as u64);
            Tensors::one(dimensions.collect(), shape.dtype, shape.size as u64, shape.has_graph)
        };
        let part =
            |(PartKey { site, account, birth }, Sum { bytes, blocks, largest, of_largest })| {
                let freed_tensor = sums.shapes.get(&site).map(tensor);
                PeakPart { site, bytes, blocks, largest, of_largest, freed_tensor, account, birth }
            };
        Some((sums.parts().map(part).collect(), track.course_of_high()))
    }
}

impl Drop for PeakWatch {
    fn drop(&mut self) {
        if self.is_owner {
            IS_WATCHED.store(false, Relaxed);
        }
    }
}
