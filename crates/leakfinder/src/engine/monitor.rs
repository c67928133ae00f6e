//! Decides when to look for growth while the loop runs, and what to tell the user of it.
//!
//! A *look* comes every `predict_every` iterations, and is cheap. Growth is *judged*, which reads
//! the whole recording, only if a look finds a reason or the growth cannot wait.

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
    /// All growth when it was last judged, and the part of that which counts as a leak.
    growing: Vec<Growth>,
    leaking: Vec<Growth>,
    /// The iteration at which growth was last judged.
    judged_at: u64,
    /// The iteration of the last regular look.
    looked_at: u64,
    warnings: Warnings,
    /// The iteration at which the low-memory callback is due, and what it will be told.
    low_memory: Option<(u64, LowMemory)>,
    budget: Budget,
}

/// Judges the recording [by the clock](Recording::by_the_clock).
pub(crate) struct ClockMonitor {
    pub(crate) monitor: Monitor,
    /// Limits the time spent on judging, so that an idle server uses almost no processor time.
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

    /// After how many iterations the monitor must next be called: for a look, or for the low-memory
    /// callback. Until then, samples may wait in their queue.
    pub(crate) fn next_due(&self, iterations: u64) -> u64 {
        let every = self.options.predict_every;
        let look =
            if self.is_urgent() { 0 } else { (iterations / every + 1).saturating_mul(every) };
        self.low_memory.as_ref().map_or(look, |(due, _)| look.min(*due))
    }

    /// Large growth is judged after each iteration, since memory may last for only a few more.
    pub(crate) fn is_urgent(&self) -> bool {
        self.growing.iter().any(|growth| growth.is_large)
    }

    /// Takes note of the recording's last sample.
    pub(crate) fn sample_added(&mut self, recording: &Recording) {
        self.screen.sample_added(recording);
    }

    fn is_look_due(&self, iteration: u64) -> bool {
        iteration / self.options.predict_every > self.looked_at / self.options.predict_every
    }

