//! Finds the step that writes to a collection, by hashing it at each checkpoint.

use leakfinder_probe::{Address, LiveBlock, scan};
use leakfinder_recording::StepId;

/// How far to either side of the newest item a large collection is hashed.
const REACH: usize = 512 * 1024;
const ENOUGH_CHANGES: usize = 4;
const MAX_HASHED_BYTES: usize = 512 << 20;

pub(super) struct WriterWatch {
    block: LiveBlock,
    start: Address,
    len: usize,
    fingerprint: Option<u64>,
    /// The step of each change.
    changes: Vec<StepId>,
    iterations_left: u64,
    hashed: usize,
}

impl WriterWatch {
    /// `gap` is the most iterations between two writes.
    pub(super) fn new(block: &LiveBlock, newest: usize, gap: u64) -> Self {
        let offset = newest.saturating_sub(REACH);
        let (start, len) = (block.address.offset(offset), (block.size - offset).min(2 * REACH));
        let fingerprint = scan::fingerprint(start, len);
        Self {
            block: *block,
            start,
            len,
            fingerprint,
            changes: Vec::new(),
            iterations_left: 32 + 2 * gap,
            hashed: 0,
        }
    }

    pub(super) fn step_ended(&mut self, step: StepId) {
        // Once it is freed, the writes are those of whoever gets its address.
        if self.hashed < MAX_HASHED_BYTES && self.block.is_live() {
            self.hashed += self.len;
            let now = scan::fingerprint(self.start, self.len);
            self.changes
                .extend((std::mem::replace(&mut self.fingerprint, now) != now).then_some(step));
        }
    }

    /// Returns whether the watch is over.
    pub(super) fn iteration_ended(&mut self) -> bool {
        self.iterations_left = self.iterations_left.saturating_sub(1);
        self.iterations_left == 0 || self.changes.len() >= ENOUGH_CHANGES
    }

    /// The step with most of the changes, if there is one.
    pub(super) fn step(&self) -> Option<StepId> {
        let count = |step: &StepId| self.changes.iter().filter(|&other| other == step).count();
        self.changes.iter().copied().find(|step| 2 * count(step) > self.changes.len())
    }
}
