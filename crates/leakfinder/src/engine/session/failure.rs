//! What a session does when an allocation has failed.

use leakfinder_analysis::{FailedRequest, FilledBy};
use leakfinder_probe::{Failure, Origin, cuda, held_by_requests, os, rust_uses_malloc};
use leakfinder_recording::{InFlight, Memory, OutOfMemory};

use super::{Session, census};
use crate::engine::notice::Notice;

impl Session {
    /// Takes a snapshot before the program can drop anything. It may be about to abort.
    pub(crate) fn allocation_failed(&mut self, failure: &mut Failure<'_>) {
        self.judge();
        let Some(meter) = &mut self.meter else { return };
        // The snapshot takes memory of its own, so the room is read first.
        let (left, slack) = (meter.rooms.left_of(failure.memory), slack_of(failure.memory));
        let mut taken = self.searcher.snapshot_of_failure(&self.recording, meter, failure);
        self.resolve();
        if let Some(meter) = self.meter.as_mut().filter(|_| !failure.is_averted()) {
            meter.look_for_devices();
            // A step that fails seldom reaches its own checkpoint, so it is named for the usual one.
            self.has_unnamed_failure = meter.steps.forecast().is_none();
            let step = meter.step_of(Origin::RunningStep);
            let live = meter.live().into_iter().filter(|live| live.1 == failure.memory).collect();
            let FailedRequest { frame, inside, lines } = std::mem::take(&mut taken.request);
            let held = meter.is_serving().then(|| held_by_requests(failure.memory));
            let earlier = self.recording.evidence.out_of_memory.as_ref();
            self.recording.evidence.out_of_memory = Some(OutOfMemory {
                memory: failure.memory,
                iteration: self.recording.sampled_iterations(),
                step: meter.steps.table()[step].name.clone(),
                frame,
                inside,
                requested: failure.requested,
                left,
                slack,
                live: census::rows(meter.steps.table(), live),
                lines,
                failures: earlier.map_or(0, |earlier| earlier.failures) + 1,
                in_flight: held.and_then(|held| InFlight::new(&held, failure.requested)),
            });
        }
        self.record(taken);
        if !failure.is_averted() && failure.memory.is_host() && self.options.warn {
            self.tell_of_failure();
        }
    }

    /// A failure on the host is followed by an abort as a rule, so no report may come later.
    fn tell_of_failure(&mut self) {
        let failures = self.recording.evidence.out_of_memory.as_ref().map_or(0, |f| f.failures);
        let (is_notable, is_untold) = (failures.is_power_of_two(), !self.has_told_of_death);
        if is_notable || is_untold {
            let findings = self.findings();
            let filled_by = findings.out_of_memory.as_ref().map(|failure| failure.filled_by);
            let is_explained = filled_by == Some(FilledBy::Leak)
                || (filled_by == Some(FilledBy::Peak) && failures == 1);
            self.has_told_of_death |= filled_by == Some(FilledBy::Leak);
            let in_full = is_explained && is_untold;
            self.notices.extend(
                (in_full || is_notable)
                    .then(|| Notice::Failure { findings: Box::new(findings), in_full }),
            );
        }
    }
}

/// The free bytes that the allocator of `memory` holds, if it tells.
fn slack_of(memory: Memory) -> Option<u64> {
    match memory {
        Memory::Cuda(device) => cuda::pool(device).map(|pool| pool.slack()),
        Memory::Heap if rust_uses_malloc() => os::malloc().map(|malloc| malloc.free),
        _ => None,
    }
}
