//! Reads figures off a recording's samples.

use leakfinder_recording::{Gauges, Memory, Place, Recording, Room, Sample};

pub(crate) fn samples_since(recording: &Recording, iteration: u64) -> &[Sample] {
    &recording.samples[recording.samples.partition_point(|sample| sample.end() <= iteration)..]
}

pub(crate) fn last_gauges(recording: &Recording) -> Option<(&Sample, &Gauges)> {
    recording.samples.iter().rev().find_map(|sample| Some((sample, sample.gauges.as_ref()?)))
}

pub(crate) fn last_room(recording: &Recording, place: Place) -> Option<(&Sample, Room)> {
    let room = |sample: &Sample| sample.rooms.iter().copied().find(|room| room.place == place);
    recording.samples.iter().rev().find_map(|sample| Some((sample, room(sample)?)))
}

/// The live bytes of the chosen memories at the end of a sample, if the ledger has any.
pub(crate) fn live(
    recording: &Recording,
    sample: &Sample,
    of: impl Fn(Memory) -> bool,
) -> Option<i64> {
    let levels = recording.accounts.iter().zip(&sample.levels);
    let levels = levels.filter(|(account, _)| account.step.is_some() && of(account.memory));
    levels.filter_map(|(_, level)| Some(level.as_ref()?.last)).reduce(i64::saturating_add)
}

/// The change of resident memory that no file backs, from the end of an iteration on.
pub(crate) fn resident_change(recording: &Recording, since: u64) -> Option<f64> {
    let gauges = samples_since(recording, since).iter().filter_map(|s| s.gauges.as_ref());
    let mut resident =
        gauges.filter_map(|g| Some(g.resident()? as f64 - g.own.unwrap_or(0) as f64));
    let first = resident.next()?;
    Some(resident.next_back()? - first)
}
