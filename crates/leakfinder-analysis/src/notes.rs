//! What a reader should know about the measurement itself.

use leakfinder_recording::{Bytes, Memory, Recording, StepRole};

use crate::growth::{Growth, resident_change};
use crate::trend::last_third;
use crate::{Leak, usage};

/// Less resident growth than this is not worth a word.
const NOTABLE_SLACK: f64 = 16.0 * 1024.0 * 1024.0;

pub(crate) fn notes(recording: &Recording, growing: &[Growth], leaks: &[Leak]) -> Vec<String> {
    let mut notes = recording.evidence.notes.clone();
    let mut note = |applies: bool, text: &str| notes.extend(applies.then(|| text.to_owned()));
    let ran = !recording.samples.is_empty();
    note(
        ran && !recording.evidence.coverage.ledger,
        "`leakfinder::Allocator` is not installed, so `heap` is all of malloc's memory and only \
         counters were read. With it the report gives exact rates, and the step and line that keep \
         the memory: `#[global_allocator] static ALLOC: leakfinder::Allocator = \
         leakfinder::Allocator::system();`",
    );
    note(
        !leaks.is_empty() && recording.steps.iter().all(|step| step.role != StepRole::Checkpoint),
        "The loop has no checkpoints, so its whole body is the step `end`. Add \
         `checkpoint!(\"name\")` after each part of it, or put `#[leakfinder::steps]` on its function.",
    );
    note(
        leaks.iter().any(|leak| leak.kept_at.is_none()) && lacks_line_tables(recording),
        "The line is missing, as happens when the binary has no line tables. Add \
         `debug = \"line-tables-only\"` under `[profile.release]` in Cargo.toml, and do not strip it.",
    );
    notes.extend(slack(recording, growing));
    notes.extend(unseen_device_memory(recording));
    notes
}

/// Whether a keeper's stack was taken, and no stack at all gave a line.
fn lacks_line_tables(recording: &Recording) -> bool {
    let keepers = &recording.evidence.keepers;
    let sites = keepers.iter().flat_map(|keeper| &keeper.sites).map(|site| &site.frame);
    let mut frames = keepers.iter().flat_map(|keeper| &keeper.path).chain(sites);
    keepers.iter().any(|keeper| keeper.step.is_some()) && frames.all(|frame| frame.at.is_none())
}

fn slack(recording: &Recording, growing: &[Growth]) -> Option<String> {
    let grown = resident_change(recording, last_third(recording.sampled_iterations()))?;
    (grown > NOTABLE_SLACK && growing.iter().all(|growth| !growth.memory.is_host())).then(|| {
        format!(
            "Resident memory grew by {} in the last third of the run while live memory stayed flat. \
             Either older allocations are being touched, or the allocator holds freed memory: try \
             MALLOC_ARENA_MAX=2 and MALLOC_MMAP_THRESHOLD_=131072, or jemalloc.",
            Bytes(grown)
        )
    })
}

fn unseen_device_memory(recording: &Recording) -> impl Iterator<Item = String> {
    let gauges = usage::last_gauges(recording).into_iter();
    gauges.flat_map(|(sample, gauges)| gauges.pools.iter().map(move |pool| (sample, pool))).filter_map(
        |(sample, pool)| {
            let memory = Memory::Cuda(pool.device);
            let counter = recording.accounts.iter().position(|a| a.memory == memory && a.step.is_none())?;
            let unseen = sample.level(counter)?.last as f64;
            let significant = unseen > (pool.used as f64 / 10.0).max(64.0 * 1024.0);
            (significant && recording.evidence.coverage.unmeasured.is_none()).then(|| {
                format!(
                    "The hook sees less than the pool of {memory} does: {} of {} in use went past it, \
                     as with cudarc's `dynamic-loading`. That part is judged by the pool's counter.",
                    Bytes(unseen),
                    Bytes(pool.used as f64)
                )
            })
        },
    )
}
