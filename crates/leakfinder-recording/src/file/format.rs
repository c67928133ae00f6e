//! The format's name, version and limits.

/// The extension of the files that a [`Writer`](super::Writer) makes in a folder.
pub const EXTENSION: &str = "jsonl";

pub(super) const FORMAT: &str = "leakfinder";
/// Raised for a change that an older reader would misread or refuse, such as a new kind of line or
/// a new variant of an enum. A new key with a default needs none.
pub(super) const VERSION: u64 = 4;

pub(super) const MIB: u64 = 1 << 20;
pub(super) const MAX_FILE_BYTES: u64 = 128 * MIB;
pub(super) const MAX_LINE_BYTES: u64 = 16 * MIB;
pub(super) const MAX_NESTING: usize = 32;
/// The most steps, accounts or fields, and the most visits or flows in one sample.
pub(super) const MAX_ENTRIES: usize = 65_536;
/// The largest level or iteration. No real one comes near it, and it leaves room for sums.
pub(super) const MAX_AMOUNT: u64 = 1 << 50;
/// The most holders in a snapshot, or shares in a peak.
pub(super) const MAX_PARTS: usize = 4096;
