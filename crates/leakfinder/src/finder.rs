//! The finder that users hold.

use std::fmt;
use std::sync::Arc;

use leakfinder_analysis::Verdict;
use leakfinder_probe::OwnMemory;
use leakfinder_probe::os::SpareStack;
use leakfinder_recording::Gap;
use leakfinder_report::{Findings, nothing_measured};

use crate::binding::Binding;
use crate::caller::Caller;
use crate::notice::{self, LowMemoryCallback};
use crate::options::Options;
use crate::report::{Census, Report};
use crate::session::Session;
use crate::watch::Watch;

/// Watches one loop for memory that it keeps.
///
/// A finder belongs to the thread of its first iteration, and each thread may run one. While it is
/// the only finder, it also answers for the other threads, for `malloc` and for mappings.
///
/// If it is dropped without [`finish`](Self::finish), as on an early `?`, it prints the report of a
/// leak to stderr. See the [crate's page](crate) for an example.
pub struct LeakFinder {
    /// `None` when `LEAKFINDER=off`.
    binding: Option<Arc<Binding>>,
}

impl LeakFinder {
    /// Makes a finder with the default options.
    #[must_use]
    pub fn new() -> Self {
        Self::with(Options::default(), None)
    }

    pub(crate) fn with(options: Options, on_low_memory: Option<LowMemoryCallback>) -> Self {
        let _own = OwnMemory::enter();
        let (mut parts, mut binding) = (Some((options, on_low_memory)), None);
        let mut make = || {
            let Some((options, on_low_memory)) = parts.take() else { return };
            binding =
                options.with_environment().map(|options| Binding::new(options, on_low_memory));
        };
        if !SpareStack::default().run(&mut make) {
            make();
        }
        Self { binding }
    }

    /// Wraps the loop's iterator, so that each item begins an iteration.
    ///
    /// It may be called again for each epoch: the numbering goes on, and the code between epochs
    /// is watched too. Inside another `watch` it counts no iterations.
    ///
    /// ```
    /// let finder = leakfinder::LeakFinder::new();
    /// for _epoch in 0..3 {
    ///     for _batch in finder.watch(0..10) {}
    /// }
    /// assert_eq!(finder.finish().findings().iterations, 30);
    /// ```
    #[track_caller]
    pub fn watch<I: IntoIterator>(&self, items: I) -> Watch<'_, I::IntoIter> {
        Watch::new(self.binding.as_ref(), items.into_iter(), Caller::here())
    }

    /// Begins an iteration of a loop that has no iterator. Call it first thing in each.
    ///
    /// ```
    /// let finder = leakfinder::LeakFinder::new();
    /// let mut loss = 1.0;
    /// while loss > 0.1 {
    ///     finder.next_iteration();
    ///     loss /= 2.0;
    /// }
    /// assert_eq!(finder.finish().findings().iterations, 4);
    /// ```
    #[track_caller]
    pub fn next_iteration(&self) {
        self.next_iteration_at(Caller::here());
    }

    pub(crate) fn next_iteration_at(&self, caller: Caller) {
        if let Some(binding) = self.binding.as_ref().filter(|binding| binding.claim_thread()) {
            binding.handle.with(|session| session.next_iteration(caller));
        }
    }

    /// The report so far. The loop can go on afterwards.
    ///
    /// ```
    /// let finder = leakfinder::LeakFinder::new();
    /// for step in finder.watch(1..=100) {
    ///     if step % 50 == 0 {
    ///         println!("so far: {}", finder.report().verdict());
    ///     }
    /// }
    /// ```
    #[must_use]
    pub fn report(&self) -> Report {
        self.report_of(Session::report)
    }

    fn report_of(&self, findings: fn(&mut Session) -> Findings) -> Report {
        let report = self.binding.as_ref().ok_or(Gap::SwitchedOff).and_then(|binding| {
            let why = if binding.handle.is_inherited() { Gap::Forked } else { Gap::InternalError };
            binding.handle.with(|session| Report::new(findings(session))).ok_or(why)
        });
        let _own = OwnMemory::enter();
        report.unwrap_or_else(|gap| Report::new(nothing_measured(&gap)))
    }

    /// Counts the live tensors by line and candle op, and all other live memory by step.
    ///
    /// Lines need [`Builder::census`](crate::Builder::census). The latest census is also a part of the report.
    ///
    /// ```
    /// let finder = leakfinder::LeakFinder::builder().census(true).build();
    /// for step in finder.watch(0..10) {
    ///     if step == 5 {
    ///         println!("{}", finder.census());
    ///     }
    /// }
    /// ```
    #[must_use]
    pub fn census(&self) -> Census {
        let census = self.binding.as_ref().and_then(|binding| binding.handle.with(Session::census));
        Census(census.unwrap_or_default())
    }

    /// Stops watching, completes the recording if there is one, and gives the final report.
    #[must_use = "the report is printed only if the finder is dropped instead"]
    pub fn finish(self) -> Report {
        self.conclude(Session::finish).unwrap_or_else(|| self.report())
    }

    /// The final report, the first time that it is asked for.
    fn conclude(&self, findings: fn(&mut Session) -> Findings) -> Option<Report> {
        let _own = OwnMemory::enter();
        let binding = self.binding.as_ref().filter(|binding| binding.retire())?;
        let report = self.report_of(findings);
        binding.handle.close_journal();
        binding.leave();
        notice::emit_findings(report.findings());
        Some(report)
    }
}

impl Default for LeakFinder {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for LeakFinder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LeakFinder").field("on", &self.binding.is_some()).finish_non_exhaustive()
    }
}

impl Drop for LeakFinder {
    fn drop(&mut self) {
        let _own = OwnMemory::enter();
        let alarming = |report: &Report| {
            report.verdict() == Verdict::Leak || report.findings().out_of_memory.is_some()
        };
        if let Some(report) = self.conclude(Session::abandon).filter(alarming) {
            notice::report_to_stderr(report.findings());
        }
    }
}

/// Runs `iteration` so many times, and panics with the report unless that is shown not to leak.
///
/// It judges only heap and device memory born on this thread, so other tests may run in parallel.
/// It needs the [`Allocator`](crate::Allocator), and 100 iterations are enough as a rule.
///
/// ```
/// #[global_allocator]
/// static ALLOC: leakfinder::Allocator = leakfinder::Allocator::system();
///
/// # fn main() {
/// let mut last = Vec::new();
/// leakfinder::assert_no_leak(100, |step| last = vec![step; 1000]);
/// # }
/// ```
///
/// # Panics
/// As [`Report::assert_no_leak`] does.
#[track_caller]
pub fn assert_no_leak(iterations: u64, iteration: impl FnMut(u64)) {
    let options = Options { this_thread_only: true, warn: false, ..Options::default() };
    let finder = LeakFinder::with(options, None);
    finder.watch(0..iterations).for_each(iteration);
    finder.finish().assert_no_leak();
}
