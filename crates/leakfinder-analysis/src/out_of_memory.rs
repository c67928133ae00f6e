//! Whether a leak or one iteration's peak filled a device.

use leakfinder_recording::{Bytes, Memory, Recording};

use crate::growth::Growth;
use crate::{FilledBy, OutOfMemoryFinding, usage};

pub(crate) fn explain(recording: &Recording, growing: &[Growth]) -> Option<OutOfMemoryFinding> {
    let failure = recording.evidence.out_of_memory.clone()?;
    let memory = failure.memory;
    let device = recording.evidence.devices.iter().find(|d| Memory::Cuda(d.ordinal) == memory);
    let capacity = device.and_then(|device| device.capacity).map(|bytes| bytes as f64);
    let needed =
        failure.live.iter().map(|step| step.bytes as f64).sum::<f64>() + failure.requested as f64;

    // A device may fill before the run is long enough for a trend, so the levels are asked too.
    let before = recording.samples.iter().take_while(|sample| sample.end() <= failure.iteration);
    let levels: Vec<_> =
        before.filter_map(|s| usage::live(recording, s, |m| m == memory)).collect();
    let risen = levels.first().zip(levels.last()).map_or(0.0, |(&a, &b)| b as f64 - a as f64);
    let always_rose = levels.len() > 2 && levels.is_sorted_by(|a, b| a < b);
    // A trend leaves out single jumps, such as an optimizer's state.
    let trends = growing.iter().filter(|growth| growth.memory == memory);
    let built_up = match trends.map(|growth| growth.trend.total).reduce(u64::saturating_add) {
        Some(total) => risen.min(total as f64).max(0.0),
        None if always_rose => risen,
        None => 0.0,
    };

    let (needed_text, built_up_text) = (Bytes(needed), Bytes(built_up));
    let alone = Bytes(needed - built_up);
    let room = capacity.unwrap_or(needed);
    let (filled_by, explanation) = if needed - built_up < room && built_up > 0.1 * room {
        let text = format!(
            "A leak filled it: {built_up_text} had built up over {} iterations, and without that \
             the iteration needed {alone}.",
            failure.iteration
        );
        (FilledBy::Leak, text)
    } else if needed < 0.8 * room {
        let text = format!(
            "This program needed only {needed_text} of {}: another process, or memory that the hook \
             does not see, holds the rest.",
            Bytes(room)
        );
        (FilledBy::Elsewhere, text)
    } else {
        let text = format!(
            "One iteration's peak filled it: it needed {alone} besides {built_up_text} that had \
             built up. Make the batch or the sequence smaller."
        );
        (FilledBy::Peak, text)
    };
    Some(OutOfMemoryFinding { failure, filled_by, explanation })
}
