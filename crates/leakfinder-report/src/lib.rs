//! All of leakfinder's words, and its terminal, JSON, HTML and Perfetto output.
//!
//! [`findings()`] puts a recording's diagnosis into words, and the renderers lay those out. None opens
//! a file. A recording may come from anywhere, so no value makes a renderer panic, and names,
//! paths and source always come out as text.
//!
//! The features `csv`, `html`, `perfetto` and `pprof` add the functions of those names. They are off by
//! default, so that a watched program does not build them. It also turns off `runs`, which merges and compares
//! recordings.
//!
//! ```
//! use leakfinder_analysis::Verdict;
//! use leakfinder_report::{Findings, Layout, terminal};
//!
//! let findings = Findings { verdict: Verdict::NoLeak, iterations: 400, ..Findings::default() };
//! assert!(terminal(&findings, Layout::default()).starts_with("no leak"));
//! ```

mod content;
#[cfg(feature = "csv")]
mod csv;
#[cfg(feature = "runs")]
pub mod diff;
mod findings;
#[cfg(feature = "html")]
mod html;
mod json;
pub mod live;
#[cfg(feature = "runs")]
mod matching;
#[cfg(feature = "perfetto")]
mod perfetto;
#[cfg(feature = "pprof")]
mod pprof;
#[cfg(feature = "runs")]
mod ranks;
#[cfg(feature = "runs")]
mod runs;
mod terminal;
mod text;
mod units;
mod words;

pub use content::dependency::inside_clause;
pub use content::headline;
#[cfg(feature = "csv")]
pub use csv::csv;
pub use findings::{
    AllocationSite, BisectionFinding, Checkpoint, Findings, Held, KvCacheFinding, Leak,
    OutOfMemoryFinding, Peak, PeakSite, RankVerdict, RouteRate, TreeFit, TreeNode, TreeSplit, Unit,
};
#[cfg(feature = "html")]
pub use html::html;
pub use json::json;
#[cfg(feature = "perfetto")]
pub use perfetto::perfetto;
#[cfg(feature = "pprof")]
pub use pprof::pprof;
#[cfg(feature = "runs")]
pub use ranks::merge_ranks;
#[cfg(feature = "runs")]
pub use runs::{by_run, several_runs};
pub use terminal::{Colour, Layout, census, terminal};
pub use text::printable;
pub use words::{findings, leak, nothing_measured};
