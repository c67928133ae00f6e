//! What a finder gives back.

use std::fmt;
use std::io::{self, IsTerminal};

use leakfinder_analysis::Verdict;
use leakfinder_probe::os::terminal_columns;
use leakfinder_recording::{Bytes, CensusLine, StepBytes};
use leakfinder_report::{Colour, Findings, Held, Layout, Leak, Peak};

use crate::supervisor;

/// What a finder found. It displays as a compiler-style message, in colour on a terminal.
///
/// ```
/// let finder = leakfinder::LeakFinder::new();
/// for _ in finder.watch(0..3) {}
/// let report = finder.finish();
/// assert_eq!(report.verdict(), leakfinder::Verdict::Inconclusive);
/// assert!(report.leaks().is_empty());
/// assert!(report.to_json().contains("\"inconclusive\""));
/// ```
#[derive(Clone, Debug)]
pub struct Report {
    findings: Box<Findings>,
}

impl Report {
    pub(crate) fn new(findings: Findings) -> Self {
        Self { findings: Box::new(findings) }
    }

    /// Whether the loop leaks.
    pub fn verdict(&self) -> Verdict {
        self.findings.verdict
    }

    /// One entry per keeper and kind of memory, largest first.
    ///
    /// ```
    /// # #[global_allocator]
    /// # static ALLOC: leakfinder::Allocator = leakfinder::Allocator::system();
    /// # use leakfinder::{LeakFinder, Verdict, checkpoint};
    /// # fn main() {
    /// let (finder, mut history) = (LeakFinder::new(), Vec::new());
    /// for step in finder.watch(0..100) {
    ///     history.push(vec![step; 1000]);
    ///     checkpoint!("log");
    /// }
    /// let report = finder.finish();
    /// let leak = &report.leaks()[0];
    /// assert!(leak.bytes_per_iteration >= 4000);
    /// println!("{}: {}; {}", leak.kind, leak.cause, leak.fix);
    /// # }
    /// ```
    pub fn leaks(&self) -> &[Leak] {
        &self.findings.leaks
    }

    /// Growth under the tolerance, largest first.
    ///
    /// ```
    /// # #[global_allocator]
    /// # static ALLOC: leakfinder::Allocator = leakfinder::Allocator::system();
    /// # use leakfinder::{LeakFinder, Verdict, checkpoint};
    /// # fn main() {
    /// let (finder, mut history) = (LeakFinder::new(), Vec::new());
    /// for step in finder.watch(0..100) {
    ///     history.push(vec![step; 10]);
    ///     checkpoint!("log");
    /// }
    /// let report = finder.finish();
    /// assert_eq!((report.verdict(), report.minor().len()), (Verdict::NoLeak, 1));
    /// # }
    /// ```
    pub fn minor(&self) -> &[Leak] {
        &self.findings.minor
    }

    /// Memory that builds up and is no leak, largest first.
    ///
    /// ```
    /// # #[global_allocator]
    /// # static ALLOC: leakfinder::Allocator = leakfinder::Allocator::system();
    /// # use leakfinder::{LeakFinder, Pattern, Verdict};
    /// # fn main() {
    /// let finder = LeakFinder::new();
    /// for _epoch in 0..3 {
    ///     let mut outputs = Vec::new();
    ///     for _ in finder.watch(0..40) {
    ///         outputs.push(vec![1_u8; 100_000]);
    ///     }
    /// }
    /// let report = finder.finish();
    /// assert_eq!((report.verdict(), report.held()[0].pattern), (Verdict::NoLeak, Pattern::Cycle));
    /// # }
    /// ```
    pub fn held(&self) -> &[Held] {
        &self.findings.held
    }

    /// The highest moment of the heap and of each device, and what was live then.
    ///
    /// ```
    /// # #[global_allocator]
    /// # static ALLOC: leakfinder::Allocator = leakfinder::Allocator::system();
    /// # fn main() {
    /// let finder = leakfinder::LeakFinder::new();
    /// for _ in finder.watch(0..1) {
    ///     let scores = std::hint::black_box(vec![0_u8; 50 << 20]);
    ///     leakfinder::checkpoint!("attention");
    /// }
    /// let report = finder.finish();
    /// let peak = &report.peaks()[0];
    /// assert!(peak.bytes >= 50 << 20 && peak.step == "attention");
    /// for site in &peak.sites {
    ///     println!("{:?}: {} bytes", site.at, site.bytes);
    /// }
    /// # }
    /// ```
    pub fn peaks(&self) -> &[Peak] {
        &self.findings.peaks
    }

