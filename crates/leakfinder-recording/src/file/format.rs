//! The format's name and version.

/// The extension of the files that a [`Writer`](super::Writer) makes in a folder.
pub const EXTENSION: &str = "jsonl";

pub(super) const FORMAT: &str = "leakfinder";
/// The version is raised for a change that an older reader would misread or refuse, such as a new
/// kind of line or a new variant of an enum. A new key with a default needs no new version.
pub(super) const VERSION: u64 = 4;

pub(super) const MIB: u64 = 1 << 20;
