//! The finder that users hold.

use std::fmt;

use leakfinder_recording::Outcome;

use crate::caller::Caller;
use crate::engine::Engine;
use crate::low_memory::LowMemoryCallback;
use crate::options::Options;
use crate::report::{Census, Report};
use crate::tracked::{Tracked, within};
use crate::watch::Watch;

/// Watches one loop, or one server's requests, for memory that they keep.
///
/// Iterations may run on any thread, and each thread may run those of one finder. While it is the
/// only finder, it also answers for the other threads, for `malloc` and for mappings.
///
/// If it is dropped without [`finish`](Self::finish), as on an early `?`, it prints the report of a
/// leak to stderr. See the [crate's page](crate) for an example.
pub struct LeakFinder {
    pub(crate) engine: Engine,
}

impl LeakFinder {
    /// Makes a finder with the default options. It measures from its first iteration on.
    ///
    /// ```
    /// let finder = leakfinder::LeakFinder::new();
    /// for _batch in finder.watch(0..100) {}
    /// println!("{}", finder.finish());
    /// ```
    #[must_use]
    pub fn new() -> Self {
        Self::with(Options::default(), None)
    }

    pub(crate) fn with(options: Options, on_low_memory: Option<LowMemoryCallback>) -> Self {
        Self { engine: Engine::new(options, on_low_memory) }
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
        Watch::new(&self.engine, items.into_iter(), Caller::here())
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
        self.engine.next_iteration(Caller::here());
    }

    /// Makes a future one iteration, on whichever threads it is polled.
    ///
    /// Such iterations may overlap, and [`checkpoint!`](crate::checkpoint) in one ends a step of its own. It ends
    /// when the future completes or is dropped, and only what it leaves behind then can be a leak.
    /// Within another of this finder's iterations, it is a part of that.
    ///
    /// ```
    /// use leakfinder::{LeakFinder, checkpoint};
    ///
    /// async fn handle(text: String) -> usize {
    ///     let words: Vec<_> = text.split(' ').collect();
    ///     checkpoint!("parse");
    ///     words.len()
    /// }
    ///
    /// async fn serve(finder: &LeakFinder, text: String) -> usize {
    ///     finder.track(handle(text)).await
    /// }
    /// ```
    #[track_caller]
    pub fn track<F: IntoFuture>(&self, future: F) -> Tracked<F::IntoFuture> {
        Tracked::new(future.into_future(), self.engine.request(Caller::here(), None))
    }

    /// Runs a closure as one iteration, as [`track`](Self::track) does a future.
    ///
    /// ```
    /// let finder = leakfinder::LeakFinder::new();
    /// std::thread::scope(|scope| {
    ///     for _worker in 0..4 {
    ///         scope.spawn(|| (0..10).map(|job| finder.iteration(|| job * 2)).sum::<u32>());
    ///     }
    /// });
    /// assert_eq!(finder.finish().findings().iterations, 40);
    /// ```
    #[track_caller]
    pub fn iteration<T>(&self, work: impl FnOnce() -> T) -> T {
        let mut request = self.engine.request(Caller::here(), None);
        let result = within(&mut request, work);
        request.set_outcome(Outcome::Completed);
        result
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
        self.engine.report()
    }

    /// Counts the live tensors by line and candle op, and all other live memory by step.
    ///
    /// The latest census is also a part of the report.
    ///
    /// ```
    /// let finder = leakfinder::LeakFinder::new();
    /// for step in finder.watch(0..10) {
    ///     if step == 5 {
    ///         println!("{}", finder.census());
    ///     }
    /// }
    /// ```
    #[must_use]
    pub fn census(&self) -> Census {
        Census(self.engine.census())
    }

    /// All live memory by stack, as a gzipped pprof profile. It needs the feature `pprof`.
    ///
    /// The first call reads the program's symbols, so make it from a thread that may block. The
    /// profile is empty if the finder is switched off.
    ///
    /// ```
    /// let finder = leakfinder::LeakFinder::new();
    /// let body: Vec<u8> = finder.pprof();
    /// assert!(body.starts_with(b"\x1f\x8b"));
    /// ```
    #[cfg(feature = "pprof")]
    #[must_use]
    pub fn pprof(&self) -> Vec<u8> {
        let mut gzipped = Vec::new();
        // Writing to a vector cannot fail.
        _ = leakfinder_report::pprof(self.engine.profile().as_deref(), &mut gzipped);
        gzipped
    }

    /// Stops watching, completes the recording if there is one, and gives the final report.
    ///
    /// ```
    /// let finder = leakfinder::LeakFinder::new();
    /// for _batch in finder.watch(0..100) {}
    /// let report = finder.finish();
    /// println!("{report}"); // one screen
    /// println!("{report:#}"); // with all the evidence
    /// ```
    #[must_use = "the report is printed only if the finder is dropped instead"]
    pub fn finish(self) -> Report {
        self.engine.finish()
    }
}

impl Default for LeakFinder {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for LeakFinder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LeakFinder").field("on", &self.engine.is_on()).finish_non_exhaustive()
    }
}

/// Runs `iteration` the given number of times, and panics with the report unless that is shown not to leak.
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
