//! Copies the peaks from the probe into the recording.

use std::cmp::Reverse;
use std::sync::Arc;

use leakfinder_probe::{High, Origin, StackId};
use leakfinder_recording::{Memory, Part, Peak, PeakShare, Recording};
use rustc_hash::FxHashMap;

use crate::meter::Meter;
use crate::search::{Symbols, offsets_of};

/// How many stacks of a peak are kept for a report, if the host has `ROOM` left, and otherwise.
const MANY_STACKS: usize = 1000;
const FEW_STACKS: usize = 100;
const ROOM: u64 = 64 << 20;
/// A file that is kept up to date gets a peak again when that has risen by one part in so many.
const WORTH_SAVING: i64 = 16;

/// What a peak is read for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    Report,
    /// For the file, in case the process is killed.
    Save,
}

/// The highs that the recording has.
#[derive(Default)]
pub(super) struct Copied(FxHashMap<Memory, (High, Purpose)>);

/// The bytes, the blocks, and the size of the largest.
type Sum = (u64, u64, u64);

impl Copied {
    /// `last` is the latest iteration that has begun. Steps that are new to the meter may be named.
    pub(super) fn update(
        &mut self,
        recording: &mut Recording,
        meter: &mut Meter,
        symbols: &Symbols,
        purpose: Purpose,
        last: u64,
    ) {
        for high in meter.peaks.as_ref().map(|peaks| peaks.watch.highs()).unwrap_or_default() {
            let is_news = self.0.get(&high.memory).is_none_or(|&(known, was_for)| match purpose {
                Purpose::Report => known != high || was_for == Purpose::Save,
                Purpose::Save => {
                    high.bytes > known.bytes + known.bytes / WORTH_SAVING
                        || (high.is_past && !known.is_past)
                }
            });
            if is_news {
                self.0.insert(high.memory, (high, purpose));
                let has_room = purpose == Purpose::Report && meter.rooms.left_on_host() > ROOM;
                let peak = read(
                    meter,
                    high.memory,
                    symbols,
                    if has_room { MANY_STACKS } else { FEW_STACKS },
                    last,
                );
                peak.into_iter().for_each(|peak| recording.set_peak(Arc::new(peak)));
            }
        }
    }
}

fn read(
    meter: &mut Meter,
    memory: Memory,
    symbols: &Symbols,
    most: usize,
    last: u64,
) -> Option<Peak> {
    let (watch, births) = (&meter.peaks.as_ref()?.watch, meter.births());
    let iteration_of = |high: &High| high.ended.map_or(meter.iterations, |ended| ended.0);
    let iteration = watch.highs().iter().find(|high| high.memory == memory).map(iteration_of)?;
    let mut sums = FxHashMap::<([Option<StackId>; 2], Origin, Part), Sum>::default();
    let (high, course) = watch.read(memory, |block| {
        let Some((origin, birth)) = births.at_peak(block) else { return };
        let part = match birth.filter(|_| origin != Origin::BeforeLoop) {
            None => Part::BeforeLoop,
            Some(birth) if birth < iteration => Part::Earlier,
            Some(_) => Part::Rest,
        };
        if sums.try_reserve(1).is_ok() {
            let (sum, size) = (
                sums.entry(([block.stack, block.beside], origin, part)).or_default(),
                block.size as u64,
            );
            *sum = (sum.0 + size, sum.1 + 1, sum.2.max(size));
        }
    })?;
    let mut largest = Vec::new();
    largest.try_reserve_exact(sums.len()).ok()?;
    largest.extend(sums);
    largest.sort_unstable_by_key(|&(_, sum)| Reverse(sum));
    largest.truncate(most);

    let step = match high.ended {
        Some((_, step)) => step,
        None => meter.step_of(Origin::RunningStep),
    };
    let share =
        |(([stack, beside], origin, part), (bytes, blocks, largest)): (([_; 2], _, _), Sum)| {
            PeakShare {
                addresses: offsets_of(stack),
                beside: offsets_of(beside),
                path: Vec::new(),
                inside: Vec::new(),
                op: None,
                step: meter.steps.of(origin).unwrap_or(step),
                part,
                bytes,
                blocks,
                largest,
            }
        };
    let shares: Vec<_> = largest.into_iter().map(share).collect();
    let mut step_ends = course.step_ends;
    let running = (!high.is_past).then(|| meter.step_of(Origin::RunningStep));
    step_ends.extend(course.points.last().map(|point| point.0).zip(running));
    Some(Peak {
        memory,
        // Threads are read one after another, so the level may lag their blocks.
        bytes: shares.iter().map(|share| share.bytes).sum::<u64>().max(high.bytes as u64),
        iteration: iteration.min(last),
        step,
        older: high.older.max(0) as u64,
        shares,
        course: course
            .points
            .into_iter()
            .map(|(time, level)| (time, level.max(0) as u64))
            .collect(),
        step_ends,
        unresolved: Some(symbols.build()),
    })
}
