//! Stands in for `switch.rs` where the C library cannot switch stacks.

use crate::os::linux::mapping::Mapping;

/// Runs `work` on the caller's stack.
pub(super) fn run_on(_: &mut Option<Mapping>, _: usize, work: &mut dyn FnMut()) -> bool {
    work();
    true
}
