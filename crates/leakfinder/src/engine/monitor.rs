//! Decides when to look for growth while the loop runs, and what to tell the user of it.

mod screen;
mod warnings;

use std::time::{Duration, Instant};

use leakfinder_analysis::{Growth, Usage, current_leaks, growth, is_surging, leaking, usage};
use leakfinder_recording::{Account, Recording};

use self::screen::Screen;
use self::warnings::Warnings;
use crate::engine::budget::Budget;
use crate::engine::notice::{self, Event, Notice};
use crate::low_memory::LowMemory;
use crate::options::Options;

pub(crate) struct Monitor {
    options: Options,
    screen: Screen,
    /// All growth when it was last judged, and the part of it that counts as a leak.
    growing: Vec<Growth>,
    leaking: Vec<Growth>,
    judged_at: u64,
    /// The iteration of the last regular look.
    looked_at: u64,
    warnings: Warnings,
    low_memory: Option<(u64, LowMemory)>,
    budget: Budget,
}

/// Judges the recording [by the clock](Recording::by_the_clock).
pub(crate) struct ClockMonitor {
    pub(crate) monitor: Monitor,
    /// A server may be idle for weeks, and must then stay all but asleep.
    pub(crate) budget: Budget,
}

impl ClockMonitor {
    pub(crate) fn new(options: &Options) -> Self {
        Self {
            monitor: Monitor::new(&Options { verbose: false, ..options.clone() }),
            budget: Budget::new(Duration::from_millis(50), 1000),
        }
    }
}

impl Monitor {
    pub(crate) fn new(options: &Options) -> Self {
        Self {
            options: options.clone(),
            screen: Screen::new(options.tolerance()),
            growing: Vec::new(),
            leaking: Vec::new(),
            judged_at: 0,
            looked_at: 0,
            warnings: Warnings::default(),
            low_memory: None,
            budget: Budget::new(Duration::from_millis(1), 1000),
        }
    }

    /// The next count of iterations at which it has more to do than take note.
    pub(crate) fn next_due(&self, iterations: u64) -> u64 {
        let every = self.options.predict_every;
        let look =
            if self.is_urgent() { 0 } else { (iterations / every + 1).saturating_mul(every) };
        self.low_memory.as_ref().map_or(look, |(due, _)| look.min(*due))
    }

    /// Large growth is judged after each iteration, since few may be left.
    fn is_urgent(&self) -> bool {
        self.growing.iter().any(|growth| growth.is_large)
    }

    /// Takes note of the recording's last sample.
    pub(crate) fn sample_added(&mut self, recording: &Recording) {
        self.screen.sample_added(recording);
    }

    fn is_look(&self, iteration: u64) -> bool {
        iteration / self.options.predict_every > self.looked_at / self.options.predict_every
    }

    /// Judges the growth if that is due or `is_wanted`, and then returns it.
    pub(crate) fn judge_if_due(
        &mut self,
        recording: &Recording,
        now: Instant,
        is_wanted: bool,
        is_sharp: bool,
    ) -> Option<Vec<Growth>> {
        let (iteration, start) = (recording.sampled_iterations(), Instant::now());
        let mut is_due = is_wanted
            || self.is_urgent()
            || self.low_memory.as_ref().is_some_and(|(due, _)| iteration >= *due)
            || (is_sharp && is_surging(recording));
        if self.is_look(iteration) {
            let affordable = self.budget.allows(now);
            let is_stale = iteration > self.judged_at + self.judged_at / 4;
            let is_awaited =
                self.warnings.owed_at.is_some_and(|due| iteration >= due) || self.options.verbose;
            is_due |= self.screen.look(recording, affordable) | self.screen.has_built_up();
            let is_rising = self.screen.is_any_rising() || !self.growing.is_empty();
            is_due |= is_rising && (affordable || is_awaited || is_stale);
            is_due |= is_stale && self.screen.is_total_rising();
        }
        let growing = is_due.then(|| self.judge(recording));
        if !self.is_urgent() {
            self.budget.charge(start);
        }
        growing
    }

    pub(crate) fn judge(&mut self, recording: &Recording) -> Vec<Growth> {
        self.judged_at = recording.sampled_iterations();
        self.growing = growth(recording);
        self.screen.judged(recording);
        self.growing.clone()
    }

    /// The warnings for the growth that was just judged. Those that can wait do while `is_watching_stores`.
    pub(crate) fn warn(&mut self, recording: &Recording, is_watching_stores: bool) -> Vec<Notice> {
        let leaks = current_leaks(recording, &self.growing);
        self.leaking = leaking(&leaks);
        let places = usage(recording, &self.leaking);
        self.schedule_callback(recording.sampled_iterations(), &places);
        if !self.options.warn {
            return Vec::new();
        }
        let warnings = self.warnings.give(recording, &leaks, &places, is_watching_stores);
        warnings.into_iter().map(Notice::Event).collect()
    }

    /// What else there is to tell at the end of this iteration.
    pub(crate) fn tell(&mut self, recording: &Recording) -> Vec<Notice> {
        let (iteration, mut events) = (recording.sampled_iterations(), Vec::new());
        if self.is_look(iteration) {
            self.looked_at = iteration;
            events.extend(self.warnings.take_back(recording, false));
            if self.options.verbose {
                events.extend(self.progress(recording));
            }
            if notice::wants_steps() {
                events.extend(step_events(recording));
            }
        }
        let low = self.low_memory.take_if(|(due, _)| iteration >= *due);
        if low.is_some() {
            self.options.low_memory_within = None;
        }
        events
            .into_iter()
            .map(Notice::Event)
            .chain(low.map(|(_, low)| Notice::LowMemory(low)))
            .collect()
    }

    /// Takes back the warnings that still stand in a run without a leak.
    pub(crate) fn clear(&mut self, recording: &Recording) -> impl Iterator<Item = Notice> {
        self.warnings.take_back(recording, true).map(Notice::Event)
    }

    /// The low-memory callback may fall due between two looks.
    fn schedule_callback(&mut self, iteration: u64, places: &[Usage]) {
        let Some(within) = self.options.low_memory_within else { return };
        let schedule = |usage: &Usage| {
            let low = LowMemory {
                place: usage.place,
                used: usage.used?,
                limit: usage.limit?,
                bytes_per_iteration: usage.bytes_per_iteration,
                iterations_left: usage.iterations_left?,
                seconds_left: usage.seconds_left,
            };
            Some((iteration.saturating_add(low.iterations_left.saturating_sub(within)), low))
        };
        self.low_memory = places.iter().filter_map(schedule).min_by_key(|due| due.0);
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
