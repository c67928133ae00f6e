//! What a server's session does about growth that goes on while no request ends.

use std::thread;
use std::time::Instant;

use leakfinder_recording::Recording;

use super::Session;
use crate::engine::meter::Meter;
use crate::engine::monitor::Monitor;
use crate::engine::notice::{Event, Notice};

impl Session {
    /// Records a tick if one has passed, and looks for growth that follows the clock. Once a pause
    /// has shown such growth, it is followed under traffic too, since nothing else warns of it.
    pub(super) fn tick(&mut self) {
        let Some(tick) = self.meter.as_mut().and_then(Meter::tick_if_due) else { return };
        self.catch_up();
        self.recording.push_tick(tick.sample);
        if let Some(meter) = self.meter.as_mut().filter(|_| tick.is_idle) {
            self.searcher.count_if_due(meter);
        }

        let start = Instant::now();
        let is_urgent = tick.is_idle && tick.is_sharp;
        if !is_urgent && !self.clock.budget.allows(start) {
            return;
        }
        self.judge_by_the_clock();
        self.clock.budget.charge(start);
        if !self.awaits_symbols() {
            // Snapshots have a schedule of their own, so they are not charged.
            if tick.is_idle {
                self.take_due_snapshots(false);
            }
            let start = Instant::now();
            self.warn_by_the_clock();
            self.clock.budget.charge(start);
        }
    }

    /// Sleeps until the next tick, if the last one is [stale](is_last_tick_stale). Otherwise a report
    /// would take a long request's memory for a leak, although it has just been freed.
    pub(super) fn wait_if_last_tick_is_stale(&mut self) {
        if let Some(meter) = &self.meter
            && !meter.is_tick_due()
            && is_last_tick_stale(&self.recording)
        {
            thread::sleep(meter.until_next_tick());
        }
    }

    pub(super) fn judge_by_the_clock(&mut self) {
        if let Some(by_the_clock) = self.recording.by_the_clock() {
            self.searcher.judged_by_the_clock(&self.clock.monitor.judge(&by_the_clock));
        }
    }

    fn warn_by_the_clock(&mut self) {
        self.tell_by_the_clock(|monitor, recording| {
            let mut notices = monitor.warn(recording, false);
            notices.extend(monitor.tell(recording));
            notices
        });
    }

    /// Takes back the warnings that still stand in a run without a leak.
    pub(super) fn clear_by_the_clock(&mut self) {
        self.tell_by_the_clock(|monitor, recording| monitor.clear(recording).collect());
    }

    fn tell_by_the_clock(&mut self, tell: fn(&mut Monitor, &Recording) -> Vec<Notice>) {
        let Some(by_the_clock) = self.recording.by_the_clock() else { return };
        for mut notice in tell(&mut self.clock.monitor, &by_the_clock) {
            // The user counts in requests, and not in ticks.
            if let Notice::Event(Event::Leak { iteration, .. } | Event::Stopped { iteration, .. }) =
                &mut notice
            {
                *iteration = self.recording.sampled_iterations();
            }
            self.notices.push(notice);
        }
    }
}

/// True if a server is judged by the clock, and a request that was in flight at the last tick may have ended.
fn is_last_tick_stale(recording: &Recording) -> bool {
    let Some(tick) = recording.ticks.last() else { return false };
    let Some(served) = tick.served else { return false };
    served.idle_ticks > 0
        && tick.in_flight > Some(0)
        && served.requests < recording.sampled_iterations()
}
