//! Gives each step a number, and learns which step follows which.

use leakfinder_probe::{Forecast, Origin, ThreadId};
use leakfinder_recording::{Location, Note, Step, StepId, StepRole};
use rustc_hash::FxHashMap;

use crate::caller::Caller;
use crate::limits::{MAX_CHECKPOINTS, shortened};
use crate::traffic::Ending;

const MAX_THREAD_NAMES: usize = 64;

/// A step that no checkpoint names.
#[derive(Clone, Copy)]
pub(crate) enum Builtin {
    Next,
    End,
    BeforeLoop,
}

pub(crate) struct Steps {
    table: Vec<Step>,
    program: String,
    note: Option<Note>,
    builtins: [Option<StepId>; 3],
    by_name: FxHashMap<String, StepId>,
    by_thread: Vec<Option<StepId>>,
    /// The checkpoints of requests in the traffic's order, and its number of the step of each of the hub's accounts.
    of_requests: Vec<StepId>,
    of_hub: Vec<usize>,
    /// The checkpoints that requests have passed for the first time, until the session takes them.
    pub(crate) new_callers: Vec<Caller>,
    /// By step, shifted by one to make room for the start of an iteration.
    followers: Vec<Option<Forecast>>,
    previous: Option<StepId>,
    forecast: Option<Forecast>,
    between_epochs: bool,
    checkpoints: usize,
    thread_names: usize,
    loop_caller: Caller,
}

impl Steps {
    pub(super) fn new(program: &str, loop_caller: Caller) -> Self {
        Self {
            table: Vec::new(),
            program: program.to_owned(),
            note: None,
            builtins: [None; 3],
            by_name: FxHashMap::default(),
            by_thread: Vec::new(),
            of_requests: Vec::new(),
            of_hub: Vec::new(),
            new_callers: Vec::new(),
            followers: Vec::new(),
            previous: None,
            forecast: None,
            between_epochs: false,
            checkpoints: 0,
            thread_names: 0,
            loop_caller,
        }
    }

    pub(crate) fn table(&self) -> &[Step] {
        &self.table
    }

    pub(crate) fn before_loop(&self) -> Option<StepId> {
        self.builtins[Builtin::BeforeLoop as usize]
    }

