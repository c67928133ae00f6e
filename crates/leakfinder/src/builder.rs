//! Sets the options of a finder.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use leakfinder_recording::{Bound, BoundAt};

use crate::caller::Caller;
use crate::finder::LeakFinder;
use crate::low_memory::{LowMemory, LowMemoryCallback};
use crate::options::{Options, Ticks};

/// A faster clock would keep a core busy with readings.
const SHORTEST_TICK: Duration = Duration::from_millis(1);

/// Sets up a [`LeakFinder`].
///
/// ```
/// let finder = leakfinder::LeakFinder::builder()
///     .tolerance(0)
///     .bound("replay", 512 << 20)
///     .build();
/// # drop(finder);
/// ```
#[must_use]
#[derive(Default)]
pub struct Builder {
    options: Options,
    on_low_memory: Option<LowMemoryCallback>,
}

impl LeakFinder {
    /// Begins to set up a finder with other options. [`Builder`] has an example for each.
    pub fn builder() -> Builder {
        Builder::default()
    }
}

impl Builder {
    /// Growth below this many bytes per iteration is minor, and no leak.
    ///
    /// Without this call the tolerance is 1 KiB, and slower growth is a leak too once it has built up
    /// 64 MiB, or 4 MiB at a pace that would fill memory within a day.
    ///
    /// ```
    /// # #[global_allocator]
    /// # static ALLOC: leakfinder::Allocator = leakfinder::Allocator::system();
    /// # use leakfinder::{LeakFinder, Verdict, checkpoint};
    /// # fn main() {
    /// let finder = LeakFinder::builder().tolerance(0).build();
    /// let mut names = Vec::new();
    /// for step in finder.watch(0..100) {
    ///     names.push(format!("step {step:04}"));
    ///     checkpoint!("log");
    /// }
    /// assert_eq!(finder.finish().verdict(), Verdict::Leak);
    /// # }
    /// ```
    pub fn tolerance(mut self, bytes_per_iteration: u64) -> Self {
        self.options.tolerance = Some(bytes_per_iteration);
        self
    }

    /// Watches a program that has no loop or requests to mark. Each `period` is an iteration, from
    /// [`build`](Self::build) until the finder is finished or dropped.
    ///
    /// It watches all threads, whatever [`this_thread_only`](Self::this_thread_only) says. A verdict
    /// takes 20 ticks. A period under a millisecond counts as one millisecond.
    ///
    /// ```
    /// # fn serve() {}
    /// let period = std::time::Duration::from_secs(1);
    /// let _finder = leakfinder::LeakFinder::builder().every(period).build();
    /// serve(); // a leak is warned of on stderr
    /// ```
    #[track_caller]
    pub fn every(mut self, period: Duration) -> Self {
        let ticks = Ticks { period: period.max(SHORTEST_TICK), caller: Caller::here() };
        self.options.ticks = Some(ticks);
        self
    }

    /// How often to look for growth while the loop runs. The default is every 20 iterations.
    ///
    /// Large growth is noticed at once, whatever this is. 0 counts as 1.
    ///
    /// ```
    /// // Iterations take minutes, so look after each.
    /// let finder = leakfinder::LeakFinder::builder().predict_every(1).build();
    /// for _batch in finder.watch(0..30) {}
    /// ```
    pub fn predict_every(mut self, iterations: u64) -> Self {
        self.options.predict_every = iterations.max(1);
        self
    }

    /// Also reports the growth per iteration, its total and the memory in use at each look.
    ///
    /// ```
    /// let finder = leakfinder::LeakFinder::builder().verbose(true).build();
    /// for _batch in finder.watch(0..40) {} // prints after iterations 20 and 40
    /// ```
    pub fn verbose(mut self, verbose: bool) -> Self {
        self.options.verbose = verbose;
        self
    }

    /// Declares that `step` may keep up to `bytes`, as a replay buffer does.
    ///
    /// A buffer that is still filling cannot be told from a leak in any other way. `step` is the
    /// one that the report names, which under [`#[steps]`](crate::steps) is a statement.
    ///
    /// ```
    /// # #[global_allocator]
    /// # static ALLOC: leakfinder::Allocator = leakfinder::Allocator::system();
    /// # use leakfinder::{LeakFinder, Verdict, checkpoint};
    /// # fn main() {
    /// let finder = LeakFinder::builder().bound("replay", 1 << 20).build();
    /// let mut replay = Vec::new();
    /// for step in finder.watch(0..100) {
    ///     replay.push(vec![step; 1000]);
    ///     checkpoint!("replay");
    /// }
    /// assert_eq!(finder.finish().verdict(), Verdict::NoLeak);
    /// # }
    /// ```
    pub fn bound(mut self, step: impl Into<String>, bytes: u64) -> Self {
        self.options.bounds.push(Bound { step: step.into(), bytes });
        self
    }

    /// Declares that what is kept at one place in the source may grow to `bytes`.
    ///
    /// `place` is the end of a file's path, with or without a line. It may be the line that the report
    /// names in your code, or any of the calls that go on from there inside dependencies. So it can
    /// excuse one cache of a model, where [`bound`](Self::bound) would excuse the whole step.
    ///
    /// ```
    /// let finder = leakfinder::LeakFinder::builder().bound_at("bpe/model.rs:583", 8 << 20).build();
    /// # drop(finder);
    /// ```
    pub fn bound_at(mut self, place: impl Into<String>, bytes: u64) -> Self {
        self.options.bounds_at.push(BoundAt { place: place.into(), bytes });
        self
    }

