//! What is live, by line and by step: on demand, and when a device allocation fails.

use std::time::Instant;

use leakfinder_analysis::keeper::{census_lines, tensor_storages};
use leakfinder_probe::scan::{self, Before, Links};
use leakfinder_probe::{Capture, cuda, traced_blocks};
use leakfinder_recording::{Census, Memory, OutOfMemory, Recording, StepBytes, StepId};
use rustc_hash::FxHashMap;

use super::examine::SCAN_TIME;
use super::{Searcher, snapshot};
use crate::session::{Meter, add_note};

const MAX_ROWS: usize = 100;

type ByStep = FxHashMap<(StepId, Memory), i64>;

impl Searcher {
    pub(crate) fn census(&mut self, recording: &mut Recording, meter: &mut Meter) -> Census {
        let mut rest = ByStep::default();
        for (origin, memory, amount) in meter.live(recording) {
            let step = meter
                .steps
                .of(recording, origin)
                .unwrap_or_else(|| snapshot::running_step(recording, meter));
            *rest.entry((step, memory)).or_default() += amount.bytes;
        }
        let mut lines = Vec::new();
        let blocks = if self.census_capture.is_some() { traced_blocks() } else { Vec::new() };
        match scan::links(&blocks, &Before::default(), Instant::now() + SCAN_TIME) {
            Ok(links) => {
                if !links.complete || Capture::is_full() {
                    add_note(
                        recording,
                        "There are too many live blocks to list, so the census is partial.",
                    );
                }
                let (snapshot, _) =
                    snapshot::build(recording, meter, &mut self.symbols, (&blocks, links), |_| {
                        None
                    });
                let storages = tensor_storages(&snapshot);
                for block in storages.iter().map(|&(_, data)| &snapshot.blocks[data]) {
                    *rest.entry((block.step, block.memory)).or_default() -= block.size as i64;
                }
                lines = census_lines(&snapshot, &storages);
                lines.truncate(10 * MAX_ROWS);
            }
            Err(error) => add_note(
                recording,
                &format!("The census has no lines: the heap cannot be scanned ({error})."),
            ),
        }
        let census = Census {
            iteration: recording.sampled_iterations(),
            lines,
            other: rows(recording, rest),
        };
        recording.evidence.census.insert(census).clone()
    }

    #[inline]
    pub(crate) fn has_new_failure(&self) -> bool {
        cuda::failures() != self.device_failures
    }

    /// Records a device allocation that has failed since the last call, in the step that `ends` now.
    pub(crate) fn note_failure(
        &mut self,
        recording: &mut Recording,
        meter: &mut Meter,
        ends: Option<StepId>,
    ) {
        if !self.has_new_failure() {
            return;
        }
        let new = cuda::failures() - std::mem::replace(&mut self.device_failures, cuda::failures());
        let Some(failure) = cuda::take_failure() else { return };
        meter.look_for_devices(recording);
        // A step that fails seldom reaches its own checkpoint, so it is named for the usual one.
        let usual = meter.steps.forecast().map(|forecast| forecast.step);
        let step = usual.or(ends).unwrap_or_else(|| snapshot::running_step(recording, meter));

        let scanned = (&failure.live[..], Links::default());
        let (snapshot, _) = snapshot::build(recording, meter, &mut self.symbols, scanned, |_| None);
        let mut live = ByStep::default();
        for block in &snapshot.blocks {
            *live.entry((block.step, block.memory)).or_default() += block.size as i64;
        }
        let traced = (0..failure.live.len()).filter(|&block| failure.live[block].stack.is_some());
        let mut lines =
            census_lines(&snapshot, &traced.map(|block| (block, block)).collect::<Vec<_>>());
        lines.truncate(MAX_ROWS);

        let earlier =
            recording.evidence.out_of_memory.as_ref().map_or(0, |earlier| earlier.failures);
        recording.evidence.out_of_memory = Some(OutOfMemory {
            memory: Memory::Cuda(failure.device),
            iteration: recording.sampled_iterations(),
            step: recording.steps[step].name.clone(),
            frame: self
                .symbols
                .describe(&[failure.stack])
                .pop()
                .and_then(|stack| stack.path.into_iter().next()),
            requested: failure.requested,
            live: rows(recording, live),
            lines,
            failures: earlier + new,
        });
        self.symbols.copy_sources(&mut recording.evidence);
    }
}

fn rows(recording: &Recording, bytes: ByStep) -> Vec<StepBytes> {
    let mut rows: Vec<_> = bytes.into_iter().filter(|&(_, bytes)| bytes > 0).collect();
    rows.sort_unstable_by_key(|&(key, bytes)| (std::cmp::Reverse(bytes), key));
    let row = |((step, memory), bytes): ((StepId, Memory), i64)| StepBytes {
        step: recording.steps[step].name.clone(),
        memory,
        bytes: bytes as u64,
    };
    rows.into_iter().take(MAX_ROWS).map(row).collect()
}
