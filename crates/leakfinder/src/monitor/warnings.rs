//! Warns of each leak once, and takes the warning back if the growth stops.

use leakfinder_analysis::{Keeper, Usage};
use leakfinder_recording::{Memory, Recording};
use leakfinder_report::Leak;

use crate::notice::Event;

/// Growth must last this long for a warning, unless it is large or memory is about to run out.
const SUSTAINED: u64 = 32;
/// A warning waits this long at most for the keeper's line.
const PATIENCE: u64 = 40;

#[derive(Default)]
pub(super) struct Warnings {
    given: Vec<Given>,
    /// Whether a leak is known whose warning still waits.
    pub(super) is_owed: bool,
}

struct Given {
    memory: Memory,
    born_in: Vec<String>,
    step: Option<String>,
    has_line: bool,
    /// The most that it has built up.
    total: u64,
    stopped_at: Option<u64>,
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
            let grows = total.is_some() || leaks.iter().any(|(leak, _)| given.shares_step(leak));
            given.stopped_at = (!grows).then(|| given.stopped_at.unwrap_or(iteration));
            if !given.taken_back {
                given.total = given.total.max(total.unwrap_or(0));
            }
            // The next tooth of a sawtooth is no news, but growth far beyond it is.
            total.is_none_or(|total| total / 2 <= given.total)
        });

        self.is_owed = false;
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
            let age = iteration.saturating_sub(leak.onset);
            let can_wait =
                !keeper.main().is_large && iterations_left.is_none_or(|left| left > 2 * PATIENCE);
            if can_wait && (age < SUSTAINED || (searching && age < PATIENCE)) {
                self.is_owed = true;
                continue;
            }
            let given = Given {
                memory: leak.memory,
                born_in: leak.allocated_in.clone(),
                step: leak.step.clone(),
                has_line,
                total: leak.total_bytes,
                stopped_at: None,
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

    /// The all-clear for growth that has stayed away for a good while.
    pub(super) fn take_back(&mut self, iteration: u64) -> impl Iterator<Item = Event> {
        self.given.iter_mut().filter(|given| !given.taken_back).filter_map(move |given| {
            let stopped_at = given.stopped_at?;
            given.taken_back = iteration >= stopped_at + SUSTAINED.max(stopped_at / 4);
            let event =
                || Event::Stopped { iteration, memory: given.memory, step: given.step.clone() };
            given.taken_back.then(event)
        })
    }
}

impl Given {
    fn shares_step(&self, leak: &Leak) -> bool {
        self.memory == leak.memory && self.step == leak.step
    }

    fn covers(&self, recording: &Recording, leak: &Leak) -> bool {
        // A counter's step is a guess, which may change.
        let is_counter = matches!(leak.memory, Memory::Native | Memory::Mapped)
            || !recording.evidence.coverage.ledger;
        self.memory == leak.memory
            && (is_counter || leak.allocated_in.first().is_none_or(|s| self.born_in.contains(s)))
    }
}
