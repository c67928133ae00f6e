//! Ties work that is handed to other threads to the iteration and the step that made it.
//!
//! A step's name and a request's outcome are known only at their ends, so the lanes of work that
//! is done sooner wait for those. All of this changes only under the traffic's lock.

use std::sync::{Arc, Mutex, OnceLock};

use leakfinder_probe::{Lane, OwnMemory};
use leakfinder_recording::{Sample, StepId};

use super::catalog::Sort;
use super::shared::{State, Traffic};
use crate::lock::lock;

/// The work that one iteration has handed off.
#[derive(Default)]
struct Family {
    sort: OnceLock<Sort>,
    waiting: Mutex<Vec<Lane>>,
}

/// The work that one run of a step has handed off.
pub(crate) struct Handoff {
    pub(super) traffic: Arc<Traffic>,
    route: u16,
    step: OnceLock<StepId>,
    family: Arc<Family>,
}

impl Handoff {
    /// A lane that waits has nothing unnamed but from the running step, so that step can go on in it.
    pub(super) fn take_lane(&self, state: &mut State) -> Option<Lane> {
        let waiting = self.step.get().is_none().then(|| lock(&self.family.waiting).pop());
        waiting.flatten().or_else(|| state.take_lane(self.route))
    }

    pub(super) fn work_ended(&self, state: &mut State, mut lane: Lane, tally: &mut Sample) {
        if let Some(&step) = self.step.get() {
            state.end_step(&mut lane, step, tally);
        }
        match self.family.sort.get() {
            Some(&sort) => state.give_back(lane, sort),
            None => lock(&self.family.waiting).push(lane),
        }
    }
}

/// What an iteration knows of the work that it has handed off.
#[derive(Default)]
pub(crate) struct Parent {
    family: Option<Arc<Family>>,
    latest: Option<Arc<Handoff>>,
}

impl Parent {
    pub(crate) fn hand_off(&mut self, traffic: &Arc<Traffic>, route: u16) -> Arc<Handoff> {
        let _own = OwnMemory::enter();
        let family = Arc::clone(self.family.get_or_insert_default());
        let new = || {
            Arc::new(Handoff { traffic: Arc::clone(traffic), route, step: OnceLock::new(), family })
        };
        Arc::clone(self.latest.get_or_insert_with(new))
    }

    /// Whether it has handed anything off in this iteration.
    #[inline]
    pub(crate) fn has_family(&self) -> bool {
        self.family.is_some()
    }

    pub(super) fn step_ended(&mut self, state: &mut State, step: StepId, tally: &mut Sample) {
        if let Some(handoff) = self.latest.take() {
            _ = handoff.step.set(step);
            for lane in lock(&handoff.family.waiting).iter_mut() {
                state.end_step(lane, step, tally);
            }
        }
    }

    pub(super) fn iteration_ended(&mut self, state: &mut State, sort: Sort) {
        if let Some(family) = self.family.take() {
            _ = family.sort.set(sort);
            for lane in lock(&family.waiting).drain(..) {
                state.give_back(lane, sort);
            }
        }
    }

    /// Tells the family of a step of a loop, which has no lane.
    #[cold]
    pub(crate) fn loop_step_ended(
        &mut self,
        traffic: &Traffic,
        step: StepId,
        ends_iteration: bool,
    ) {
        traffic.with(|state| {
            let mut tally = Sample::default();
            if self.latest.is_some() {
                self.step_ended(state, step, &mut tally);
                state.queue(tally, None);
            }
            if ends_iteration {
                self.iteration_ended(state, Sort::default());
            }
        });
    }
}
