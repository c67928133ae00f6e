//! The work that this thread is running, so that a checkpoint finds it.

use std::cell::{Cell, RefCell};
use std::sync::Arc;

use leakfinder_probe::{Entered, OwnMemory};
use leakfinder_recording::Outcome;

use super::shared::Traffic;
use super::work::Work;

/// Innermost last.
#[derive(Default)]
struct Stack(Vec<(Box<Work>, Option<Entered>)>);

thread_local! {
    static STACK: RefCell<Stack> = RefCell::default();
    /// It has no destructor, so a loop's checkpoint can afford to ask.
    static IS_RUNNING: Cell<bool> = const { Cell::new(false) };
}

/// Tells which work to take off the thread again.
#[derive(Clone, Copy)]
pub(crate) struct Ticket(usize);

impl Ticket {
    fn of(work: &Work) -> Self {
        Self(std::ptr::from_ref(work).addr())
    }
}

fn with_stack<T>(action: impl FnOnce(&mut Vec<(Box<Work>, Option<Entered>)>) -> T) -> Option<T> {
    let _own = OwnMemory::enter();
    let run = |stack: &RefCell<Stack>| {
        let stack = &mut stack.try_borrow_mut().ok()?.0;
        let result = action(stack);
        IS_RUNNING.set(!stack.is_empty());
        Some(result)
    };
    STACK.try_with(run).ok()?
}

#[inline]
pub(crate) fn is_any() -> bool {
    IS_RUNNING.get()
}

/// Runs `action` on the innermost work, unless its finder has stopped and it was only a guest.
pub(crate) fn with_innermost<T>(action: impl FnOnce(&mut Work) -> T) -> Option<T> {
    is_any().then(|| {
        with_stack(|stack| {
            // A forked child is no part of its parent's requests, whose locks may be held for good.
            while let Some((work, entered)) = stack.pop_if(|(work, _)| work.traffic.is_inherited())
            {
                drop(entered);
                std::mem::forget(work);
            }
            stack.pop_if(|(work, _)| work.is_guest() && work.traffic.with(|_| ()).is_none());
            stack.last_mut().map(|(work, _)| action(work))
        })
    })??
}

/// Whether the thread is within a request of the same finder as `work`.
pub(crate) fn surrounds(work: &Work) -> bool {
    with_innermost(|outer| !outer.is_guest() && Arc::ptr_eq(&outer.traffic, &work.traffic))
        == Some(true)
}

/// Makes the thread a guest of `traffic`, and returns `false` if it is running other work.
pub(crate) fn become_guest(traffic: &Arc<Traffic>) -> bool {
    let is_guest = with_innermost(|work| work.is_guest() && Arc::ptr_eq(&work.traffic, traffic));
    is_guest.unwrap_or_else(|| enter(&mut Some(Work::guest(traffic))).is_some())
}

/// Takes the work out of its place and has the thread run it, unless the thread is ending.
pub(crate) fn enter(place: &mut Option<Box<Work>>) -> Option<Ticket> {
    with_stack(|stack| {
        let work = place.take()?;
        let (ticket, entered) = (Ticket::of(&work), work.enter());
        stack.push((work, entered));
        Some(ticket)
    })?
}

/// Gives the work back, if this thread has it. Spans may be left in any order.
pub(crate) fn leave(ticket: Ticket) -> Option<Box<Work>> {
    with_stack(|stack| {
        let index = stack.iter().rposition(|(work, _)| Ticket::of(work).0 == ticket.0)?;
        stack[index..].iter_mut().rev().for_each(|(_, entered)| *entered = None);
        let (work, _) = stack.remove(index);
        stack[index..].iter_mut().for_each(|(work, entered)| *entered = work.enter());
        Some(work)
    })?
}

impl Drop for Stack {
    fn drop(&mut self) {
        IS_RUNNING.set(false);
        while let Some((mut work, entered)) = self.0.pop() {
            drop(entered);
            work.end(Outcome::Completed);
        }
    }
}
