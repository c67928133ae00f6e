//! Looks for growth while the loop runs, starts the search for its keeper, and warns.

use std::time::{Duration, Instant};

use leakfinder_analysis::{Growth, MIN_ITERATIONS, Usage, current_leaks, growth, trend, usage};
use leakfinder_recording::{Account, Recording};

use super::Meter;
use super::warnings::Warnings;
use crate::budget::Budget;
use crate::builder::Options;
use crate::notice::{self, Event, Notice};
use crate::search::Searcher;
use crate::{Leak, LowMemory};

pub(super) struct Monitor {
    options: Options,
    lows: Vec<Lows>,
    /// All growth at the last look, and the part of it that counts as a leak.
    growing: Vec<Growth>,
    leaking: Vec<Growth>,
    judged_at: u64,
    warnings: Warnings,
    low_memory: Option<(u64, LowMemory)>,
    budget: Budget,
}

/// An account's lowest level between two looks. Only one whose lows rise is worth a test.
#[derive(Clone, Copy, Default)]
struct Lows {
    running: Option<(i64, i64)>,
    previous: Option<i64>,
    record: Option<(i64, i64)>,
    /// How many records have come with more blocks.
    gains: u32,
    is_rising: bool,
}

impl Monitor {
    pub(super) fn new(options: &Options) -> Self {
        Self {
            options: options.clone(),
            lows: Vec::new(),
            growing: Vec::new(),
            leaking: Vec::new(),
            judged_at: 0,
            warnings: Warnings::default(),
            low_memory: None,
            budget: Budget::new(Duration::from_millis(1), 1000),
        }
    }

    /// The next count of iterations at which it has more to do than take note.
    pub(super) fn next_due(&self, iterations: u64) -> u64 {
        let every = self.options.predict_every;
        let look = (iterations / every + 1).saturating_mul(every);
        self.low_memory.as_ref().map_or(look, |(due, _)| look.min(*due))
    }

    pub(super) fn iteration_ended(
        &mut self,
        recording: &mut Recording,
        meter: &mut Meter,
        searcher: &mut Searcher,
        notices: &mut Vec<Notice>,
    ) {
        let Some(sample) = recording.samples.last() else { return };
        let iteration = sample.end();
        self.lows.resize(sample.levels.len(), Lows::default());
        for (lows, level) in self.lows.iter_mut().zip(&sample.levels) {
            let level = level.map(|level| (level.last, level.blocks));
            lows.running = lows.running.into_iter().chain(level).min();
        }
        if iteration.is_multiple_of(self.options.predict_every) {
            self.predict(recording, meter, searcher, notices);
        }
        if let Some((_, low)) = self.low_memory.take_if(|(due, _)| iteration >= *due) {
            self.options.low_memory_within = None;
            notices.push(Notice::LowMemory(low));
        }
    }

    fn predict(
        &mut self,
        recording: &mut Recording,
        meter: &mut Meter,
        searcher: &mut Searcher,
        notices: &mut Vec<Notice>,
    ) {
        let iteration = recording.sampled_iterations();
        let affordable = self.budget.allows(meter.now);
        let start = Instant::now();
        searcher.check_witnesses(recording);
        let (has_news, hunches) = self.screen(recording, affordable);
        let any_rising = self.lows.iter().any(|lows| lows.is_rising);
        let is_awaited =
            self.warnings.is_owed || self.options.verbose || searcher.wants_retry(iteration);
        let is_stale = iteration > self.judged_at + self.judged_at / 4;
        if has_news || (any_rising && (affordable || is_awaited || is_stale)) {
            self.judged_at = iteration;
            for (account, lows) in self.lows.iter_mut().enumerate() {
                lows.is_rising = lows.is_rising && trend(recording, account).is_some();
            }
            self.growing = growth(recording);
            meter.counters.wants_steps = self.growing.iter().any(|growth| growth.step.is_none());
            searcher.consider(recording, meter, &self.growing);
            let leaks;
            (leaks, self.leaking) = current_leaks(recording, &self.growing);
            if self.options.warn {
                let warnings = self.warn(recording, leaks, searcher.is_searching());
                notices.extend(warnings.into_iter().map(Notice::Event));
            }
        }
        notices.extend(self.warnings.take_back(iteration).map(Notice::Event));
        searcher.follow_hunch(recording, meter, &hunches);
        self.budget.charge(start);

        self.project(recording);
        if self.options.verbose {
            notices.extend(self.progress(recording).map(Notice::Event));
        }
        if notice::wants_steps() {
            notices.extend(step_events(recording).map(Notice::Event));
        }
    }

