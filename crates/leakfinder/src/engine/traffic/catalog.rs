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

#[cfg(test)]
mod tests {
    use super::*;

    fn checkpoint(catalog: &mut Catalog, name: &str, route: u16) -> StepId {
        catalog.step(Ending::Checkpoint(name, &Caller::default()), route, None)
    }

    /// The step that is forecast to begin a request of `route`, and whether that is certain.
    fn first_step(catalog: &Catalog, route: u16) -> (StepId, bool) {
        let forecast = catalog.by_route[&route].after(None).unwrap();
        (forecast.step, forecast.certain)
    }

    #[test]
    fn routes_count_from_one_and_those_beyond_the_limit_are_unknown() {
        let mut catalog = Catalog::default();
        for route in 1..=MAX_ROUTES as u16 {
            assert_eq!(catalog.route(&format!("/{route}")), route);
        }
        assert_eq!(["/one more", "/7"].map(|name| catalog.route(name)), [0, 7]);
        assert_eq!(catalog.take_new().routes.len(), MAX_ROUTES);
        assert!(catalog.take_new().routes.is_empty());
    }

    #[test]
    fn routes_that_differ_only_beyond_the_kept_length_are_one() {
        let mut catalog = Catalog::default();
        let mut route = |shared: usize, last: &str| catalog.route(&("/".repeat(shared) + last));
        assert_eq!(
            [route(255, "a"), route(255, "b"), route(256, "a"), route(256, "b")],
            [1, 2, 3, 3]
        );
    }

    #[test]
    fn one_field_beyond_the_limit_is_kept_and_the_rest_are_dropped() {
        let mut catalog = Catalog::default();
        for field in 0..=MAX_FIELDS {
            assert_eq!(catalog.field(&format!("field{field}")), Some(field));
        }
        assert_eq!(["two more", "field7"].map(|name| catalog.field(name)), [None, Some(7)]);
        assert_eq!(catalog.take_new().fields.len(), MAX_FIELDS + 1);
    }

    #[test]
    fn sorts_beyond_the_limit_share_their_steps_account() {
        let mut catalog = Catalog::default();
        let mut account = |step, route| catalog.account(step, Sort { route, ..Sort::default() });
        for route in 0..MAX_SORTED_ACCOUNTS {
            assert_eq!(account(0, route as u16), route);
        }
        assert_eq!([account(0, 5000), account(0, 5001), account(1, 5000)], [1024, 1024, 1025]);
        assert_eq!(account(0, 7), 7);
        assert_eq!(catalog.take_new().accounts[MAX_SORTED_ACCOUNTS..], [(0, None), (1, None)]);
    }

    #[test]
    fn accounts_that_the_ledger_has_no_room_for_are_not_announced() {
        let mut catalog = Catalog::default();
        for step in 0..=MAX_STEPS {
            assert_eq!(catalog.account(step, Sort::default()), step);
        }
        assert_eq!(catalog.take_new().accounts.len(), MAX_STEPS);
    }

    #[test]
    fn a_checkpoint_is_announced_once_and_its_succession_once_for_each_route() {
        let mut catalog = Catalog::default();
        assert_eq!([1, 1, 2].map(|route| checkpoint(&mut catalog, "parse", route)), [0; 3]);
        let new = catalog.take_new();
        assert_eq!((new.callers.len(), new.successions), (1, vec![(None, 0); 2]));
    }

    #[test]
    fn a_branch_makes_only_its_own_routes_forecast_uncertain() {
        let mut catalog = Catalog::default();
        let parse = checkpoint(&mut catalog, "parse", 1);
        let ping = checkpoint(&mut catalog, "ping", 2);
        checkpoint(&mut catalog, "ping", 1);
        assert_eq!([1, 2].map(|route| first_step(&catalog, route)), [(parse, false), (ping, true)]);
    }

    #[test]
    fn a_cancelled_request_does_not_spoil_a_forecast() {
        let mut catalog = Catalog::default();
        let end = catalog.step(Ending::End, 1, None);
        assert_eq!(first_step(&catalog, 1), (end, true));
        let parse = checkpoint(&mut catalog, "parse", 1);
        catalog.step(Ending::End, 1, None);
        assert_eq!(first_step(&catalog, 1), (parse, true));
    }
}