    /// The step of the largest growth, if anything grows: that of its holder, or where none was
    /// found, the one that the boundary tree predicts.
    ///
    /// The [crate's page](crate) has an example.
    pub fn likely_step(&self) -> Option<&str> {
        self.findings.likely_step()
    }

    /// Everything in the report, typed. The module [`findings`](crate::findings) has its parts, and an example.
    pub fn findings(&self) -> &Findings {
        &self.findings
    }

    /// The report as JSON, in the shape of `leakfinder report --json`.
    // Inlined for the same reason as the function that it calls.
    #[inline]
    pub fn to_json(&self) -> String {
        leakfinder_report::json(&self.findings)
    }

    /// Passes only on the verdict `no_leak`.
    ///
    /// ```should_panic
    /// # #[global_allocator]
    /// # static ALLOC: leakfinder::Allocator = leakfinder::Allocator::system();
    /// # use leakfinder::{LeakFinder, Verdict, checkpoint};
    /// # fn main() {
    /// let (finder, mut history) = (LeakFinder::new(), Vec::new());
    /// for step in finder.watch(0..100) {
    ///     history.push(vec![step; 1000]);
    ///     checkpoint!("log");
    /// }
    /// finder.finish().assert_no_leak();
    /// # }
    /// ```
    ///
    /// # Panics
    /// With the report as its message, if the verdict is `leak` or `inconclusive`.
    #[track_caller]
    pub fn assert_no_leak(&self) {
        assert!(
            self.verdict() == Verdict::NoLeak,
            "expected no_leak, but the verdict is {}\n\n{}",
            self.verdict(),
            leakfinder_report::terminal(&self.findings, Layout::FULL)
        );
    }

    /// Passes only if the peak of each memory was measured, and is below `bytes`.
    ///
    /// ```should_panic
    /// # #[global_allocator]
    /// # static ALLOC: leakfinder::Allocator = leakfinder::Allocator::system();
    /// # fn main() {
    /// let finder = leakfinder::LeakFinder::new();
    /// for _ in finder.watch(0..3) {
    ///     std::hint::black_box(vec![0_u8; 20 << 20]);
    /// }
    /// finder.finish().assert_peak_below(16 << 20);
    /// # }
    /// ```
    ///
    /// # Panics
    /// With the report as its message, if a peak is not below that, or none was measured.
    #[track_caller]
    pub fn assert_peak_below(&self, bytes: u64) {
        let complaint = match self.peaks().iter().find(|peak| peak.bytes >= bytes) {
            Some(peak) => format!("that of {} memory is {}", peak.memory, Bytes(peak.bytes as f64)),
            None if self.peaks().is_empty() => "none was measured".to_owned(),
            None => return,
        };
        let report = leakfinder_report::terminal(&self.findings, Layout::FULL);
        panic!("expected each peak below {}, but {complaint}\n\n{report}", Bytes(bytes as f64));
    }
}

/// `{}` is the short report, which is coloured while stdout and stderr are both terminals. `{:#}` has
/// all the evidence too, and is never coloured.
impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let coloured = !f.alternate() && Colour::for_stderr() == Colour::Ansi;
        let colour = if coloured { Colour::for_stdout() } else { Colour::Plain };
        // A binary with the feature `off` has none of the probe.
        let columns = if cfg!(feature = "off") || !io::stdout().is_terminal() {
            None
        } else {
            terminal_columns()
        };
        let layout = Layout { is_full: f.alternate(), colour, columns };
        supervisor::tell_shown(&self.findings);
        f.write_str(leakfinder_report::terminal(&self.findings, layout).trim_end())
    }
}

/// The live memory at one moment, from [`LeakFinder::census`](crate::LeakFinder::census). It
/// displays as a table.
///
/// ```
/// # #[global_allocator]
/// # static ALLOC: leakfinder::Allocator = leakfinder::Allocator::system();
/// # use leakfinder::{LeakFinder, Verdict, checkpoint};
/// # fn main() {
/// let finder = LeakFinder::new();
/// for _ in finder.watch(0..1) {
///     let _batch = std::hint::black_box(vec![0_u8; 1 << 20]);
///     checkpoint!("load");
///     let census = finder.census();
///     assert!(census.lines().is_empty());
///     assert_eq!(census.other()[0].step, "load");
/// }
/// # }
/// ```
#[derive(Clone, Debug)]
pub struct Census(pub(crate) leakfinder_recording::Census);

impl Census {
    /// The live tensors by line, op and device, largest first.
    pub fn lines(&self) -> &[CensusLine] {
        &self.0.lines
    }

    /// All other live memory, by the step in which it was born, largest first.
    pub fn other(&self) -> &[StepBytes] {
        &self.0.other
    }
}

impl fmt::Display for Census {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(leakfinder_report::census(&self.0).trim_end())
    }
}
