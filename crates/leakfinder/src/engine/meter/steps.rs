//! The session's view of the table of steps, and the loop's position in it.

use std::sync::{Arc, Mutex};

use leakfinder_probe::{Forecast, Origin, ThreadId};
use leakfinder_recording::{Note, Step, StepId, StepRole};

use crate::caller::Caller;
use crate::engine::step_table::{Builtin, Forecasts, SharedStepTable, StepTable};
use crate::lock::lock;

const MAX_THREAD_NAMES: usize = 64;

pub(crate) struct Steps {
    shared: SharedStepTable,
    /// A copy of the shared table, so that a checkpoint that was forecast takes no lock.
    table: Vec<Step>,
    builtins: [Option<StepId>; 3],
    by_thread: Vec<Option<StepId>>,
    /// The step of each account that holds what ended requests have left.
    by_request_account: Vec<StepId>,
    /// The names of the routes. Their numbers count from 1.
    routes: Vec<String>,
    forecasts: Forecasts,
    /// The last step that the loop has ended in this iteration.
    previous: Option<StepId>,
    forecast: Option<Forecast>,
    between_epochs: bool,
    thread_names: usize,
    program: String,
}

impl Steps {
    pub(super) fn new(program: &str, loop_caller: Caller) -> Self {
        Self {
            shared: Arc::new(Mutex::new(StepTable::new(loop_caller))),
            table: Vec::new(),
            builtins: [None; 3],
            by_thread: Vec::new(),
            by_request_account: Vec::new(),
            routes: Vec::new(),
            forecasts: Forecasts::default(),
            previous: None,
            forecast: None,
            between_epochs: false,
            thread_names: 0,
            program: program.to_owned(),
        }
    }

    /// The table in which requests are to number their steps.
    pub(super) fn shared(&self) -> SharedStepTable {
        Arc::clone(&self.shared)
    }

    /// It has every step that a method of this type has returned.
    pub(crate) fn table(&self) -> &[Step] {
        &self.table
    }

    /// Runs `action` on the shared table, and then brings the copy up to date.
    fn with_shared<T>(&mut self, action: impl FnOnce(&mut StepTable) -> T) -> T {
        let mut shared = lock(&self.shared);
        let result = action(&mut shared);
        self.table.extend_from_slice(&shared.steps()[self.table.len()..]);
        result
    }

    /// Copies the steps that requests have added.
    #[cold]
    pub(super) fn refresh(&mut self) {
        self.with_shared(|_| {});
    }

    pub(crate) fn before_loop(&self) -> Option<StepId> {
        self.builtins[Builtin::BeforeLoop as usize]
    }

    pub(super) fn take_note(&mut self) -> Option<Note> {
        self.with_shared(StepTable::take_note)
    }

    pub(crate) fn begin_iteration(&mut self) {
        self.between_epochs = false;
        self.go_on_from(None);
    }

    pub(crate) fn leave_loop(&mut self) {
        self.between_epochs = true;
    }

    /// The step that will probably end next.
    #[inline]
    pub(crate) fn forecast(&self) -> Option<Forecast> {
        self.forecast
    }

    /// Notes that `step` has ended, and foretells the next.
    #[inline]
    pub(super) fn ended(&mut self, step: StepId, ends_iteration: bool) -> Option<Forecast> {
        if self.forecast.is_none_or(|forecast| forecast.step != step) {
            self.forecasts.learn(self.previous, step);
        }
        self.go_on_from(Some(step).filter(|_| !ends_iteration));
        self.forecast
    }

    #[inline]
    fn go_on_from(&mut self, previous: Option<StepId>) {
        self.previous = previous;
        self.forecast = self.forecasts.after(previous);
    }

    /// The step that usually ends next, if it has this name. That spares a look-up.
    #[inline]
    pub(crate) fn expected(&self, name: &str) -> Option<StepId> {
        Some(self.forecast?.step).filter(|&step| self.table[step].name == name)
    }

