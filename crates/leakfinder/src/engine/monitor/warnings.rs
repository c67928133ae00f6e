//! Warns of each leak once, and says so if the growth ends.

use leakfinder_analysis::{Growth, Keeper, Sequel, Usage, sequel};
use leakfinder_recording::{Kind, Memory, Recording};
use leakfinder_report::Leak;

use crate::engine::notice::Event;

/// Growth must last this long for a warning, unless it is large or memory is about to run out.
const SUSTAINED: u64 = 32;
/// A warning waits this long at most for the keeper's line.
const PATIENCE: u64 = 40;
/// Most buffers have filled by then. Until then, growth of plain data waits if memory is plentiful.
const FILLING: u64 = 512;
/// Memory is plentiful if it lasts for this many iterations.
const PLENTY: u64 = 20_000;

#[derive(Default)]
pub(super) struct Warnings {
    given: Vec<Given>,
    /// The iteration from which a leak that is known may be due its warning.
    pub(super) owed_at: Option<u64>,
}

struct Given {
    memory: Memory,
    born_in: Vec<String>,
    step: Option<String>,
    has_line: bool,
    /// The most that it has built up.
    total: u64,
    /// The growth when it was last seen, the iteration of that, and whether it is still seen.
    growth: Growth,
    seen_at: u64,
    grows: bool,
    taken_back: bool,
}

impl Warnings {
    /// The warnings that are due, given all leaks and how full each place is.
    pub(super) fn give(
        &mut self,
        recording: &Recording,
        keepers: &[Keeper],
        places: &[Usage],
        searching: bool,
    ) -> Vec<Event> {
        let iteration = recording.sampled_iterations();
        let leaks: Vec<_> =
            keepers.iter().map(|k| (leakfinder_report::leak(recording, k), k)).collect();
        self.given.retain_mut(|given| {
            let same = leaks.iter().filter(|(leak, _)| given.covers(recording, leak));
            let total = same.map(|(leak, _)| leak.total_bytes).max();
            // The all-clear speaks for the whole step, wherever its blocks are born now.
            let seen = leaks
                .iter()
                .find(|(leak, _)| given.covers(recording, leak) || given.shares_step(leak));
            given.grows = seen.is_some();
            if let Some((_, keeper)) = seen.filter(|_| !given.taken_back) {
                (given.growth, given.seen_at) = (*keeper.main(), iteration);
                given.total = given.total.max(total.unwrap_or(0));
            }
            // The next tooth of a sawtooth is no news, but growth far beyond it is.
            total.is_none_or(|total| total / 2 <= given.total)
        });

        self.owed_at = None;
        let (known, mut events) = (self.given.len(), Vec::new());
        for (leak, keeper) in leaks {
            let has_line = leak.kept_at.is_some();
            let earlier =
                self.given[..known].iter().position(|given| given.covers(recording, &leak));
            // One that could not wait for its line is given again with it.
            if earlier.is_some_and(|earlier| !has_line || self.given[earlier].has_line) {
                continue;
            }
            let place = places.iter().find(|usage| usage.place == leak.memory.place());
            let iterations_left = place.and_then(|usage| usage.iterations_left);
            let due = leak.onset.saturating_add(wait(keeper, iterations_left, searching));
            if iteration < due {
                self.owed_at = Some(self.owed_at.map_or(due, |other| other.min(due)));
                continue;
            }
            let given = Given {
                memory: leak.memory,
                born_in: leak.allocated_in.clone(),
                step: leak.step.clone(),
                has_line,
                total: leak.total_bytes,
                growth: *keeper.main(),
                seen_at: iteration,
                grows: true,
                taken_back: false,
            };
            match earlier {
                Some(earlier) => self.given[earlier] = given,
                None => self.given.push(given),
            }
            events.push(Event::Leak { iteration, leak: Box::new(leak), iterations_left });
        }
        events
    }

    /// Says what became of growth that has stayed away for a good while, as far as that is known.
    /// When a run `is_cleared` at its end, no warning is left standing.
    pub(super) fn take_back(
        &mut self,
        recording: &Recording,
        is_cleared: bool,
    ) -> impl Iterator<Item = Event> {
        let iteration = recording.sampled_iterations();
        self.given.iter_mut().filter(|given| !given.taken_back).filter_map(move |given| {
            let is_away =
                !given.grows && iteration >= given.seen_at + SUSTAINED.max(given.seen_at / 4);
            let sequel =
                (is_away || is_cleared).then(|| sequel(recording, &given.growth, given.seen_at))?;
            given.taken_back = is_cleared || sequel != Sequel::Faded;
            let event = || Event::Stopped {
                iteration,
                memory: given.memory,
                step: given.step.clone(),
                sequel,
            };
            given.taken_back.then(event)
        })
    }
}

/// For how many iterations growth must have lasted.
fn wait(keeper: &Keeper, iterations_left: Option<u64>, searching: bool) -> u64 {
    let is_plain =
        matches!(keeper.kind, Kind::GrowingCollection | Kind::GrowingBuffer | Kind::Unknown);
    match iterations_left {
        _ if keeper.main().is_large => 0,
        Some(left) if left <= 2 * PATIENCE => 0,
        Some(left) if left > PLENTY && is_plain => FILLING,
        _ if searching => PATIENCE,
        _ => SUSTAINED,
    }
}

impl Given {
    fn shares_step(&self, leak: &Leak) -> bool {
        self.memory == leak.memory && self.step == leak.step
    }

    fn covers(&self, recording: &Recording, leak: &Leak) -> bool {
        // A counter's step is a guess, which may change.
        let is_counter = !leak.memory.has_peak() || !recording.evidence.coverage.ledger;
        self.memory == leak.memory
            && (is_counter || leak.allocated_in.first().is_none_or(|s| self.born_in.contains(s)))
    }
}