    /// Returns whether an account has begun to rise, and those that might be doing so rarely.
    fn screen(&mut self, recording: &Recording, affordable: bool) -> (bool, Vec<usize>) {
        let (mut has_news, mut hunches) = (false, Vec::new());
        let is_early = recording.sampled_iterations() < 3 * MIN_ITERATIONS;
        for (account, lows) in self.lows.iter_mut().enumerate() {
            let Some((low, blocks)) = lows.running.take() else { continue };
            let rose = lows.previous.replace(low).is_none_or(|previous| low > previous);
            let in_ledger = recording.accounts[account].step.is_some();
            let is_record = lows.record.is_none_or(|(record, _)| low > record);
            let sizeable = (self.options.tolerance * self.options.predict_every) as i64;
            let gained =
                lows.record.is_some_and(|record| low - record.0 >= sizeable && blocks > record.1);
            lows.record = if is_record { Some((low, blocks)) } else { lows.record };
            lows.gains += u32::from(gained);

            if !lows.is_rising && rose && (affordable || is_early || (is_record && in_ledger)) {
                lows.is_rising = trend(recording, account).is_some();
                has_news |= lows.is_rising;
                hunches.extend((!lows.is_rising && gained && lows.gains == 2).then_some(account));
            }
        }
        (has_news, hunches)
    }

    fn warn(&mut self, recording: &Recording, leaks: Vec<Leak>, searching: bool) -> Vec<Event> {
        let places = usage(recording, &self.leaking);
        let with_time_left = |leak: Leak| {
            let place = places.iter().find(|usage| usage.place == leak.memory.place());
            (leak, place.and_then(|usage| usage.iterations_left))
        };
        self.warnings.give(recording, leaks.into_iter().map(with_time_left).collect(), searching)
    }

    /// Schedules the low-memory callback, which may fall due between two looks.
    fn project(&mut self, recording: &Recording) {
        let Some(within) = self.options.low_memory_within else { return };
        let iteration = recording.sampled_iterations();
        let schedule = |usage: Usage| {
            let left = usage.iterations_left?;
            let iterations_left = left.min(within);
            let low = LowMemory {
                used: usage.used?,
                limit: usage.limit?,
                place: usage.place,
                bytes_per_iteration: usage.bytes_per_iteration,
                iterations_left,
                seconds_left: usage
                    .seconds_left
                    .map(|s| s * iterations_left as f64 / left.max(1) as f64),
            };
            Some((iteration.saturating_add(left - iterations_left), low))
        };
        self.low_memory = usage(recording, &self.leaking)
            .into_iter()
            .filter_map(schedule)
            .min_by_key(|due| due.0);
    }

    fn progress(&self, recording: &Recording) -> impl Iterator<Item = Event> {
        usage(recording, &self.growing).into_iter().map(|usage| {
            let here = self.growing.iter().filter(|growth| growth.memory.place() == usage.place);
            let total = here.map(|growth| growth.trend.total).sum();
            Event::Progress { iteration: recording.sampled_iterations(), usage, total }
        })
    }
}

/// What each step did in the last iteration.
fn step_events(recording: &Recording) -> impl Iterator<Item = Event> {
    recording.samples.last().into_iter().flat_map(move |sample| {
        sample.flows.iter().map(move |&flow| {
            let account = Account { memory: flow.memory, step: Some(flow.step) };
            let index = recording.accounts.iter().position(|known| *known == account);
            Event::Step {
                iteration: sample.first,
                step: recording.steps[flow.step].name.clone(),
                flow,
                live: index.and_then(|index| sample.level(index)).map_or(0, |level| level.last),
            }
        })
    })
}
