//! Terminal, JSON, HTML and Perfetto output for leakfinder.
//!
//! Every renderer is a pure function of its argument: none opens a file or knows how the findings
//! were reached. A recording may come from anywhere, so no value makes a renderer panic, and names,
//! paths and source always come out as text.
//!
//! The features `html` and `perfetto` add the functions of those names. They are off by default, so
//! that a watched program does not build them.
//!
//! ```
//! use leakfinder_analysis::{Findings, Verdict};
//! use leakfinder_report::{Colour, terminal};
//!
//! let findings = Findings { verdict: Verdict::NoLeak, iterations: 400, ..Findings::default() };
//! assert!(terminal(&findings, Colour::Plain).starts_with("no leak"));
//! ```

mod content;
#[cfg(feature = "html")]
mod html;
mod json;
#[cfg(feature = "perfetto")]
mod perfetto;
mod terminal;
mod text;
mod units;

pub use content::{full_in, headline};
#[cfg(feature = "html")]
pub use html::html;
pub use json::json;
#[cfg(feature = "perfetto")]
pub use perfetto::perfetto;
pub use terminal::{Colour, census, terminal};
pub use text::printable;