    /// Judges the growth and returns it, or returns `None` if that is not due.
    ///
    /// `is_wanted` forces a judgement. `is_sharp` says that live memory has just risen sharply.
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
        if self.is_look_due(iteration) {
            let affordable = self.budget.allows(now);
            let is_stale = iteration > self.judged_at + self.judged_at / 4;
            let is_awaited =
                self.warnings.next_due.is_some_and(|due| iteration >= due) || self.options.verbose;
            // The look resets the screen's lows, so it must run even if a judgement is due already.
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

    /// The warnings that are due for the growth that was just judged. While `is_watching_stores`,
    /// those that are not urgent wait a little longer, so that they can name the keeper's line.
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

    /// The other notices that are due after this iteration: all-clears, progress, each step's
    /// figures, and the low-memory callback.
    pub(crate) fn tell(&mut self, recording: &Recording) -> Vec<Notice> {
        let (iteration, mut events) = (recording.sampled_iterations(), Vec::new());
        if self.is_look_due(iteration) {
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
            // The callback runs only once.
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

    /// Works out when the low-memory callback is due, as that may lie between two looks.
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::fixtures::{RATE, host_room, leak, push, recording};

    /// A loop that calls a monitor as a session does.
    struct Simulation {
        monitor: Monitor,
        recording: Recording,
        now: Instant,
        /// The iterations after which growth was judged.
        judged: Vec<u64>,
        /// Each notice, with the iteration after which it came.
        notices: Vec<(u64, Notice)>,
    }

    impl Simulation {
        /// A monitor whose budget always allows a judgement, or never does.
        fn new(options: Options, is_affordable: bool) -> Self {
            let monitor =
                Monitor { budget: Budget::new(Duration::MAX, 1), ..Monitor::new(&options) };
            let now = if is_affordable {
                Instant::now()
            } else {
                Instant::now() - Duration::from_secs(3600)
            };
            Self { monitor, recording: recording([]), now, judged: Vec::new(), notices: Vec::new() }
        }

        /// Runs an iteration for each level. The host has room for 1,000 iterations of the leak.
        fn run(mut self, levels: impl IntoIterator<Item = i64>) -> Self {
            for level in levels {
                push(&mut self.recording, level);
                let room = host_room(level as u64, (1000 * RATE - level).max(0) as u64);
                self.recording.samples.last_mut().unwrap().rooms = vec![room];
                self.monitor.sample_added(&self.recording);
                let (iteration, mut notices) = (self.recording.sampled_iterations(), Vec::new());
                if self.monitor.judge_if_due(&self.recording, self.now, false, false).is_some() {
                    self.judged.push(iteration);
                    notices = self.monitor.warn(&self.recording, false);
                }
                notices.extend(self.monitor.tell(&self.recording));
                self.notices.extend(notices.into_iter().map(|notice| (iteration, notice)));
            }
            self
        }

        fn told_at(&self, is_wanted: fn(&Notice) -> bool) -> Vec<u64> {
            self.notices.iter().filter(|told| is_wanted(&told.1)).map(|told| told.0).collect()
        }
    }

    fn usual() -> Simulation {
        Simulation::new(Options::default(), true)
    }

    #[test]
    fn a_clean_loop_is_judged_only_on_request() {
        let mut clean = usual().run([RATE; 101]);
        assert!(clean.judged.is_empty() && clean.notices.is_empty());
        assert_eq!(
            clean.monitor.judge_if_due(&clean.recording, clean.now, true, false),
            Some(vec![])
        );
    }

    #[test]
    fn a_leak_is_judged_at_every_look_that_the_budget_allows() {
        assert_eq!(usual().run(leak(140)).judged, [20, 40, 60, 80, 100, 120, 140]);
    }

    #[test]
    fn without_a_budget_a_leak_is_judged_each_time_that_the_run_has_grown_by_a_quarter() {
        let simulation = Simulation::new(Options::default(), false).run(leak(220));
        assert_eq!(simulation.judged, [20, 40, 60, 80, 120, 160, 220]);
    }

    #[test]
    fn a_warning_that_falls_due_does_not_wait_for_the_budget() {
        let options = Options { predict_every: 1, ..Options::default() };
        let simulation = Simulation::new(options, false).run(leak(40));
        let (iteration, Notice::Event(Event::Leak { leak, .. })) = &simulation.notices[0] else {
            panic!("the first notice is no warning");
        };
        assert_eq!(*iteration, leak.onset + 32);
    }

    #[test]
    fn a_look_is_due_once_in_each_period_even_if_its_first_iteration_was_skipped() {
        let monitor = Monitor { looked_at: 45, ..Monitor::new(&Options::default()) };
        assert_eq!(
            [59, 60, 75].map(|iteration| monitor.is_look_due(iteration)),
            [false, true, true]
        );
        assert_eq!([59, 60].map(|iteration| monitor.next_due(iteration)), [60, 80]);
    }

    #[test]
    fn a_surge_is_judged_after_a_sharp_rise_and_from_then_on_after_each_iteration() {
        let (mut monitor, now) = (Monitor::new(&Options::default()), Instant::now());
        let mut is_judged = |iterations: i64, is_sharp| {
            let recording = recording((1..=iterations).map(|iteration| iteration * (40 << 20)));
            monitor.judge_if_due(&recording, now, false, is_sharp).is_some()
        };
        assert!(!is_judged(2, true));
        assert!(!is_judged(3, false));
        assert!(is_judged(3, true));
        assert!(is_judged(4, false));
        assert_eq!(monitor.next_due(4), 0);
    }

    #[test]
    fn a_leak_is_warned_of_once_unless_warnings_are_off() {
        let warned_at = |warn| {
            let simulation =
                Simulation::new(Options { warn, ..Options::default() }, true).run(leak(100));
            simulation.told_at(|notice| matches!(notice, Notice::Event(Event::Leak { .. })))
        };
        assert_eq!([true, false].map(warned_at), [vec![40], vec![]]);
    }

    #[test]
    fn progress_is_told_at_each_look_only_if_verbose() {
        let told_at = |verbose| {
            let simulation =
                Simulation::new(Options { verbose, ..Options::default() }, true).run([0; 50]);
            simulation.told_at(|notice| matches!(notice, Notice::Event(Event::Progress { .. })))
        };
        assert_eq!([true, false].map(told_at), [vec![20, 40], vec![]]);
    }

    #[test]
    fn the_low_memory_callback_comes_once_and_on_time_between_two_looks() {
        let options = Options { low_memory_within: Some(950), warn: false, ..Options::default() };
        let simulation = Simulation::new(options, true).run(leak(45));
        assert_eq!(simulation.monitor.next_due(45), 50);
        let simulation = simulation.run(leak(100).skip(45));
        assert_eq!(simulation.told_at(|notice| matches!(notice, Notice::LowMemory(_))), [50]);
    }
}
