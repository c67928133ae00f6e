//! Support code shared by the examples, tests and benchmarks.

mod options;

pub use options::Options;
