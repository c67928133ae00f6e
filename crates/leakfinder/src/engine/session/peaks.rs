//! Copies the peaks from the probe into the recording.

use std::cmp::Reverse;
use std::sync::Arc;

use leakfinder_probe::{High, Origin, PeakPart, SiteId};
use leakfinder_recording::{Memory, Part, Peak, PeakShare, Recording, Tensors};
use rustc_hash::FxHashMap;

use crate::engine::meter::Meter;
use crate::engine::search::{Searcher, offsets_of};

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

impl Copied {
    fn is_worth_copying(&self, high: High, purpose: Purpose) -> bool {
        self.0.get(&high.memory).is_none_or(|&(known, was_for)| match purpose {
            Purpose::Report => known != high || was_for == Purpose::Save,
            Purpose::Save => {
                high.bytes > known.bytes + known.bytes / WORTH_SAVING
                    || (high.is_past && !known.is_past)
            }
        })
    }

    /// `last` is the latest iteration that has begun. Steps that are new to the meter may be named.
    pub(super) fn update(
        &mut self,
        recording: &mut Recording,
        meter: &mut Meter,
        searcher: &Searcher,
        purpose: Purpose,
        last: u64,
    ) {
        for high in meter.peaks.as_ref().map(|peaks| peaks.highs()).unwrap_or_default() {
            if self.is_worth_copying(high, purpose) {
                self.0.insert(high.memory, (high, purpose));
                let has_room = purpose == Purpose::Report && meter.rooms.left_on_host() > ROOM;
                let most = if has_room { MANY_STACKS } else { FEW_STACKS };
                let tensors = live_tensors(meter, searcher, high.memory, purpose);
                if let Some(mut peak) = read(meter, high.memory, tensors, most) {
                    peak.unresolved = Some(searcher.symbols.build());
                    peak.iteration = recording.iterations_at(peak.iteration).min(last);
                    peak.fields = fields_in(recording, meter, peak.iteration);
                    recording.set_peak(Arc::new(peak));
                }
            }
        }
    }
}

/// The largest tensor of each site, among those of the peak that are still live.
fn live_tensors(
    meter: &mut Meter,
    searcher: &Searcher,
    memory: Memory,
    purpose: Purpose,
) -> FxHashMap<SiteId, Tensors> {
    let mut by_site = FxHashMap::<SiteId, Tensors>::default();
    for (data, tensor) in searcher.live_tensors(meter, purpose == Purpose::Save) {
        let is_of_peak =
            data.memory == memory && meter.peaks.as_ref().is_some_and(|p| p.has(&data));
        if is_of_peak && by_site.get(&data.site).is_none_or(|known| known.bytes < tensor.bytes) {
            by_site.insert(data.site, tensor);
        }
    }
    by_site
}

/// The fields that a loop has recorded in one iteration, as far as they are still known.
fn fields_in(recording: &Recording, meter: &Meter, iteration: u64) -> Vec<(String, f64)> {
    let values = match recording.samples.iter().rfind(|sample| sample.first <= iteration) {
        // A request's fields say nothing of the others that were in flight.
        _ if meter.is_serving() => &[][..],
        _ if iteration == meter.iterations => meter.running_fields(),
        Some(sample) if sample.count == 1 => &sample.fields,
        _ => &[],
    };
    let named = recording.fields.iter().zip(values);
    named.filter_map(|(name, value)| Some((name.clone(), (*value)?))).collect()
}

/// A share for `blocks`, with neither its stacks nor its step. `live` is their site's largest live tensor.
fn share_of(blocks: PeakPart, part: Part, live: Option<&Tensors>) -> PeakShare {
    let mut tensors = blocks.freed_tensor.into_iter().chain(live.cloned());
    let largest = tensors.find(|tensor| tensor.bytes == blocks.largest);
    PeakShare {
        addresses: Vec::new(),
        beside: Vec::new(),
        path: Vec::new(),
        inside: Vec::new(),
        op: None,
        step: 0,
        part,
        bytes: blocks.bytes,
        blocks: blocks.blocks,
        largest: blocks.largest,
        tensors: largest.map(|tensor| tensor.times(blocks.of_largest)),
    }
}

/// The peak's `iteration` is still a [moment](Meter::moments). `live` has tensors by site.
fn read(
    meter: &mut Meter,
    memory: Memory,
    live: FxHashMap<SiteId, Tensors>,
    most: usize,
) -> Option<Peak> {
    let (watch, births) = (meter.peaks.as_ref()?, meter.births());
    let high = watch.highs().into_iter().find(|high| high.memory == memory)?;
    let iteration = high.ended.map_or(meter.moments(), |ended| ended.0);
    let (parts, course) = watch.read(memory)?;

    let mut sums = FxHashMap::<(SiteId, Origin, Part), PeakShare>::default();
    sums.try_reserve(parts.len()).ok()?;
    for blocks in parts {
        let Some((origin, birth)) = births.at_peak(&blocks) else { continue };
        let part = match birth.filter(|_| origin != Origin::BeforeLoop) {
            None => Part::BeforeLoop,
            Some(birth) if birth < iteration => Part::Earlier,
            Some(_) => Part::Rest,
        };
        let site = blocks.site;
        let share = share_of(blocks, part, live.get(&site));
        sums.entry((site, origin, part)).and_modify(|sum| sum.absorb(&share)).or_insert(share);
    }
    let bytes = sums.values().map(|sum| sum.bytes).sum();
    let mut largest = Vec::new();
    largest.try_reserve_exact(sums.len()).ok()?;
    largest.extend(sums);
    largest.sort_unstable_by_key(|((site, _, part), sum)| {
        (Reverse((sum.bytes, sum.blocks)), *site, *part)
    });
    largest.truncate(most);

    let step = match high.ended {
        Some((_, step)) => step,
        None => meter.step_of(Origin::RunningStep),
    };
    let share = |((site, origin, _), sum): ((SiteId, _, _), PeakShare)| PeakShare {
        addresses: offsets_of(site),
        beside: offsets_of(site.companion()),
        step: meter.steps.of(origin).unwrap_or(step),
        ..sum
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
        fields: Vec::new(),
        unresolved: None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const HIGH: High = High { memory: Memory::Heap, bytes: 1600, ended: None, is_past: false };

    fn copied_for(purpose: Purpose) -> Copied {
        Copied(FxHashMap::from_iter([(HIGH.memory, (HIGH, purpose))]))
    }

    #[test]
    fn a_peak_is_saved_again_when_it_has_risen_by_a_sixteenth_or_its_iteration_has_ended() {
        assert!(Copied::default().is_worth_copying(HIGH, Purpose::Save));
        let is_saved = |high| copied_for(Purpose::Save).is_worth_copying(high, Purpose::Save);
        assert_eq!([1700, 1701].map(|bytes| is_saved(High { bytes, ..HIGH })), [false, true]);
        assert!(is_saved(High { is_past: true, ..HIGH }));
    }

    #[test]
    fn a_report_reads_a_peak_again_if_it_has_changed_or_was_only_saved() {
        let is_read = |earlier, high| copied_for(earlier).is_worth_copying(high, Purpose::Report);
        assert!(!is_read(Purpose::Report, HIGH));
        assert!(is_read(Purpose::Report, High { bytes: 1601, ..HIGH }));
        assert!(is_read(Purpose::Save, HIGH));
    }
}