    /// Adds a census to the final report, unless [`LeakFinder::census`] has been called.
    ///
    /// ```
    /// let finder = leakfinder::LeakFinder::builder().census(true).build();
    /// for _batch in finder.watch(0..10) {}
    /// assert!(finder.finish().findings().census.is_some());
    /// ```
    pub fn census(mut self, census: bool) -> Self {
        self.options.census = census;
        self
    }

    /// Writes a recording to a file, or to a new file in a folder. `LEAKFINDER_OUT` overrides it.
    ///
    /// ```
    /// let name = format!("train-{}.jsonl", std::process::id());
    /// let path = std::env::temp_dir().join(name);
    /// let finder = leakfinder::LeakFinder::builder().record_to(&path).build();
    /// for _batch in finder.watch(0..10) {}
    /// drop(finder);
    /// assert!(path.is_file());
    /// # std::fs::remove_file(path).unwrap();
    /// ```
    pub fn record_to(mut self, path: impl Into<PathBuf>) -> Self {
        self.options.record_to = Some(path.into());
        self
    }

    /// Proves the leaking step by cutting iterations short at the loop's cut points.
    ///
    /// A cut loop is not real training, so **do not keep the model**. Unlike `leakfinder bisect`,
    /// this lets the program go on when the search ends.
    ///
    /// ```
    /// # #[global_allocator]
    /// # static ALLOC: leakfinder::Allocator = leakfinder::Allocator::system();
    /// # use leakfinder::{LeakFinder, Verdict, checkpoint};
    /// # fn main() {
    /// let finder = LeakFinder::builder().bisect(true).build();
    /// let mut history = Vec::new();
    /// for step in finder.watch(0..2000) {
    ///     let batch = vec![step; 1000];
    ///     checkpoint!("load", cut: continue);
    ///     history.push(batch);
    ///     checkpoint!("log", cut: continue);
    /// }
    /// let report = finder.finish();
    /// let proof = report.findings().bisection.as_ref().unwrap();
    /// assert_eq!(proof.step.as_deref(), Some("log"));
    /// # }
    /// ```
    pub fn bisect(mut self, bisect: bool) -> Self {
        self.options.bisect = bisect;
        self
    }

    /// Judges only heap and device memory born on the loop's thread, as a parallel test must.
    ///
    /// ```
    /// # #[global_allocator]
    /// # static ALLOC: leakfinder::Allocator = leakfinder::Allocator::system();
    /// # use leakfinder::{LeakFinder, Verdict, checkpoint};
    /// # fn main() {
    /// let finder = LeakFinder::builder().this_thread_only(true).build();
    /// for step in finder.watch(0..100) {
    ///     std::thread::spawn(move || vec![step; 1000].leak()).join().unwrap();
    ///     checkpoint!("spawn");
    /// }
    /// assert_eq!(finder.finish().verdict(), Verdict::NoLeak);
    /// # }
    /// ```
    pub fn this_thread_only(mut self, only: bool) -> Self {
        self.options.this_thread_only = only;
        self
    }

    /// Names this process in the recording and in a merged report, in place of the rank that a
    /// launcher's environment gives. It is for programs that start their own workers.
    ///
    /// ```
    /// let worker = 3;
    /// let finder = leakfinder::LeakFinder::builder().rank(worker).build();
    /// # drop(finder);
    /// ```
    pub fn rank(mut self, rank: u32) -> Self {
        self.options.rank = Some(rank);
        self
    }

    /// Calls `callback` once, when memory is projected to run out within the given number of iterations. It
    /// runs between two iterations of a loop, and beside requests on a thread of the finder's. For
    /// a server's growth that goes on without traffic, an iteration is 100 ms.
    ///
    /// ```
    /// use std::sync::atomic::{AtomicBool, Ordering};
    ///
    /// static STOP: AtomicBool = AtomicBool::new(false);
    /// let finder = leakfinder::LeakFinder::builder()
    ///     .on_low_memory(500, |_| STOP.store(true, Ordering::Relaxed))
    ///     .build();
    /// for _batch in finder.watch(0..100) {
    ///     if STOP.load(Ordering::Relaxed) {
    ///         break; // and save the model
    ///     }
    /// }
    /// ```
    pub fn on_low_memory(
        mut self,
        within_iterations: u64,
        callback: impl FnOnce(&LowMemory) + Send + 'static,
    ) -> Self {
        self.options.low_memory_within = Some(within_iterations);
        self.on_low_memory = Some(Box::new(callback));
        self
    }

    /// Makes the finder. This cannot fail: what cannot be measured becomes a note in the report.
    #[must_use]
    pub fn build(mut self) -> LeakFinder {
        // The clock's own thread allocates nothing, so judging it alone would clear any leak.
        self.options.this_thread_only &= self.options.ticks.is_none();
        LeakFinder::with(self.options, self.on_low_memory)
    }
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder").field("options", &self.options).finish_non_exhaustive()
    }
}
