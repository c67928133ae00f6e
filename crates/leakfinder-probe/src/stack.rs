//! Gives each allocation its site, which is its whole call stack, without unwinding.
//!
//! A program repeats its allocations, so the last two sites predict the next. A prediction is a
//! [`path`], which is confirmed by reading the return addresses where that path has them. The
//! stack is [walked](walk), by the [rules](frame_rule) of its frames, only if no prediction holds.

#[cfg(has_stacks)]
mod fold;
#[cfg(has_stacks)]
mod frame_rule;
#[cfg(has_stacks)]
mod path;
#[cfg(has_stacks)]
mod predict;
#[cfg(has_stacks)]
mod registers;
#[cfg_attr(not(has_stacks), allow(dead_code))]
mod site;
#[cfg(has_stacks)]
mod walk;

use std::hint::black_box;

#[cfg(has_stacks)]
pub(crate) use self::predict::current_site;
#[cfg(has_stacks)]
pub(crate) use self::registers::stack_word as raw_word;
pub(crate) use self::site::SITE_BITS;
pub use self::site::{SiteId, sites_are_full};
use crate::os;

#[cfg(not(has_stacks))]
pub(crate) fn current_site() -> SiteId {
    SiteId::UNKNOWN
}

/// Without assembly, padding cannot be read, so every word reads as 0.
///
/// # Safety
/// It has no conditions here.
#[cfg(not(has_stacks))]
pub(crate) unsafe fn raw_word(_: usize) -> usize {
    0
}

/// Zeroes the unused stack just below the caller.
///
/// Values are built there and copied to the heap with their padding, so a pointer left by one
/// iteration would seem to link the next one's blocks to it.
#[inline]
pub fn scrub_stack() {
    const SCRUBBED: usize = 8 * 1024;

    #[inline(never)]
    fn scrub() {
        black_box(&mut [0_u8; SCRUBBED]);
    }

    if os::stack_left().is_some_and(|left| left > 3 * SCRUBBED) {
        scrub();
    }
}
