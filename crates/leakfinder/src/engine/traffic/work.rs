//! One request, one closure that was handed off, or one thread's share of a loop.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use leakfinder_probe::{Entered, Lane, OwnMemory};
use leakfinder_recording::{Outcome, Sample, StepId, Visit};

use super::catalog::{Ending, Sort};
use super::family::{Handoff, Parent};
use super::shared::{End, State, Traffic, Unsettled};

pub(crate) struct Work {
    pub(super) traffic: Arc<Traffic>,
    role: Role,
    lane: Option<Lane>,
    route: u16,
    /// Whether its end will be that of an iteration.
    counts: bool,
    previous: Option<StepId>,
    step_began: Instant,
    tally: Sample,
    parent: Parent,
}

enum Role {
    Request,
    HandedOff(Arc<Handoff>),
    /// A thread that runs iterations of a loop which another began. It stays on that thread.
    Guest,
}

impl Work {
    fn new(traffic: &Arc<Traffic>, role: Role) -> Box<Self> {
        let _own = OwnMemory::enter();
        Box::new(Self {
            traffic: Arc::clone(traffic),
            role,
            lane: None,
            route: 0,
            counts: false,
            previous: None,
            step_began: Instant::now(),
            tally: Sample::default(),
            parent: Parent::default(),
        })
    }

    /// A request that is in flight from now on, and gets its lane when it first runs.
    pub(crate) fn request(traffic: &Arc<Traffic>, route: Option<&str>) -> Box<Self> {
        let mut work = Self::new(traffic, Role::Request);
        work.route =
            route.and_then(|route| traffic.with(|state| state.catalog.route(route))).unwrap_or(0);
        work.begin_iteration();
        work
    }

    pub(crate) fn handed_off(handoff: Arc<Handoff>) -> Box<Self> {
        Self::new(&Arc::clone(&handoff.traffic), Role::HandedOff(handoff))
    }

    pub(crate) fn guest(traffic: &Arc<Traffic>) -> Box<Self> {
        let mut work = Self::new(traffic, Role::Guest);
        work.lane = traffic.with(|state| Lane::of_this_thread(state.hub)).flatten();
        work
    }

    pub(super) fn is_guest(&self) -> bool {
        matches!(self.role, Role::Guest)
    }

    pub(crate) fn begin_iteration(&mut self) {
        self.counts = self.traffic.keeps_time();
        if self.counts {
            self.traffic.begun.fetch_add(1, Relaxed);
            self.traffic.in_flight.fetch_add(1, Relaxed);
        }
    }

    /// Takes back a request that turns out to be a part of another.
    pub(crate) fn withdraw(mut self: Box<Self>) {
        if std::mem::take(&mut self.counts) {
            self.traffic.begun.fetch_sub(1, Relaxed);
            self.traffic.in_flight.fetch_sub(1, Relaxed);
        }
    }

    /// Gives it its lane, before it first runs.
    pub(crate) fn start(&mut self) {
        self.step_began = Instant::now();
        let take = |state: &mut State| {
            // Settling moves the clock on, by which this request's blocks get their time of birth.
            state.settle();
            let mut lane = match &self.role {
                Role::HandedOff(handoff) => handoff.take_lane(state)?,
                _ => state.take_lane(self.route)?,
            };
            let forecast = self.counts.then(|| state.catalog.forecast(self.route, None));
            lane.begin_step(0, forecast.flatten());
            if self.counts {
                self.tally.visits.reserve(state.last_lengths.visits);
                self.tally.flows.reserve(state.last_lengths.flows);
            }
            Some(lane)
        };
        self.lane = self.traffic.with(take).flatten();
    }

    pub(super) fn enter(&self) -> Option<Entered> {
        self.lane.as_ref().filter(|_| !self.is_guest()).map(Lane::enter)
    }

    pub(crate) fn hand_off(&mut self) -> Arc<Handoff> {
        match &self.role {
            Role::HandedOff(handoff) => Arc::clone(handoff),
            _ => self.parent.hand_off(&self.traffic, self.route),
        }
    }

    pub(crate) fn checkpoint(&mut self, ending: Ending<'_>, fields: &[(&str, f64)]) {
        Arc::clone(&self.traffic).with(|state| {
            for &(name, value) in fields {
                if let Some(index) = state.catalog.field(name) {
                    let fields = &mut self.tally.fields;
                    fields.resize(fields.len().max(index + 1), None);
                    fields[index] = Some(value);
                }
            }
            let step = self.end_step(state, ending, Instant::now());
            let forecast = self.counts.then(|| state.catalog.forecast(self.route, Some(step)));
            if let Some(lane) = &mut self.lane {
                lane.begin_step(step + 1, forecast.flatten());
            }
        });
    }

    fn end_step(&mut self, state: &mut State, ending: Ending<'_>, now: Instant) -> StepId {
        let step = state.catalog.step(ending, self.route, self.previous);
        let nanos = (now - std::mem::replace(&mut self.step_began, now)).as_nanos() as u64;
        // A loop's own session counts the steps that no checkpoint ends.
        if self.counts || matches!(ending, Ending::Checkpoint(..)) {
            self.tally.add_visit(Visit { step, runs: 1, nanos });
        }
        if let Some(lane) = &mut self.lane {
            state.end_step(lane, step, &mut self.tally);
        }
        self.parent.step_ended(state, step, &mut self.tally);
        *self.previous.insert(step)
    }

    /// Ends it for good. Returns how many iterations have ended, if it was one.
    pub(crate) fn finish(mut self: Box<Self>, outcome: Outcome) -> Option<u64> {
        // A loop's next sample has to have the work that was done for it.
        if !self.counts {
            return self.end(outcome);
        }
        let (end, ended) = self.count_end(outcome);
        Arc::clone(&self.traffic).settle_later(self, end);
        ended
    }

    /// Ends it, or for a guest its iteration, and settles that at once. Returns as [`Self::finish`] does.
    pub(crate) fn end(&mut self, outcome: Outcome) -> Option<u64> {
        let (end, ended) = self.count_end(outcome);
        Arc::clone(&self.traffic).with(|state| self.settle(state, end));
        ended
    }

    fn count_end(&self, outcome: Outcome) -> (End, Option<u64>) {
        let end = End {
            sort: Sort { route: self.route, outcome },
            at: Instant::now(),
            others_in_flight: self.counts.then(|| self.traffic.in_flight.fetch_sub(1, Relaxed) - 1),
        };
        (end, self.counts.then(|| self.traffic.ended.fetch_add(1, Relaxed) + 1))
    }
}

impl Unsettled for Work {
    /// Names the last step, moves what is left to the hub, and queues what was measured.
    fn settle(&mut self, state: &mut State, end: End) {
        if let Role::HandedOff(handoff) = &self.role {
            if let Some(lane) = self.lane.take() {
                handoff.work_ended(state, lane, &mut self.tally);
            }
        } else {
            self.end_step(state, Ending::End, end.at);
            (self.counts, self.previous) = (false, None);
            self.parent.iteration_ended(state, end.sort);
            match self.lane.take() {
                Some(mut lane) if self.is_guest() => {
                    state.close(&mut lane, end.sort);
                    self.lane.insert(lane).begin_step(0, None);
                }
                Some(lane) => state.give_back(lane, end.sort),
                None => {}
            }
        }
        state.queue(std::mem::take(&mut self.tally), Some(end));
    }
}
