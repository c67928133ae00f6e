//! Copies the peaks from the probe into the recording.

use std::cmp::Reverse;
use std::sync::Arc;

use leakfinder_probe::{High, Origin, SiteId};
use leakfinder_recording::{Memory, Part, Peak, PeakShare, Recording};
use rustc_hash::FxHashMap;

use crate::engine::meter::Meter;
use crate::engine::search::{Symbols, offsets_of};

/// How many stacks of a peak are kept for a report, if the host has `ROOM` left, and otherwise.
const MANY_STACKS: usize = 4000;
const FEW_STACKS: usize = 400;
const ROOM: u64 = 64 << 20;
/// A file that is kept up to date gets a peak again when that has risen by a sixteenth.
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
        for high in meter.peaks.as_ref().map(|peaks| peaks.highs()).unwrap_or_default() {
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
                let most = if has_room { MANY_STACKS } else { FEW_STACKS };
                if let Some(mut peak) = read(meter, high.memory, symbols, most) {
                    peak.iteration = recording.iterations_at(peak.iteration).min(last);
                    recording.set_peak(Arc::new(peak));
                }
            }
        }
    }
}

/// The peak's `iteration` is still a [moment](Meter::moments).
fn read(meter: &mut Meter, memory: Memory, symbols: &Symbols, most: usize) -> Option<Peak> {
    let (watch, births) = (meter.peaks.as_ref()?, meter.births());
    let high = watch.highs().into_iter().find(|high| high.memory == memory)?;
    let iteration = high.ended.map_or(meter.moments(), |ended| ended.0);
    let (parts, course) = watch.read(memory)?;
    let mut sums = FxHashMap::<(SiteId, Origin, Part), Sum>::default();
    sums.try_reserve(parts.len()).ok()?;
    for blocks in parts {
        let Some((origin, birth)) = births.at_peak(&blocks) else { continue };
        let part = match birth.filter(|_| origin != Origin::BeforeLoop) {
            None => Part::BeforeLoop,
            Some(birth) if birth < iteration => Part::Earlier,
            Some(_) => Part::Rest,
        };
        let sum = sums.entry((blocks.site, origin, part)).or_default();
        *sum = (sum.0 + blocks.bytes, sum.1 + blocks.blocks, sum.2.max(blocks.largest));
    }
    let bytes = sums.values().map(|sum| sum.0).sum();
    let mut largest = Vec::new();
    largest.try_reserve_exact(sums.len()).ok()?;
    largest.extend(sums);
    largest.sort_unstable_by_key(|&((site, _, part), sum)| (Reverse(sum), site, part));
    largest.truncate(most);

    let step = match high.ended {
        Some((_, step)) => step,
        None => meter.step_of(Origin::RunningStep),
    };
    let share =
        |((site, origin, part), (bytes, blocks, largest)): ((SiteId, _, _), Sum)| PeakShare {
            addresses: offsets_of(site),
            beside: offsets_of(site.companion()),
            path: Vec::new(),
            inside: Vec::new(),
            op: None,
            step: meter.steps.of(origin).unwrap_or(step),
            part,
            bytes,
            blocks,
            largest,
        };
    let shares: Vec<_> = largest.into_iter().map(share).collect();
    let mut step_ends = course.step_ends;
    let running = (!high.is_past).then(|| meter.step_of(Origin::RunningStep));
    step_ends.extend(course.points.last().map(|point| point.0).zip(running));
    Some(Peak {
        memory,
        bytes,
        iteration,
        step,
        older: 0,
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
