//! Warns of each leak once, and says so if the growth ends.

use leakfinder_analysis::{Growth, Keeper, Sequel, Usage, sequel};
use leakfinder_recording::{Kind, Memory, Recording};
use leakfinder_report::Leak;

use crate::engine::notice::Event;

/// Growth must last this many iterations for a warning, unless it is large or memory is about to
/// run out. It must stay away for at least as many before the warning is taken back.
const SUSTAINED_ITERATIONS: u64 = 32;
/// While stores are watched, growth must last this many iterations instead, so that the warning
/// can name the keeper's line.
const ITERATIONS_FOR_LINE: u64 = 40;
/// Most bounded buffers fill within this many iterations. If memory is plentiful, growth of plain
/// data must last that long, since it may be such a buffer.
const FILLING_ITERATIONS: u64 = 512;
/// Memory is plentiful if it lasts for more than this many iterations.
const PLENTIFUL_ITERATIONS: u64 = 20_000;

#[derive(Default)]
pub(super) struct Warnings {
    given: Vec<Given>,
    /// The earliest iteration at which a warning that is being held back falls due.
    pub(super) next_due: Option<u64>,
}

/// A warning that the user has had.
struct Given {
    memory: Memory,
    born_in: Vec<String>,
    step: Option<String>,
    has_line: bool,
    /// The most bytes that the leak has built up.
    total: u64,
    /// The growth as it was last seen, and the iteration of that.
    growth: Growth,
    seen_at: u64,
    /// True if the latest judgement still found the growth.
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
        is_watching_stores: bool,
    ) -> Vec<Event> {
        let iteration = recording.sampled_iterations();
        let leaks: Vec<_> =
            keepers.iter().map(|k| (leakfinder_report::leak(recording, k), k)).collect();
        self.given.retain_mut(|given| {
            let same = leaks.iter().filter(|(leak, _)| given.covers(recording, leak));
            let total = same.map(|(leak, _)| leak.total_bytes).max();
            // Taking a warning back clears its whole step, so any leak there keeps it standing.
            let seen = leaks
                .iter()
                .find(|(leak, _)| given.covers(recording, leak) || given.shares_step(leak));
            given.grows = seen.is_some();
            if let Some((_, keeper)) = seen.filter(|_| !given.taken_back) {
                (given.growth, given.seen_at) = (*keeper.main(), iteration);
                given.total = given.total.max(total.unwrap_or(0));
            }
            // Memory that fills and empties in cycles gets one warning. Once the leak has grown to
            // twice its known size, the warning is forgotten, so that it is given again.
            total.is_none_or(|total| total / 2 <= given.total)
        });

        self.next_due = None;
        let (known, mut events) = (self.given.len(), Vec::new());
        for (leak, keeper) in leaks {
            let has_line = leak.kept_at.is_some();
            let earlier =
                self.given[..known].iter().position(|given| given.covers(recording, &leak));
            // A warning that lacked the keeper's line is given again once the line is known.
            if earlier.is_some_and(|earlier| !has_line || self.given[earlier].has_line) {
                continue;
            }
            let place = places.iter().find(|usage| usage.place == leak.memory.place());
            let iterations_left = place.and_then(|usage| usage.iterations_left);
            let due = leak.onset.saturating_add(iterations_before_warning(
                keeper,
                iterations_left,
                is_watching_stores,
            ));
            if iteration < due {
                self.next_due = Some(self.next_due.map_or(due, |other| other.min(due)));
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

    /// Takes back each warning whose growth has stayed away and has clearly stopped or been freed.
    /// With `is_cleared`, which is for a run that ends without a leak, takes back all of them.
    pub(super) fn take_back(
        &mut self,
        recording: &Recording,
        is_cleared: bool,
    ) -> impl Iterator<Item = Event> {
        let iteration = recording.sampled_iterations();
        self.given.iter_mut().filter(|given| !given.taken_back).filter_map(move |given| {
            let is_away = !given.grows
                && iteration >= given.seen_at + SUSTAINED_ITERATIONS.max(given.seen_at / 4);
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

/// For how many iterations a keeper's growth must have lasted before it is warned of.
fn iterations_before_warning(
    keeper: &Keeper,
    iterations_left: Option<u64>,
    is_watching_stores: bool,
) -> u64 {
    let is_plain =
        matches!(keeper.kind, Kind::GrowingCollection | Kind::GrowingBuffer | Kind::Unknown);
    match iterations_left {
        _ if keeper.main().is_large => 0,
        Some(left) if left <= 2 * ITERATIONS_FOR_LINE => 0,
        Some(left) if left > PLENTIFUL_ITERATIONS && is_plain => FILLING_ITERATIONS,
        _ if is_watching_stores => ITERATIONS_FOR_LINE,
        _ => SUSTAINED_ITERATIONS,
    }
}

impl Given {
    fn shares_step(&self, leak: &Leak) -> bool {
        self.memory == leak.memory && self.step == leak.step
    }

    /// True if `leak` is the one that this warning was about.
    fn covers(&self, recording: &Recording, leak: &Leak) -> bool {
        // A counter's step is a guess, which may change.
        let is_counter = !leak.memory.has_peak() || !recording.evidence.coverage.ledger;
        self.memory == leak.memory
            && (is_counter || leak.allocated_in.first().is_none_or(|s| self.born_in.contains(s)))
    }
}

#[cfg(test)]
mod tests {
    use leakfinder_analysis::current_leaks;
    use leakfinder_recording::Location;

    use super::*;
    use crate::engine::fixtures::{FORWARD, LOG, RATE, leak, recording, steady_growth};

    /// The keeper of growth that began with the loop. Its holder and its line are unknown.
    fn keeper() -> Keeper {
        current_leaks(&recording(leak(100)), &[steady_growth()]).remove(0)
    }

    /// How many warnings `keepers` get after so many iterations.
    fn give(warnings: &mut Warnings, iterations: i64, keepers: &[Keeper]) -> usize {
        warnings.give(&recording(leak(iterations)), keepers, &[], false).len()
    }

    /// Warnings that have told of `keeper` after so many iterations.
    fn warned(iterations: i64, keeper: Keeper) -> Warnings {
        let mut warnings = Warnings::default();
        assert_eq!(give(&mut warnings, iterations, &[keeper]), 1);
        warnings
    }

    /// What is taken back when the leak of `iterations` is followed by `later` levels.
    fn take_back(
        warnings: &mut Warnings,
        iterations: i64,
        later: &[i64],
        is_cleared: bool,
    ) -> Vec<Sequel> {
        let recording = recording(leak(iterations).chain(later.iter().copied()));
        let sequel = |event| match event {
            Event::Stopped { sequel, .. } => sequel,
            _ => panic!("only warnings are taken back"),
        };
        warnings.take_back(&recording, is_cleared).map(sequel).collect()
    }

    #[test]
    fn a_warning_waits_unless_growth_is_large_or_memory_is_nearly_gone() {
        let mut keeper = keeper();
        assert_eq!(
            [false, true].map(|is_watching| iterations_before_warning(&keeper, None, is_watching)),
            [32, 40]
        );
        assert_eq!(
            [80, 81].map(|left| iterations_before_warning(&keeper, Some(left), true)),
            [0, 40]
        );
        keeper.parts[0].0.is_large = true;
        assert_eq!(iterations_before_warning(&keeper, Some(1_000_000), true), 0);
    }

    #[test]
    fn only_plain_data_with_plenty_of_memory_is_given_time_to_fill() {
        let wait =
            |kind, left| iterations_before_warning(&Keeper { kind, ..keeper() }, Some(left), false);
        assert_eq!([20_000, 20_001].map(|left| wait(Kind::GrowingCollection, left)), [32, 512]);
        assert_eq!(wait(Kind::GraphChain, 20_001), 32);
    }

    #[test]
    fn a_warning_is_owed_until_it_is_due_and_then_given_once() {
        let mut warnings = Warnings::default();
        assert_eq!((give(&mut warnings, 31, &[keeper()]), warnings.next_due), (0, Some(32)));
        assert_eq!((give(&mut warnings, 32, &[keeper()]), warnings.next_due), (1, None));
        assert_eq!(give(&mut warnings, 100, &[keeper()]), 0);
    }

    #[test]
    fn a_warning_is_given_again_when_its_line_becomes_known() {
        let stored_at = Some(Location { file: "train.rs".into(), line: 7, column: None });
        let with_line = [Keeper { stored_at, ..keeper() }];
        let mut warnings = warned(40, keeper());
        assert_eq!([60, 80].map(|now| give(&mut warnings, now, &with_line)), [1, 0]);
        assert_eq!(warnings.given.len(), 1);
    }

    #[test]
    fn a_leak_born_in_another_step_is_another_leak_unless_a_counter_shows_it() {
        for (memory, expected) in [(Memory::Heap, 1), (Memory::Native, 0)] {
            let born_in = |step| Keeper { memory, born_in: vec![step], ..keeper() };
            assert_eq!(give(&mut warned(40, born_in(FORWARD)), 60, &[born_in(LOG)]), expected);
        }
    }

    #[test]
    fn a_cycle_is_warned_of_again_only_beyond_twice_its_known_size() {
        let mut warnings = warned(100, keeper());
        assert_eq!(take_back(&mut warnings, 100, &[0], true), [Sequel::GivenBack]);
        let larger = |earlier| [Keeper { earlier, ..keeper() }];
        assert_eq!(give(&mut warnings, 200, &larger(keeper().total())), 0);
        assert_eq!(give(&mut warnings, 200, &larger(keeper().total() + 2)), 1);
    }

    #[test]
    fn a_warning_is_taken_back_once_after_32_iterations_or_a_quarter_of_the_run() {
        for (seen_at, wait) in [(100, 32), (200, 50)] {
            let mut warnings = warned(seen_at, keeper());
            give(&mut warnings, seen_at, &[]);
            let counts = [wait - 1, wait, wait + 1].map(|waited| {
                take_back(&mut warnings, seen_at, &vec![seen_at * RATE; waited], false).len()
            });
            assert_eq!(counts, [0, 1, 0]);
        }
    }

    #[test]
    fn a_warning_stands_while_its_step_has_any_leak() {
        let mut warnings = warned(100, keeper());
        give(&mut warnings, 100, &[Keeper { born_in: vec![LOG], ..keeper() }]);
        assert_eq!(take_back(&mut warnings, 100, &[0; 50], false), []);
    }

    #[test]
    fn growth_that_has_only_slowed_is_taken_back_only_with_a_clean_verdict() {
        let mut warnings = warned(100, keeper());
        give(&mut warnings, 100, &[]);
        let slower: Vec<_> = leak(50).map(|rise| 100 * RATE + rise / 2).collect();
        assert_eq!(take_back(&mut warnings, 100, &slower, false), []);
        assert_eq!(take_back(&mut warnings, 100, &slower, true), [Sequel::Faded]);
    }
}
