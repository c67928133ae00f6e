//! The parts of [`Findings`](crate::Findings), which mirror the report JSON.
//!
//! These types are for reading. A later release may give any of them, and `Findings` itself, more
//! fields, so do not build them, and match them with `..`.
//!
//! ```
//! use leakfinder::findings::StepRow;
//! use leakfinder::{LeakFinder, checkpoint};
//!
//! #[global_allocator]
//! static ALLOC: leakfinder::Allocator = leakfinder::Allocator::system();
//!
//! # fn main() {
//! let finder = LeakFinder::new();
//! for _ in finder.watch(0..50) {
//!     std::hint::black_box(vec![0_u8; 4096]);
//!     checkpoint!("load");
//! }
//! let report = finder.finish();
//! let busiest = report.findings().steps.iter().max_by_key(|row| row.allocated);
//! let StepRow { step, allocated, .. } = busiest.unwrap();
//! assert_eq!((step.as_str(), *allocated), ("load", Some(4096)));
//! # }
//! ```

pub use leakfinder_analysis::{Balance, FieldFit, FilledBy, StepRow, Usage};
pub use leakfinder_recording::{
    BisectionEnd, Boundary, Census, CensusLine, Cut, DType, DependencyCall, Frame, Gauges,
    InFlight, OutOfMemory, Part, PinnedView, Pool, StepBytes, Tensors, Trial, TrialOutcome,
};
pub use leakfinder_report::{
    AllocationSite, BisectionFinding, Checkpoint, KvCacheFinding, OutOfMemoryFinding, PeakSite,
    RankVerdict, RouteRate, TreeFit, TreeNode, TreeSplit,
};
