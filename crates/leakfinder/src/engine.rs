//! All that the API asks of a finder. With the feature `off`, `off.rs` takes its place.

mod attendant;
mod binding;
mod bisect;
mod budget;
#[cfg(test)]
mod fixtures;
mod handle;
mod journal;
mod limits;
mod meter;
#[cfg(feature = "metrics")]
mod metrics;
mod monitor;
mod notice;
mod own_thread;
mod pace;
mod population;
mod request;
mod search;
mod session;
mod spare;
mod step_table;
mod surplus_watch;
mod ticker;
mod traffic;

use std::sync::Arc;

pub use leakfinder_probe::Allocator;
use leakfinder_probe::os::SpareStack;
use leakfinder_probe::{OwnMemory, scrub_stack, watch_forks};
use leakfinder_recording::{Census, Gap, Outcome};
use leakfinder_report::{Findings, nothing_measured};

pub(crate) use self::binding::any_bound;
use self::binding::{Binding, Seat};
use self::bisect::{Exit, Remaining};
pub(crate) use self::request::Request;
use self::session::Session;
use self::traffic::{Ending, Work, running};
use crate::caller::Caller;
use crate::low_memory::LowMemoryCallback;
use crate::options::Options;
use crate::report::Report;

/// `None` when `LEAKFINDER=off`.
pub(crate) struct Engine(Option<Arc<Binding>>);

/// Ends a step of this thread's request or loop. Returns whether to cut the iteration here.
#[inline]
pub(crate) fn checkpoint(caller: &Caller, name: &str, fields: &[(&str, f64)]) -> bool {
    if running::is_any() && checkpoint_in_lane(Ending::Checkpoint(name, caller), fields) {
        return false;
    }
    binding::with_current(|session| session.checkpoint(caller, name, fields)).unwrap_or(false)
}

/// Returns whether the thread is in a lane.
#[inline(never)]
fn checkpoint_in_lane(ending: Ending<'_>, fields: &[(&str, f64)]) -> bool {
    let is_in_lane = running::with_innermost(|work| work.checkpoint(ending, fields)).is_some();
    scrub_stack();
    is_in_lane
}

#[cfg(feature = "layer")]
pub(crate) fn is_in_request() -> bool {
    running::is_any()
}

#[cold]
fn end_guests_iteration(binding: &Binding) {
    let ended = running::with_innermost(|work| work.end(Outcome::Completed));
    if let Some(iterations) = ended.flatten() {
        binding.request_ended(iterations);
    }
}

impl Engine {
    pub(crate) fn new(options: Options, on_low_memory: Option<LowMemoryCallback>) -> Self {
        watch_forks();
        let _own = OwnMemory::enter();
        let ticks = options.ticks;
        let (mut parts, mut binding) = (Some((options, on_low_memory)), None);
        let mut make = || {
            let Some((options, on_low_memory)) = parts.take() else { return };
            binding =
                options.with_environment().map(|options| Binding::new(options, on_low_memory));
        };
        if !SpareStack::default().run(&mut make) {
            make();
        }
        if let Some((binding, ticks)) = binding.as_ref().zip(ticks) {
            ticker::start(binding, ticks);
        }
        Self(binding)
    }

    pub(crate) fn is_on(&self) -> bool {
        self.0.is_some()
    }

    /// `None` if the loop counts no iterations.
    pub(crate) fn enter_loop(&self, caller: Caller) -> Option<Loop<'_>> {
        let binding = self.0.as_ref()?;
        let counts = binding.seat()? == Seat::AmongRequests
            || binding.handle.with(|s| s.enter_loop(caller))?;
        counts.then_some(Loop(binding))
    }

    pub(crate) fn next_iteration(&self, caller: Caller) {
        let Some((binding, seat)) =
            self.0.as_ref().and_then(|binding| Some((binding, binding.seat()?)))
        else {
            return;
        };
        if seat != Seat::First {
            end_guests_iteration(binding);
            running::with_innermost(Work::begin_iteration);
        }
        if seat != Seat::AmongRequests {
            binding.handle.with(|session| session.next_iteration(caller));
        }
    }

    pub(crate) fn request(&self, caller: Caller, route: Option<&str>) -> Request {
        Request::new(self.0.as_ref(), caller, route)
    }

    pub(crate) fn report(&self) -> Report {
        self.report_of(Session::report)
    }

    fn report_of(&self, findings: fn(&mut Session) -> Findings) -> Report {
        let report = self.0.as_ref().ok_or(Gap::SwitchedOff).and_then(|binding| {
            let why = if binding.handle.is_inherited() { Gap::Forked } else { Gap::InternalError };
            binding.handle.with(|session| Report::new(findings(session))).ok_or(why)
        });
        let _own = OwnMemory::enter();
        report.unwrap_or_else(|gap| Report::new(nothing_measured(&gap)))
    }

    pub(crate) fn census(&self) -> Census {
        self.0.as_ref().and_then(|binding| binding.handle.with(Session::census)).unwrap_or_default()
    }

    #[cfg(feature = "pprof")]
    pub(crate) fn profile(&self) -> Option<Arc<leakfinder_recording::Profile>> {
        self.0.as_ref()?.handle.with(Session::profile)?
    }

    pub(crate) fn finish(self) -> Report {
        self.conclude(Session::finish).unwrap_or_else(|| self.report())
    }

    /// The final report, the first time that it is asked for.
    fn conclude(&self, findings: fn(&mut Session) -> Findings) -> Option<Report> {
        let _own = OwnMemory::enter();
        let binding = self.0.as_ref().filter(|binding| binding.retire())?;
        let report = self.report_of(findings);
        binding.handle.close_journal();
        binding.leave();
        notice::emit_findings(report.findings());
        Some(report)
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        let _own = OwnMemory::enter();
        let is_reported =
            self.0.as_ref().and_then(|binding| binding.handle.with(Session::is_reported));
        let alarming =
            |report: &Report| is_reported != Some(true) && session::is_alarming(report.findings());
        if let Some(report) = self.conclude(Session::abandon).filter(alarming) {
            notice::report_to_stderr(report.findings());
        }
    }
}

/// A loop that counts iterations, on whichever thread it is driven.
#[derive(Clone, Copy)]
pub(crate) struct Loop<'a>(&'a Arc<Binding>);

impl Loop<'_> {
    pub(crate) fn end_iteration(self, remaining: Remaining) {
        let seat = self.0.seat();
        if seat.is_some_and(|seat| seat != Seat::First) {
            end_guests_iteration(self.0);
        }
        if seat != Some(Seat::AmongRequests) {
            self.0.handle.with(|session| session.end_iteration(remaining));
        }
    }

    /// Returns whether to cut the iteration before its body.
    pub(crate) fn after_next(self) -> bool {
        let seat = self.0.seat();
        if seat.is_some_and(|seat| seat != Seat::First) {
            running::with_innermost(Work::begin_iteration);
            checkpoint_in_lane(Ending::Next, &[]);
        }
        seat != Some(Seat::AmongRequests) && self.0.handle.with(Session::after_next) == Some(true)
    }

    pub(crate) fn leave(self, is_exhausted: bool) {
        let exit = match is_exhausted {
            true => Exit::Exhausted,
            false if std::thread::panicking() => Exit::Panicked,
            false => Exit::Left,
        };
        self.0.handle.with(|session| session.leave_loop(exit));
    }
}
