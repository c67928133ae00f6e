//! A piece of work that may run in several stretches, on any thread.

use std::sync::Arc;

use leakfinder_probe::scrub_stack;
use leakfinder_recording::Outcome;

use crate::caller::Caller;
use crate::engine::binding::{self, Binding};
use crate::engine::session::Session;
use crate::engine::traffic::Work;
use crate::engine::traffic::running::{self, Ticket};

/// It ends when it is dropped.
#[derive(Default)]
pub(crate) struct Request {
    /// `None` for work that was handed off, which is no iteration.
    binding: Option<Arc<Binding>>,
    /// `None` while it runs, and if nothing watches it.
    work: Option<Box<Work>>,
    ticket: Option<Ticket>,
    has_started: bool,
    /// Without one, it was cancelled.
    outcome: Option<Outcome>,
}

impl Request {
    pub(super) fn new(binding: Option<&Arc<Binding>>, caller: Caller, route: Option<&str>) -> Self {
        let work = binding
            .and_then(|binding| binding.serve(caller))
            .map(|traffic| Work::request(traffic, route));
        Self { binding: binding.cloned(), work, ticket: None, has_started: false, outcome: None }
    }

    /// A part of the iteration and the step that this thread is running.
    pub(crate) fn part_of_current() -> Self {
        let of_loop = || binding::current()?.handle.with(Session::hand_off)?;
        let handoff =
            binding::any_bound().then(|| running::with_innermost(Work::hand_off).or_else(of_loop));
        let mut request = Self::default();
        request.work = handoff.flatten().map(Work::handed_off);
        request
    }

    /// Charges this thread's memory and checkpoints to it, until it [`leave`](Self::leave)s.
    pub(crate) fn enter(&mut self) {
        if !std::mem::replace(&mut self.has_started, true) {
            let is_nested =
                |work: &mut Box<Work>| self.binding.is_some() && running::surrounds(work);
            if let Some(nested) = self.work.take_if(is_nested) {
                nested.withdraw();
            } else if let Some(work) = &mut self.work {
                work.start();
            }
        }
        if self.work.is_some() {
            self.ticket = running::enter(&mut self.work);
            scrub_stack();
        }
    }

    pub(crate) fn leave(&mut self) {
        if let Some(work) = self.ticket.and_then(running::leave) {
            (self.work, self.ticket) = (Some(work), None);
        }
    }

    /// The first outcome stands.
    pub(crate) fn set_outcome(&mut self, outcome: Outcome) {
        self.outcome.get_or_insert(outcome);
    }
}

impl Drop for Request {
    fn drop(&mut self) {
        self.leave();
        let Some(work) = self.work.take() else { return };
        let ended = work.finish(self.outcome.unwrap_or(Outcome::Cancelled));
        if let Some((binding, iterations)) = self.binding.as_ref().zip(ended) {
            binding.request_ended(iterations);
        }
    }
}
