//! A failed allocation in words.

use leakfinder_analysis::{FilledBy, Filling};
use leakfinder_recording::{Bytes, OutOfMemory};

use crate::findings::OutOfMemoryFinding;
use crate::units::counted;

pub(super) fn finding(failure: &OutOfMemory, filling: Filling) -> OutOfMemoryFinding {
    let Filling { filled_by, needed, built_up, capacity } = filling;
    let (alone, built_up) = (Bytes(needed - built_up), Bytes(built_up));
    let unseen = if failure.memory.is_host() {
        "memory outside Rust's heap"
    } else {
        "memory that the hook does not see"
    };
    let explanation = match filled_by {
        FilledBy::Leak => format!(
            "A leak filled it: {built_up} had built up over {}, and without that the iteration \
             needed {alone} up to here.",
            counted(failure.iteration, "iteration")
        ),
        FilledBy::Elsewhere => format!(
            "This program needed only {} of {}: another process, or {unseen}, holds the rest.",
            Bytes(needed),
            Bytes(capacity)
        ),
        _ => format!(
            "One iteration's peak filled it: it needed {alone} besides {built_up} that had built \
             up. Make the batch or the sequence smaller."
        ),
    };
    OutOfMemoryFinding { failure: failure.clone(), filled_by, explanation }
}
