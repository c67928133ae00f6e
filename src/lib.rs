//! The command-line options that the examples share.

mod options;

pub use options::Options;
