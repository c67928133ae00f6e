//! One recording among several.

use super::names::Process;
use crate::findings::Findings;

/// The findings of one recording.
pub(super) struct Part {
    pub(super) process: Process,
    pub(super) pid: u32,
    pub(super) findings: Findings,
}
