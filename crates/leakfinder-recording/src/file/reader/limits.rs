//! What a reader refuses.

use crate::file::format::MIB;

pub(super) const MAX_FILE_BYTES: u64 = 128 * MIB;
pub(super) const MAX_LINE_BYTES: u64 = 16 * MIB;
pub(super) const MAX_NESTING: usize = 32;
/// The most steps, accounts or fields, and the most visits or flows in one sample.
pub(super) const MAX_ENTRIES: usize = 65_536;
/// The largest level or iteration. No real one comes near it, and it leaves room for sums.
pub(super) const MAX_AMOUNT: u64 = 1 << 50;
/// The most holders in a snapshot, or shares in a peak.
pub(super) const MAX_PARTS: usize = 4096;
