//! Which growth is a leak, and which is minor.

use leakfinder_recording::Recording;

use crate::keeper::Keeper;
use crate::usage::room_left;

/// A part of a step's growth under this share stays minor, whatever the sum.
const TRICKLE: f64 = 0.1;
/// Under the default tolerance, growth that has built up this much is a leak at any rate.
const HARMFUL: u64 = 64 << 20;
/// So is growth of this much, if it would fill memory within a day.
const HARMFUL_IF_FAST: u64 = 4 << 20;
const DAY_IN_SECONDS: f64 = 24.0 * 60.0 * 60.0;

/// The leaks, and the minor growth. The small parts of one step count together.
pub(crate) fn divide(recording: &Recording, keepers: Vec<Keeper>) -> (Vec<Keeper>, Vec<Keeper>) {
    let is_over = |rate: f64| rate.round() >= recording.run.tolerance as f64;
    let small = keepers.iter().filter(|keeper| !is_over(keeper.rate()));
    let small: Vec<_> = small.map(|keeper| (keeper.memory, keeper.step, keeper.rate())).collect();
    keepers.into_iter().partition(|keeper| {
        let beside =
            small.iter().filter(|other| (other.0, other.1) == (keeper.memory, keeper.step));
        let sum: f64 = beside.map(|other| other.2).sum();
        is_over(keeper.rate())
            || (is_over(sum) && keeper.rate() >= TRICKLE * sum)
            || does_harm(recording, keeper)
    })
}

fn does_harm(recording: &Recording, keeper: &Keeper) -> bool {
    if recording.run.obeys_tolerance() || keeper.total() < HARMFUL_IF_FAST {
        return false;
    }
    let forecast =
        keeper.rate_by_the_clock(recording).zip(room_left(recording, keeper.memory.place()));
    keeper.total() >= HARMFUL
        || forecast.is_some_and(|(rate, left)| rate * DAY_IN_SECONDS >= left as f64)
}

/// The minor growth whose rate may be over the tolerance after all, by the upper end of its interval.
pub(crate) fn undecided<'a>(recording: &Recording, minor: &'a [Keeper]) -> Option<&'a Keeper> {
    minor.iter().find(|keeper| keeper.highest_rate().round() >= recording.run.tolerance as f64)
}
