//! The table of steps. A finder's loop and its requests share it, so a step has one number everywhere.

mod forecasts;

use std::sync::{Arc, Mutex};

use leakfinder_recording::{Location, Note, Step, StepId, StepRole};
use rustc_hash::FxHashMap;

pub(crate) use self::forecasts::Forecasts;
use crate::caller::Caller;
use crate::engine::limits::{MAX_CHECKPOINTS, shortened};

/// No other lock is taken while this one is held.
pub(crate) type SharedStepTable = Arc<Mutex<StepTable>>;

/// A step that no checkpoint names.
#[derive(Clone, Copy)]
pub(crate) enum Builtin {
    Next,
    End,
    BeforeLoop,
}

/// Numbers steps in the order in which they are first seen. A step never changes once it is added.
///
/// Where a method takes `after`, that is the step which ended before this one in its iteration.
#[derive(Default)]
pub(crate) struct StepTable {
    steps: Vec<Step>,
    by_name: FxHashMap<String, StepId>,
    checkpoints: usize,
    note: Option<Note>,
    /// The place of the loop, which is also that of the steps `next` and `end`.
    loop_caller: Caller,
}

impl StepTable {
    pub(crate) fn new(loop_caller: Caller) -> Self {
        Self { loop_caller, ..Self::default() }
    }

    pub(crate) fn steps(&self) -> &[Step] {
        &self.steps
    }

    pub(crate) fn take_note(&mut self) -> Option<Note> {
        self.note.take()
    }

    /// The step that a checkpoint of this name ends. Names beyond the limit share one step.
    pub(crate) fn checkpoint(
        &mut self,
        name: &str,
        caller: &Caller,
        role: StepRole,
        after: Option<StepId>,
    ) -> StepId {
        let name = shortened(name);
        if let Some(&step) = self.by_name.get(name) {
            return step;
        }
        if self.checkpoints == MAX_CHECKPOINTS {
            self.note = Some(Note::TooManySteps(MAX_CHECKPOINTS));
            return self.find_or_add("other steps", role, || None, after);
        }
        self.checkpoints += 1;
        self.find_or_add(name, role, || caller.location(), after)
    }

    pub(crate) fn builtin(&mut self, builtin: Builtin, after: Option<StepId>) -> StepId {
        let caller = self.loop_caller;
        match builtin {
            Builtin::Next => {
                self.find_or_add(Step::NEXT, StepRole::Next, || caller.location(), after)
            }
            Builtin::End => self.find_or_add(Step::END, StepRole::End, || caller.location(), after),
            Builtin::BeforeLoop => {
                self.find_or_add("before the loop", StepRole::BeforeLoop, || None, None)
            }
        }
    }

    /// The step that stands for all threads of this name.
    pub(crate) fn thread(&mut self, name: &str) -> StepId {
        self.find_or_add(&format!("thread:{name}"), StepRole::Thread, || None, None)
    }

    /// The step that stands for the requests of a route that stay open and keep growing.
    pub(crate) fn open_requests(&mut self, route: Option<&str>) -> StepId {
        let name = route.map_or("open request".to_owned(), |route| format!("open:{route}"));
        self.find_or_add(&name, StepRole::OpenRequest, || None, None)
    }

    fn find_or_add(
        &mut self,
        name: &str,
        role: StepRole,
        at: impl FnOnce() -> Option<Location>,
        after: Option<StepId>,
    ) -> StepId {
        if let Some(&step) = self.by_name.get(name) {
            return step;
        }
        let step = self.steps.len();
        self.steps.push(Step { name: name.to_owned(), role, at: at(), after });
        self.by_name.insert(name.to_owned(), step);
        step
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_checkpoint_that_is_named_like_a_built_in_step_shares_it() {
        let (mut table, caller) = (StepTable::default(), Caller::default());
        let next = table.builtin(Builtin::Next, None);
        assert_eq!(table.checkpoint(Step::NEXT, &caller, StepRole::Checkpoint, None), next);
        let end = table.checkpoint(Step::END, &caller, StepRole::Checkpoint, None);
        assert_eq!(table.builtin(Builtin::End, None), end);
    }

    #[test]
    fn names_beyond_the_limit_share_one_step() {
        let mut table = StepTable::default();
        let mut number =
            |name: &str| table.checkpoint(name, &Caller::default(), StepRole::Checkpoint, None);
        for step in 0..MAX_CHECKPOINTS {
            assert_eq!(number(&format!("layer{step}")), step);
        }
        assert_eq!(number("one more"), MAX_CHECKPOINTS);
        assert_eq!(number("two more"), MAX_CHECKPOINTS);
        assert_eq!(number("layer7"), 7);
        assert_eq!(table.take_note(), Some(Note::TooManySteps(MAX_CHECKPOINTS)));
    }
}
