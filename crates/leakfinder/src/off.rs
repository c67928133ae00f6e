//! Stands in for `engine.rs` with the feature `off`. It does nothing, and uses no probe.

use std::convert::Infallible;
use std::marker::PhantomData;

pub use leakfinder_probe::Forwarder as Allocator;
use leakfinder_recording::{Census, Gap, Outcome};
use leakfinder_report::nothing_measured;

use crate::caller::Caller;
use crate::low_memory::LowMemoryCallback;
use crate::options::Options;
use crate::report::Report;

#[inline(always)]
pub(crate) fn any_bound() -> bool {
    false
}

#[inline(always)]
pub(crate) fn checkpoint(_: &Caller, _: &str, _: &[(&str, f64)]) -> bool {
    false
}

#[cfg(feature = "layer")]
pub(crate) fn is_in_request() -> bool {
    false
}

pub(crate) struct Engine;

impl Engine {
    #[inline]
    pub(crate) fn new(_: Options, _: Option<LowMemoryCallback>) -> Self {
        Self
    }

    pub(crate) fn is_on(&self) -> bool {
        false
    }

    #[inline]
    pub(crate) fn enter_loop(&self, _: Caller) -> Option<Loop<'_>> {
        None
    }

    #[inline]
    pub(crate) fn next_iteration(&self, _: Caller) {}

    #[inline]
    pub(crate) fn request(&self, _: Caller, _: Option<&str>) -> Request {
        Request
    }

    pub(crate) fn report(&self) -> Report {
        Report::new(nothing_measured(&Gap::CompiledOut))
    }

    pub(crate) fn census(&self) -> Census {
        Census::default()
    }

    #[cfg(feature = "pprof")]
    pub(crate) fn profile(&self) -> Option<std::sync::Arc<leakfinder_recording::Profile>> {
        None
    }

    pub(crate) fn finish(self) -> Report {
        self.report()
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Loop<'a>(Infallible, PhantomData<&'a Engine>);

impl Loop<'_> {
    pub(crate) fn end_iteration(self, _: (usize, Option<usize>)) {}

    pub(crate) fn after_next(self) -> bool {
        match self.0 {}
    }

    pub(crate) fn leave(self, _: bool) {}
}

#[derive(Default)]
pub(crate) struct Request;

impl Request {
    #[inline]
    pub(crate) fn part_of_current() -> Self {
        Self
    }

    #[inline]
    pub(crate) fn enter(&mut self) {}

    #[inline]
    pub(crate) fn leave(&mut self) {}

    #[inline]
    pub(crate) fn set_outcome(&mut self, _: Outcome) {}
}
