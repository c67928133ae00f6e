//! Finds the step that writes to a collection, by hashing it at each checkpoint, and the
//! allocations on either side of the write.

use leakfinder_analysis::lines_between;
use leakfinder_probe::{Address, Bracket, LiveBlock, Tripwire, scan};
use leakfinder_recording::{Frame, StepId, Stores};

use super::symbols::Symbols;
use crate::meter::Meter;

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
    tripwire: Option<Tripwire>,
    previous_step: Option<StepId>,
    /// The latest write that tripped the wire, and the steps that ended before and after it.
    bracket: Option<(Bracket, [Option<StepId>; 2])>,
    /// How many changes have been handed on.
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
            tripwire: Tripwire::new(block, newest),
            previous_step: None,
            bracket: None,
            told: 0,
            iterations_left: 32 + 2 * gap,
            hashed: 0,
        }
    }

    pub(super) fn step_ended(&mut self, step: StepId) {
        // Once it is freed, the writes are those of whoever gets its address.
        if self.hashed < MAX_HASHED_BYTES && self.block.is_live() {
            self.hashed += self.len;
            let bracket = self.tripwire.as_ref().and_then(Tripwire::step_ended);
            let steps = [self.previous_step.replace(step), Some(step)];
            self.bracket = bracket.map(|bracket| (bracket, steps)).or(self.bracket);
            let now = scan::fingerprint(self.start, self.len);
            self.changes
                .extend((std::mem::replace(&mut self.fingerprint, now) != now).then_some(step));
        }
    }

    pub(super) fn holder(&self) -> &[Frame] {
        &self.holder
    }

    /// Returns the writes so far, if there are new ones.
    pub(super) fn iteration_ended(
        &mut self,
        meter: &Meter,
        symbols: &mut Symbols,
    ) -> Option<Stores> {
        self.iterations_left = self.iterations_left.saturating_sub(1);
        let has_news = std::mem::replace(&mut self.told, self.changes.len()) < self.told;
        has_news.then(|| {
            let between = self.bracket.and_then(|(stacks, steps)| {
                let [before, after] = [0, 1].map(|side| match stacks[side] {
                    stack @ Some(_) => symbols.path_of(stack, &meter.rooms),
                    None => {
                        let at = steps[side].and_then(|step| meter.steps.table()[step].at.clone());
                        vec![Frame { function: None, at }]
                    }
                });
                lines_between(&before, &after)
            });
            Stores { holder: self.holder.clone(), steps: self.changes.clone(), between }
        })
    }

    pub(super) fn is_over(&self) -> bool {
        self.iterations_left == 0 || self.changes.len() >= ENOUGH_CHANGES
    }
}
