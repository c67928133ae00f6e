//! Gives numbers to the fields, routes and accounts of requests, and looks up their steps.

use leakfinder_probe::{Hub, MAX_STEPS};
use leakfinder_recording::{Outcome, StepId, StepRole};
use rustc_hash::FxHashMap;

use crate::caller::Caller;
use crate::engine::limits::{MAX_FIELDS, shortened};
use crate::engine::step_table::{Builtin, Forecasts, SharedStepTable};
use crate::lock::lock;

/// Further routes count as unknown.
const MAX_ROUTES: usize = 128;
/// This many accounts may tell sorts of request apart. The rest are saved for steps.
const MAX_SORTED_ACCOUNTS: usize = 1024;

/// What ends a step.
#[derive(Clone, Copy)]
pub(crate) enum Ending<'a> {
    Checkpoint(&'a str, &'a Caller),
    /// The iterator has given an item.
    Next,
    End,
}

/// The requests of one route, counted from 1, that ended in one way.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Sort {
    pub(crate) route: u16,
    pub(crate) outcome: Outcome,
}

/// What has been given a number lately, in the order of those.
#[derive(Default)]
pub(crate) struct NewNames {
    /// The checkpoints that have added a step to the table.
    pub(crate) callers: Vec<Caller>,
    /// Pairs of a step and the first checkpoint that followed it, in the requests of some route.
    pub(crate) successions: Vec<(Option<StepId>, StepId)>,
    /// The step and the sort of each of the hub's accounts. Some are for all sorts.
    pub(crate) accounts: Vec<(StepId, Option<Sort>)>,
    pub(crate) fields: Vec<String>,
    pub(crate) routes: Vec<String>,
}

#[derive(Default)]
pub(super) struct Catalog {
    steps: SharedStepTable,
    accounts: FxHashMap<(StepId, Option<Sort>), usize>,
    fields: Vec<String>,
    routes: FxHashMap<String, u16>,
    by_route: FxHashMap<u16, Forecasts>,
    new: NewNames,
}

impl Catalog {
    pub(super) fn new(steps: SharedStepTable) -> Self {
        Self { steps, ..Self::default() }
    }

    pub(super) fn take_new(&mut self) -> NewNames {
        std::mem::take(&mut self.new)
    }

    /// The step that `ending` ends, in a request of `route` whose last was `previous`.
    pub(super) fn step(
        &mut self,
        ending: Ending<'_>,
        route: u16,
        previous: Option<StepId>,
    ) -> StepId {
        let mut table = lock(&self.steps);
        let step = match ending {
            Ending::End => table.builtin(Builtin::End, previous),
            Ending::Next => table.builtin(Builtin::Next, previous),
            Ending::Checkpoint(name, caller) => {
                let known = table.steps().len();
                let step = table.checkpoint(name, caller, StepRole::Checkpoint, previous);
                if step >= known {
                    self.new.callers.push(*caller);
                }
                step
            }
        };
        let forecasts = self.by_route.entry(route).or_default();
        // A request may be cancelled after any step, so `end` is forecast only where no other step
        // has ever followed.
        let is_end = |step: StepId| table.steps()[step].role == StepRole::End;
        match forecasts.after(previous) {
            Some(known) if known.step == step || is_end(step) => {}
            Some(known) if !is_end(known.step) => forecasts.learn(previous, step),
            _ => {
                forecasts.set(previous, step);
                if matches!(ending, Ending::Checkpoint(..)) {
                    self.new.successions.push((previous, step));
                }
            }
        }
        step
    }

    /// The account that the step after `previous` will go to, if that is sure and worth knowing.
    pub(super) fn forecast(&mut self, route: u16, previous: Option<StepId>) -> Option<usize> {
        if !Hub::wants_forecasts() {
            return None;
        }
        let forecast = self.by_route.get(&route)?.after(previous)?;
        forecast.certain.then(|| self.number(forecast.step, None))
    }

    pub(super) fn account(&mut self, step: StepId, sort: Sort) -> usize {
        match self.accounts.get(&(step, Some(sort))) {
            Some(&account) => account,
            None => self.number(step, (self.accounts.len() < MAX_SORTED_ACCOUNTS).then_some(sort)),
        }
    }

    fn number(&mut self, step: StepId, sort: Option<Sort>) -> usize {
        let next = self.accounts.len();
        *self.accounts.entry((step, sort)).or_insert_with(|| {
            self.new.accounts.extend((next < MAX_STEPS).then_some((step, sort)));
            next
        })
    }

    /// One too many is kept, for the session to take note of.
    pub(super) fn field(&mut self, name: &str) -> Option<usize> {
        self.fields.iter().position(|known| known == name).or_else(|| {
            (self.fields.len() <= MAX_FIELDS).then(|| {
                self.fields.push(name.to_owned());
                self.new.fields.push(name.to_owned());
                self.fields.len() - 1
            })
        })
    }

    pub(super) fn route(&mut self, name: &str) -> u16 {
        let (name, next) = (shortened(name), self.routes.len() as u16 + 1);
        match self.routes.get(name) {
            Some(&route) => route,
            None if self.routes.len() == MAX_ROUTES => 0,
            None => {
                self.new.routes.push(name.to_owned());
                *self.routes.entry(name.to_owned()).or_insert(next)
            }
        }
    }
}
