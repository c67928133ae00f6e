//! Which growth is a leak, and which is minor.

use leakfinder_recording::Recording;
use rustc_hash::FxHashMap;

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
    let mut small_by_step = FxHashMap::<_, f64>::default();
    for keeper in keepers.iter().filter(|keeper| !is_over(keeper.assured_rate())) {
        *small_by_step.entry((keeper.memory, keeper.step)).or_default() += keeper.assured_rate();
    }
    keepers.into_iter().partition(|keeper| {
        let rate = keeper.assured_rate();
        let small = small_by_step.get(&(keeper.memory, keeper.step)).copied().unwrap_or(0.0);
        is_over(rate) || (is_over(small) && rate >= TRICKLE * small) || does_harm(recording, keeper)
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{MIB, keeper_of, leaking_run, set_room, steady};
    use crate::growth::Growth;
    use crate::trend::Trend;

    /// Whether 1 MB of growth is a leak under a tolerance of 1,000 bytes, and if not, whether it may be.
    fn judge(rate: f64, spread: f64, noise: u64) -> (bool, bool) {
        let mut recording = Recording::default();
        recording.run.tolerance = 1000;
        let trend = Trend { spread, noise, ..Trend::steady(rate, 0, 1_000_000) };
        let keeper = keeper_of(Growth { trend, ..steady(0) });
        let (leaks, minor) = divide(&recording, vec![keeper]);
        (!leaks.is_empty(), undecided(&recording, &minor).is_some())
    }

    #[test]
    fn among_large_swings_the_whole_interval_must_be_over_the_tolerance() {
        assert_eq!(judge(2000.0, 1.0, 500_000), (false, true));
        assert_eq!(judge(2000.0, 0.5, 500_000), (true, false));
        assert_eq!(judge(2000.0, 1.0, 0), (true, false));
    }

    #[test]
    fn growth_is_cleared_only_if_its_whole_interval_is_under_the_tolerance() {
        assert_eq!(judge(200.0, 2.0, 0), (false, true));
        assert_eq!(judge(200.0, 1.5, 0), (false, false));
    }

    #[test]
    fn the_small_keepers_of_one_step_count_together_but_for_trickles() {
        let leaks = |rates_and_steps: &[(u64, usize)]| -> Vec<_> {
            let keeper = |&(rate, step)| keeper_of(Growth { step: Some(step), ..steady(rate) });
            let keepers = rates_and_steps.iter().map(keeper).collect();
            divide(&leaking_run(0), keepers).0.iter().map(|leak| leak.rate() as u64).collect()
        };
        assert_eq!(leaks(&[(600, 0), (500, 0), (20, 0)]), [600, 500]);
        assert!(leaks(&[(600, 0), (500, 1)]).is_empty());
        assert_eq!(leaks(&[(5000, 0), (900, 0)]), [5000]);
    }

    #[test]
    fn slow_growth_is_a_leak_if_it_does_harm_unless_the_user_has_set_the_tolerance() {
        let is_leak = |total, left, is_tolerance_set| {
            let mut recording = leaking_run(100);
            recording.run.is_tolerance_set = is_tolerance_set;
            set_room(&mut recording, 0, left);
            does_harm(
                &recording,
                &keeper_of(Growth { trend: Trend::steady(100.0, 0, total), ..steady(0) }),
            )
        };
        let in_a_day = 100 * 86_400;
        assert!(
            is_leak(64 * MIB, in_a_day + 1, false) && !is_leak(64 * MIB - 1, in_a_day + 1, false)
        );
        assert!(is_leak(4 * MIB, in_a_day, false) && !is_leak(4 * MIB - 1, in_a_day, false));
        assert!(!is_leak(64 * MIB, 0, true));
    }
}