    pub(crate) fn named(&mut self, name: &str, caller: &Caller) -> StepId {
        let role = if self.between_epochs { StepRole::BetweenEpochs } else { StepRole::Checkpoint };
        let after = self.previous;
        self.with_shared(|table| table.checkpoint(name, caller, role, after))
    }

    #[inline]
    pub(crate) fn builtin(&mut self, builtin: Builtin) -> StepId {
        self.builtins[builtin as usize].unwrap_or_else(|| self.add_builtin(builtin))
    }

    #[cold]
    fn add_builtin(&mut self, builtin: Builtin) -> StepId {
        let after = self.previous;
        let step = self.with_shared(|table| table.builtin(builtin, after));
        *self.builtins[builtin as usize].insert(step)
    }

    /// `None` for the running step, whose name is not known yet.
    #[inline]
    pub(crate) fn of(&mut self, origin: Origin) -> Option<StepId> {
        match origin {
            Origin::Step(step) | Origin::InFlight(step) => {
                if step >= self.table.len() {
                    self.refresh();
                }
                (step < self.table.len()).then_some(step)
            }
            Origin::BeforeLoop => Some(self.builtin(Builtin::BeforeLoop)),
            Origin::Thread(thread) => {
                let known = self.by_thread.get(thread.index()).copied().flatten();
                Some(known.unwrap_or_else(|| self.add_thread(thread)))
            }
            Origin::Request(account) => self.by_request_account.get(account).copied(),
            Origin::OpenRequest(route) => {
                let route = self.route(route).cloned();
                Some(self.with_shared(|table| table.open_requests(route.as_deref())))
            }
            Origin::RunningStep | Origin::RunningRequest(_) => None,
        }
    }

    /// Records the names of the routes that have been numbered since the last call.
    pub(super) fn add_routes(&mut self, routes: Vec<String>) {
        self.routes.extend(routes);
    }

    pub(super) fn route(&self, number: u16) -> Option<&String> {
        self.routes.get(usize::from(number).checked_sub(1)?)
    }

    /// Records the step of the next account that requests have opened.
    pub(super) fn add_request_account(&mut self, step: StepId) {
        self.by_request_account.push(step);
    }

    /// Threads of one name are one step, so that work passed around a pool stays in one account.
    #[cold]
    fn add_thread(&mut self, thread: ThreadId) -> StepId {
        self.by_thread.resize(self.by_thread.len().max(thread.index() + 1), None);
        // A thread without a name has that of the process.
        let is_own = |name: &String| *name != self.program.get(..15).unwrap_or(&self.program);
        let name = thread.name().filter(is_own).filter(|_| self.thread_names < MAX_THREAD_NAMES);
        self.thread_names += usize::from(name.is_some());
        let step = self.with_shared(|table| table.thread(name.as_deref().unwrap_or("other")));
        *self.by_thread[thread.index()].insert(step)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_usual_next_step_is_expected_only_under_its_own_name() {
        let mut steps = Steps::new("train", Caller::default());
        let forward = steps.named("forward", &Caller::default());
        assert_eq!(steps.expected("forward"), None);
        steps.ended(forward, true);
        assert_eq!(["forward", "log"].map(|name| steps.expected(name)), [Some(forward), None]);
    }

    #[test]
    fn a_step_lies_between_epochs_only_if_it_is_first_seen_there() {
        let role = |steps: &mut Steps, name| {
            let step = steps.named(name, &Caller::default());
            steps.table()[step].role
        };
        let mut steps = Steps::new("train", Caller::default());
        role(&mut steps, "forward");
        steps.leave_loop();
        assert_eq!(role(&mut steps, "forward"), StepRole::Checkpoint);
        assert_eq!(role(&mut steps, "evaluate"), StepRole::BetweenEpochs);
        steps.begin_iteration();
        assert_eq!(role(&mut steps, "log"), StepRole::Checkpoint);
    }
}