    pub(super) fn take_note(&mut self) -> Option<Note> {
        self.note.take()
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
            self.learn(step);
        }
        self.go_on_from(Some(step).filter(|_| !ends_iteration));
        self.forecast
    }

    #[inline]
    fn go_on_from(&mut self, previous: Option<StepId>) {
        self.previous = previous;
        self.forecast = self.followers.get(self.place()).copied().flatten();
    }

    /// The index into `followers`.
    #[inline]
    fn place(&self) -> usize {
        self.previous.map_or(0, |previous| previous + 1)
    }

    /// The first follower seen is the usual one.
    #[cold]
    fn learn(&mut self, step: StepId) {
        let place = self.place();
        self.followers.resize(self.followers.len().max(place + 1), None);
        let follower = self.followers[place].get_or_insert(Forecast { step, certain: true });
        follower.certain &= follower.step == step;
    }

    /// The step that usually ends next, if it has this name. That spares a look-up.
    #[inline]
    pub(crate) fn expected(&self, name: &str) -> Option<StepId> {
        Some(self.forecast?.step).filter(|&step| self.table[step].name == name)
    }

    pub(crate) fn named(&mut self, name: &str, caller: &Caller) -> StepId {
        let name = shortened(name);
        if let Some(&step) = self.by_name.get(name) {
            return step;
        }
        let role = if self.between_epochs { StepRole::BetweenEpochs } else { StepRole::Checkpoint };
        if self.checkpoints == MAX_CHECKPOINTS {
            self.note = Some(Note::TooManySteps(MAX_CHECKPOINTS));
            return self.step("other steps", role, || None);
        }
        self.checkpoints += 1;
        self.step(name, role, || caller.location())
    }

    #[inline]
    pub(crate) fn builtin(&mut self, builtin: Builtin) -> StepId {
        self.builtins[builtin as usize].unwrap_or_else(|| self.add_builtin(builtin))
    }

    #[cold]
    fn add_builtin(&mut self, builtin: Builtin) -> StepId {
        let (name, role) = match builtin {
            Builtin::Next => ("next", StepRole::Next),
            Builtin::End => ("end", StepRole::End),
            Builtin::BeforeLoop => ("before the loop", StepRole::BeforeLoop),
        };
        let at = self.loop_caller.location().filter(|_| role.is_in_loop());
        let step = self.step(name, role, || at);
        *self.builtins[builtin as usize].insert(step)
    }

    /// `None` for the running step, whose name is not known yet.
    #[inline]
    pub(crate) fn of(&mut self, origin: Origin) -> Option<StepId> {
        match origin {
            Origin::Step(step) => Some(step).filter(|&step| step < self.table.len()),
            Origin::BeforeLoop => Some(self.builtin(Builtin::BeforeLoop)),
            Origin::Thread(thread) => {
                let known = self.by_thread.get(thread.index()).copied().flatten();
                Some(known.unwrap_or_else(|| self.add_thread(thread)))
            }
            Origin::Request(account) => self.of_request(*self.of_hub.get(account)?),
            Origin::InFlight(step) => self.of_request(step),
            Origin::RunningStep | Origin::RunningRequest(_) => None,
        }
    }

    /// The checkpoint that requests were first seen to pass after the traffic's step `previous`.
    pub(super) fn follower_in_requests(&mut self, previous: Option<usize>) -> Option<StepId> {
        let previous = previous.and_then(|previous| self.of_request(previous));
        self.of_requests.iter().copied().find(|&step| self.table[step].after == previous)
    }

    /// The step to which the traffic has given this number.
    pub(super) fn of_request(&mut self, step: usize) -> Option<StepId> {
        match step {
            Ending::END => Some(self.builtin(Builtin::End)),
            Ending::NEXT => Some(self.builtin(Builtin::Next)),
            _ => self.of_requests.get(step - Ending::FIRST_CHECKPOINT).copied(),
        }
    }

    pub(super) fn add_of_request(&mut self, name: &str, caller: &Caller, after: Option<usize>) {
        let after = after.and_then(|after| self.of_request(after));
        let in_loop = (
            std::mem::replace(&mut self.previous, after),
            std::mem::take(&mut self.between_epochs),
        );
        let step = self.named(name, caller);
        (self.previous, self.between_epochs) = in_loop;
        self.of_requests.push(step);
        self.new_callers.push(*caller);
    }

    pub(super) fn add_account_of_hub(&mut self, step: usize) {
        self.of_hub.push(step);
    }

    /// Threads of one name are one step, so that work passed around a pool stays in one account.
    #[cold]
    fn add_thread(&mut self, thread: ThreadId) -> StepId {
        self.by_thread.resize(self.by_thread.len().max(thread.index() + 1), None);
        // A thread without a name has that of the process.
        let is_own = |name: &String| *name != self.program.get(..15).unwrap_or(&self.program);
        let name = thread.name().filter(is_own).filter(|_| self.thread_names < MAX_THREAD_NAMES);
        self.thread_names += usize::from(name.is_some());
        let name = format!("thread:{}", name.as_deref().unwrap_or("other"));
        let step = self.step(&name, StepRole::Thread, || None);
        *self.by_thread[thread.index()].insert(step)
    }

    fn step(
        &mut self,
        name: &str,
        role: StepRole,
        at: impl FnOnce() -> Option<Location>,
    ) -> StepId {
        self.by_name.get(name).copied().unwrap_or_else(|| {
            let after = self.previous.filter(|_| role.is_in_loop());
            self.table.push(Step { name: name.to_owned(), role, at: at(), after });
            self.by_name.insert(name.to_owned(), self.table.len() - 1);
            self.table.len() - 1
        })
    }
}
