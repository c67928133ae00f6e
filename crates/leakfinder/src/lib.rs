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
//! - `tower` adds `TowerLayer`, which makes each HTTP request an iteration.
//! - `metrics` publishes live bytes, growth and the verdict through the `metrics` crate.
//! - `pprof` adds `LeakFinder::pprof`, which gives live memory by stack.
//! - `off` leaves the API, and takes out all that is behind it.
//!
//! # Environment
//!
//! - `LEAKFINDER=off` turns every finder off.
//! - `LEAKFINDER_OUT=FILE_OR_FOLDER` writes a recording that outlives the process.
//! - `LEAKFINDER_BISECT=1` bisects the loop and then ends the process. `leakfinder bisect` sets it.

#![forbid(unsafe_code)]

mod builder;
mod caller;
mod checkpoint;
#[cfg_attr(feature = "off", path = "off.rs")]
mod engine;
mod finder;
pub mod findings;
#[cfg(feature = "layer")]
mod layer;
#[cfg(any(feature = "layer", not(feature = "off")))]
mod lock;
mod low_memory;
#[cfg_attr(feature = "off", allow(dead_code))]
mod options;
mod report;
mod supervisor;
#[cfg(feature = "tower")]
pub mod tower;
mod tracked;
mod watch;

pub use builder::Builder;
pub use engine::Allocator;
pub use finder::{LeakFinder, assert_no_leak};
#[cfg(feature = "layer")]
pub use layer::SpanLayer;
pub use leakfinder_analysis::{Confidence, Follows, Pattern, Verdict};
pub use leakfinder_macros::steps;
pub use leakfinder_recording::{Kind, Location, Memory, Place};
pub use leakfinder_report::{Findings, Held, Leak, Peak};
pub use low_memory::LowMemory;
pub use report::{Census, Report};
#[cfg(feature = "tower")]
pub use tower::TowerLayer;
pub use tracked::{Tracked, in_current};
pub use watch::Watch;

/// What [`checkpoint!`] expands to. Not for direct use.
#[doc(hidden)]
pub mod __private {
    pub use crate::caller::Caller;
    pub use crate::checkpoint::{any_finder_runs, pass};
}
