//! Finds the step that writes to a collection, by hashing it at each checkpoint.

use leakfinder_probe::{Address, LiveBlock, scan};
use leakfinder_recording::{Frame, StepId, Stores};

/// How far to either side of the newest item a large collection is hashed.
const REACH: usize = 512 * 1024;
const ENOUGH_CHANGES: usize = 4;
const MAX_HASHED_BYTES: usize = 512 << 20;

pub(super) struct StoreWatch {
    holder: Vec<Frame>,
    block: LiveBlock,
    start: Address,
    len: usize,
    fingerprint: Option<u64>,
    /// The step of each change.
    changes: Vec<StepId>,
    /// How many of them have been handed on.
    told: usize,
    iterations_left: u64,
    hashed: usize,
}

impl StoreWatch {
    /// `gap` is the most iterations between two writes.
    pub(super) fn new(holder: Vec<Frame>, block: &LiveBlock, newest: usize, gap: u64) -> Self {
        let offset = newest.saturating_sub(REACH);
        let (start, len) = (block.address.offset(offset), (block.size - offset).min(2 * REACH));
        let fingerprint = scan::fingerprint(start, len);
        Self {
            holder,
            block: *block,
            start,
            len,
            fingerprint,
            changes: Vec::new(),
            told: 0,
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

    pub(super) fn holder(&self) -> &[Frame] {
        &self.holder
    }

    /// Returns the writes so far, if there are new ones.
    pub(super) fn iteration_ended(&mut self) -> Option<Stores> {
        self.iterations_left = self.iterations_left.saturating_sub(1);
        let has_news = std::mem::replace(&mut self.told, self.changes.len()) < self.told;
        has_news.then(|| Stores { holder: self.holder.clone(), steps: self.changes.clone() })
    }

    pub(super) fn is_over(&self) -> bool {
        self.iterations_left == 0 || self.changes.len() >= ENOUGH_CHANGES
    }
}
