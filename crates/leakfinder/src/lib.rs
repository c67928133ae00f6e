//! Finds the line that makes a training loop run out of memory.
//!
//! Install the [`Allocator`], [`watch`](LeakFinder::watch) the loop, and name its steps with
//! [`checkpoint!`]. The [`Report`] says whether it leaks, how fast, which line keeps the memory,
//! why, and how to fix it.
//!
//! ```
//! use leakfinder::{LeakFinder, Verdict, checkpoint};
//!
//! #[global_allocator]
//! static ALLOC: leakfinder::Allocator = leakfinder::Allocator::system();
//!
//! # fn main() {
//! let mut history = Vec::new();
//! let finder = LeakFinder::new();
//! for batch in finder.watch(0..100) {
//!     let activations = vec![batch as f32; 4096];
//!     checkpoint!("forward");
//!     history.push(activations);
//!     checkpoint!("log");
//! }
//! let report = finder.finish();
//! println!("{report}");
//! assert_eq!(report.verdict(), Verdict::Leak);
//! # #[cfg(target_os = "linux")]
//! assert_eq!(report.likely_step(), Some("log"));
//! # }
//! ```
//!
//! Lines need `debug = "line-tables-only"` in the release profile.
//!
//! # Features
//!
//! - `cuda` measures device memory too. It needs no toolkit and no further code.
//! - `layer` adds `SpanLayer`, which takes iterations and steps from `tracing` spans.
//!
//! # Environment
//!
//! - `LEAKFINDER=off` turns every finder off.
//! - `LEAKFINDER_OUT=FILE_OR_FOLDER` writes a recording that outlives the process.
//! - `LEAKFINDER_BISECT=1` bisects the loop and then ends the process. `leakfinder bisect` sets it.

#![forbid(unsafe_code)]

mod binding;
mod bisect;
mod budget;
mod builder;
mod caller;
mod checkpoint;
mod finder;
pub mod findings;
mod handle;
mod journal;
#[cfg(feature = "layer")]
mod layer;
mod lock;
mod meter;
mod monitor;
mod notice;
mod options;
mod population;
mod report;
mod search;
mod session;
mod watch;

pub use builder::Builder;
pub use finder::{LeakFinder, assert_no_leak};
#[cfg(feature = "layer")]
pub use layer::SpanLayer;
pub use leakfinder_analysis::{Confidence, Pattern, Verdict};
pub use leakfinder_macros::steps;
pub use leakfinder_probe::Allocator;
pub use leakfinder_recording::{Kind, Location, Memory, Place};
pub use leakfinder_report::{Findings, Held, Leak, Peak};
pub use notice::LowMemory;
pub use report::{Census, Report};
pub use watch::Watch;

/// What [`checkpoint!`] expands to. Not for direct use.
#[doc(hidden)]
pub mod __private {
    pub use crate::caller::Caller;
    pub use crate::checkpoint::{any_finder_runs, pass};
}
