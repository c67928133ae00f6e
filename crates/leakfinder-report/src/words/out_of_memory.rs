//! A failed allocation in words.

use leakfinder_analysis::{FilledBy, Filling};
use leakfinder_recording::{Bytes, Memory, OutOfMemory};

use crate::findings::OutOfMemoryFinding;
use crate::units::{bytes, count, counted};

/// What has built up is not worth a word below this share of all that was needed.
const NEGLIGIBLE: f64 = 0.01;

pub(super) fn finding(
    failure: &OutOfMemory,
    filling: Filling,
    is_fatal: bool,
) -> OutOfMemoryFinding {
    let Filling { filled_by, needed, built_up, capacity } = filling;
    let (alone, built_up) = (Bytes(needed - built_up), Bytes(built_up));
    let unseen = if failure.memory.is_host() {
        "memory outside Rust's heap"
    } else {
        "memory that the hook does not see"
    };
    let crowd =
        failure.in_flight.filter(|crowd| crowd.fit > 1 && crowd.bytes as f64 > needed / 2.0);
    let explanation = match (filled_by, crowd) {
        (FilledBy::Leak, _) => format!(
            "A leak filled it: {built_up} had built up over {}, and without that the iteration \
             needed {alone} up to here.",
            counted(failure.iteration, "iteration")
        ),
        (FilledBy::Fragmentation, _) => format!(
            "Fragmentation filled it: this program needed only {}, and {} lay free in pieces that \
             were too small. To mend that, {}.",
            Bytes(needed),
            bytes(failure.slack.unwrap_or(0)),
            against_fragmentation(failure.memory)
        ),
        (FilledBy::Elsewhere, _) => format!(
            "This program needed only {} of {}: another process, or {unseen}, holds the rest.",
            Bytes(needed),
            Bytes(capacity)
        ),
        _ if failure.requested == 0 => format!(
            "{} of {} was live. The driver does not say how much more the graph or the kernel needed.",
            Bytes(needed),
            Bytes(capacity)
        ),
        (_, Some(crowd)) => format!(
            "Requests in flight filled it: {} held {}, up to {} each. At most {} of that size fit \
             at once, so limit how many run together, as with a semaphore.",
            count(crowd.requests),
            bytes(crowd.bytes),
            bytes(crowd.largest),
            count(crowd.fit)
        ),
        (_, None) if filling.built_up < NEGLIGIBLE * needed => {
            format!("One iteration's peak filled it: it needed {} up to here.", Bytes(needed))
        }
        (_, None) => format!(
            "One iteration's peak filled it: it needed {alone} besides {built_up} that had built \
             up."
        ),
    };
    OutOfMemoryFinding { failure: failure.clone(), filled_by, is_fatal, explanation }
}

pub(super) fn against_fragmentation(memory: Memory) -> &'static str {
    match memory.is_host() {
        true => {
            "call `libc::malloc_trim(0)` now and then; run with `MALLOC_MMAP_THRESHOLD_=65536` or, with \
             many threads, `MALLOC_ARENA_MAX=2`; or wrap another allocator, such as jemalloc"
        }
        false => {
            "round the lengths up to a few sizes, and allocate long-lived tensors before the \
             loop"
        }
    }
}
