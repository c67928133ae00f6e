//! Whether a leak or one iteration's peak filled memory.

use leakfinder_recording::{Memory, Recording};
use serde::Serialize;

use crate::growth::Growth;
use crate::keeper::Keeper;
use crate::levels::{self, Levels};

/// Growth that takes less than this share of the room is not what filled it.
const NOTABLE: f64 = 0.1;
/// Memory is never handed out to the last byte, but to this share at least.
const NEARLY_FULL: f64 = 0.8;

/// What filled the host or a device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum FilledBy {
    /// Memory that built up over the iterations.
    Leak,
    /// What one iteration needs.
    Peak,
    /// An allocator or a pool held enough free memory, and could not use it.
    Fragmentation,
    /// Memory that this process's ledger does not hold, such as another process's.
    Elsewhere,
}

/// The figures behind a failed allocation.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Filling {
    /// What filled memory.
    pub filled_by: FilledBy,
    /// All that was live, with the request.
    pub needed: f64,
    /// The part of that which had built up over the iterations.
    pub built_up: f64,
    /// The device's capacity, or the host's limit.
    pub capacity: f64,
}

/// `in_pauses` is a server's growth by the clock, which its requests' levels may not show.
pub(crate) fn explain(
    recording: &Recording,
    growing: &[Growth],
    in_pauses: &[Keeper],
) -> Option<Filling> {
    let failure = recording.evidence.out_of_memory.as_ref()?;
    let memory = failure.memory;
    let live: f64 = failure.live.iter().map(|step| step.bytes as f64).sum();
    let needed = live + failure.requested as f64;
    let room = levels::last_room(recording, memory.place());
    let reachable = room.map(|(_, room)| room.used as f64 + room.left as f64);
    let device = recording.evidence.devices.iter().find(|d| Memory::Cuda(d.ordinal) == memory);
    let capacity = device.and_then(|device| device.capacity).map(|bytes| bytes as f64);
    let capacity = capacity.or(reachable).unwrap_or(needed);

    // Memory may fill before the run is long enough for a trend, so the levels are asked too.
    let ledger = Levels::of_ledger(recording, |other| other == memory).before(failure.iteration);
    let levels: Vec<_> = ledger.readings().map(|level| level.last).collect();
    let risen = levels.first().zip(levels.last()).map_or(0.0, |(&a, &b)| b as f64 - a as f64);
    let always_rose = levels.len() > 2 && levels.is_sorted_by(|a, b| a < b);
    // A trend leaves out single jumps, such as an optimizer's state.
    let trends = || growing.iter().filter(|growth| growth.memory == memory).map(|g| g.trend);
    let of_first_iteration: f64 = trends().filter(|t| t.onset == 0).map(|t| t.rate).sum();
    let built_up = match trends().map(|trend| trend.total).reduce(u64::saturating_add) {
        Some(total) => (risen + of_first_iteration).min(total as f64).clamp(0.0, live),
        None if always_rose => risen,
        None => 0.0,
    };
    let in_pauses = in_pauses.iter().filter(|keeper| keeper.memory == memory);
    let built_up = built_up.max(live.min(in_pauses.map(|keeper| keeper.total() as f64).sum()));

    let is_stranded = failure.slack.is_some_and(|slack| {
        (1..=slack).contains(&failure.requested) && slack as f64 > NOTABLE * capacity
    });
    let ours = reachable.unwrap_or(capacity).max(live);
    // A launch does not say what it needed, so that may have been all that was left.
    let most_needed = if failure.requested == 0 { ours } else { needed };
    let filled_by = if needed - built_up < ours && built_up > NOTABLE * ours {
        FilledBy::Leak
    } else if is_stranded && needed <= capacity {
        FilledBy::Fragmentation
    } else if most_needed < NEARLY_FULL * capacity {
        FilledBy::Elsewhere
    } else {
        FilledBy::Peak
    };
    Some(Filling { filled_by, needed, built_up, capacity })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{fail, leaking_run, run_of, set_room, steady};

    /// What filled 10,000 bytes of room, if a request for 1,000 failed beside `live` bytes.
    fn filled_by(
        mut recording: Recording,
        growing: &[Growth],
        live: u64,
        slack: Option<u64>,
    ) -> FilledBy {
        set_room(&mut recording, 10_000, 0);
        fail(&mut recording, live, 1000, slack);
        explain(&recording, growing, &[]).unwrap().filled_by
    }

    #[test]
    fn growth_has_filled_memory_if_it_has_a_tenth_of_it() {
        assert_eq!(filled_by(leaking_run(11), &[steady(11)], 9500, None), FilledBy::Leak);
        assert_eq!(filled_by(leaking_run(9), &[steady(9)], 9500, None), FilledBy::Peak);
    }

    #[test]
    fn without_growth_the_live_and_the_free_bytes_tell() {
        let of = |live, slack| filled_by(run_of(5, |_| 0), &[], live, slack);
        assert_eq!(of(7000, None), FilledBy::Peak);
        assert_eq!(of(6000, None), FilledBy::Elsewhere);
        assert_eq!(of(6000, Some(4000)), FilledBy::Fragmentation);
        assert_eq!(of(6000, Some(900)), FilledBy::Elsewhere);
    }
}
