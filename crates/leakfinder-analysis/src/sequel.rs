//! What became of growth that is no longer seen.

use leakfinder_recording::Recording;

use crate::growth::Growth;
use crate::levels::Levels;

/// An account stands still if it gains less than this share of what the growth would have added.
const STILL: f64 = 0.1;

/// What the levels show since growth was last seen.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sequel {
    /// At least half of it has been freed.
    GivenBack,
    /// It stands still, with this many bytes.
    Stopped(u64),
    /// Neither: it may only have slowed, or paused between rare events.
    Faded,
}

/// The sequel of `growth` as it was in iteration `seen`.
pub fn sequel(recording: &Recording, growth: &Growth, seen: u64) -> Sequel {
    let (trend, now) = (growth.trend, recording.sampled_iterations());
    let levels = Levels::of(recording, growth.account);
    let Some(then) = levels.since(seen.saturating_sub(1)).readings().next() else {
        return Sequel::Faded;
    };
    let lowest = levels.since(seen).readings().map(|level| level.floor).min().unwrap_or(then.last);
    let recent = seen.midpoint(now);
    let gain = levels.since(recent).first_and_last().map(|(first, last)| last - first);
    let has_waited = trend.pace.gap().is_some_and(|gap| now - recent > 4 * gap);
    let is_still =
        gain.is_some_and(|gain| (gain as f64) < STILL * trend.rate * (now - recent) as f64);
    if (then.last - lowest) as u64 >= trend.total / 2 && lowest < then.last {
        if is_left_behind(recording, growth, seen) {
            Sequel::Stopped(trend.total)
        } else {
            Sequel::GivenBack
        }
    } else if has_waited && is_still {
        let since =
            levels.since(now - 1).readings().next().map_or(0, |level| level.last - then.last);
        Sequel::Stopped(trend.total.saturating_add_signed(since))
    } else {
        Sequel::Faded
    }
}

/// Whether an open request's growth has only passed to other steps, as it does when the request ends.
fn is_left_behind(recording: &Recording, growth: &Growth, seen: u64) -> bool {
    let ledger = Levels::of_ledger(recording, |memory| memory == growth.memory);
    let freed = ledger.since(seen.saturating_sub(1)).first_and_last().map(|(then, now)| then - now);
    recording.is_of_open_requests(growth.account)
        && freed.is_some_and(|freed| freed < (growth.trend.total / 2) as i64)
}

#[cfg(test)]
mod tests {
    use leakfinder_recording::{Account, Memory, StepRole};

    use super::*;
    use crate::fixtures::{add_account, run_of, steady};

    #[test]
    fn growth_is_given_back_or_stands_still_or_has_only_slowed() {
        let after = |later: fn(u64) -> u64| {
            let recording = run_of(200, |i| if i < 100 { 100 * (i + 1) } else { later(i) });
            sequel(&recording, &steady(100), 100)
        };
        assert_eq!(after(|_| 5000), Sequel::GivenBack);
        assert_eq!(after(|_| 10_500), Sequel::Stopped(10_500));
        assert_eq!(after(|i| 8000 + 20 * i), Sequel::Faded);
    }

    #[test]
    fn what_an_open_request_leaves_behind_is_not_given_back() {
        let mut recording = run_of(200, |i| if i < 100 { 100 * (i + 1) } else { 0 });
        recording.steps[0].role = StepRole::OpenRequest;
        assert_eq!(sequel(&recording, &steady(100), 100), Sequel::GivenBack);
        let account = Account { memory: Memory::Heap, step: Some(1) };
        add_account(&mut recording, account, |i| if i < 100 { 0 } else { 10_000 });
        assert_eq!(sequel(&recording, &steady(100), 100), Sequel::Stopped(10_000));
    }
}
