//! Follows how much of each account's regrown buffers has never been written.

use leakfinder_probe::{LiveBlock, Marked, SiteId};
use leakfinder_recording::{Account, Arrange, Memory, StepId};
use rustc_hash::FxHashMap;

/// The most buffers that are followed. Beyond that, the smallest count as full.
const MAX_BUFFERS: usize = 1024;
/// How often a buffer is looked at while the run doubles in length. Each look is a system call.
const LOOKS: u64 = 128;

#[derive(Default)]
pub(super) struct Spare {
    seen: u64,
    /// Each with the step of its birth, and what the samples have been told that it has to spare.
    buffers: Vec<(StepId, Marked, usize)>,
    new: Vec<Marked>,
    next_look: u64,
}

impl Spare {
    /// Comes before the ledger is read, so that no buffer counts here and not there.
    #[inline]
    pub(super) fn find_new(&mut self) {
        self.new.append(&mut Marked::since(&mut self.seen));
    }

    #[inline]
    pub(super) fn is_idle(&self) -> bool {
        self.new.is_empty() && self.buffers.is_empty()
    }

    pub(super) fn by_site(&self) -> FxHashMap<SiteId, u64> {
        let mut by_site = FxHashMap::default();
        let buffers = self.buffers.iter().map(|buffer| &buffer.1).chain(&self.new);
        for marked in buffers.filter(|marked| marked.block.is_live()) {
            *by_site.entry(marked.block.site).or_default() += marked.spare() as u64;
        }
        by_site
    }

    /// Tells `each` by how much an account's spare bytes have changed. A buffer waits until
    /// `is_counted`, which that of a request is only when the request has ended.
    #[inline(never)]
    pub(super) fn read(
        &mut self,
        iteration: u64,
        is_counted: impl Fn(&LiveBlock) -> bool,
        mut step_of: impl FnMut(&LiveBlock) -> Option<StepId>,
        mut each: impl FnMut(Account, i64),
    ) {
        let is_due = iteration >= self.next_look;
        self.new.retain(|marked| marked.block.is_live());
        let new = self.new.extract_if(.., |marked| is_counted(&marked.block));
        self.buffers.extend(new.filter_map(|marked| Some((step_of(&marked.block)?, marked, 0))));
        if is_due {
            self.next_look = iteration + 1 + iteration / LOOKS;
            self.buffers.arrange_by_key(|buffer| std::cmp::Reverse(buffer.1.block.size));
        }
        let mut room = 0..MAX_BUFFERS;
        self.buffers.retain_mut(|(step, marked, told)| {
            // A buffer that has not been told of yet is new.
            if is_due || *told == 0 {
                marked.look();
            }
            let spare =
                if marked.block.is_live() && room.next().is_some() { marked.spare() } else { 0 };
            if spare != *told {
                let change = spare as i64 - std::mem::replace(told, spare) as i64;
                each(Account { memory: Memory::Heap, step: Some(*step) }, change);
            }
            spare > 0
        });
    }
}
