//! Follows how much of each regrown buffer has never been written.
//!
//! It is read together with the ledger. Read any later, it would describe other buffers.

use leakfinder_probe::{Births, Marked, Origin, SiteId};
use leakfinder_recording::Arrange;
use rustc_hash::FxHashMap;

/// The most buffers that are followed. Beyond that, the smallest count as full.
const MAX_BUFFERS: usize = 1024;
/// How often a buffer is looked at while the run doubles in length. Each look is a system call.
const LOOKS: u64 = 128;

#[derive(Default)]
pub(crate) struct Spare {
    seen: u64,
    /// The buffers that the ledger does not count yet, such as those of a request in flight.
    new: Vec<Marked>,
    buffers: Vec<Marked>,
    by_iterations: Schedule,
    by_idle_ticks: Schedule,
}

/// The count at which the next look is due.
#[derive(Default)]
struct Schedule(u64);

impl Schedule {
    fn is_due(&mut self, count: u64) -> bool {
        let is_due = count >= self.0;
        if is_due {
            self.0 = count + 1 + count / LOOKS;
        }
        is_due
    }
}

impl Spare {
    /// Returns whether any buffer has regrown since the last call. It must come before the ledger is
    /// read, or a buffer's spare bytes could be subtracted before its size is counted.
    #[inline]
    pub(crate) fn find_new(&mut self) -> bool {
        let known = self.new.len();
        self.new.append(&mut Marked::since(&mut self.seen));
        self.new.len() > known
    }

    #[inline]
    pub(crate) fn is_idle(&self) -> bool {
        self.new.is_empty() && self.buffers.is_empty()
    }

    pub(crate) fn by_site(&self) -> FxHashMap<SiteId, u64> {
        let mut by_site = FxHashMap::default();
        for marked in self.buffers.iter().chain(&self.new).filter(|marked| marked.block.is_live()) {
            *by_site.entry(marked.block.site).or_default() += marked.spare() as u64;
        }
        by_site
    }

    /// The spare bytes of each origin that has any. A loop has no `idle_ticks`.
    #[inline(never)]
    pub(crate) fn read(&mut self, births: Births, idle_ticks: u64) -> Vec<(Origin, i64)> {
        let origin_if_counted = |marked: &Marked| {
            let (origin, birth) = births.of(&marked.block)?;
            (birth < Some(births.iterations)).then_some(origin)
        };
        self.buffers.retain(|marked| marked.spare() > 0 && marked.block.is_live());
        // Both schedules must advance, so the second is asked even if the first is due.
        if self.by_iterations.is_due(births.iterations) | self.by_idle_ticks.is_due(idle_ticks) {
            self.buffers.iter_mut().for_each(Marked::look);
        }
        self.new.retain(|marked| marked.block.is_live() && births.of(&marked.block).is_some());
        for mut marked in self.new.extract_if(.., |marked| origin_if_counted(marked).is_some()) {
            marked.look();
            self.buffers.push(marked);
        }
        if self.buffers.len() > MAX_BUFFERS {
            self.buffers.arrange_by_key(|marked| std::cmp::Reverse(marked.block.size));
            self.buffers.truncate(MAX_BUFFERS);
        }

        let mut sums = Vec::<(Origin, i64)>::new();
        for marked in &self.buffers {
            let Some(origin) = origin_if_counted(marked) else { continue };
            match sums.iter_mut().find(|sum| sum.0 == origin) {
                Some(sum) => sum.1 += marked.spare() as i64,
                None => sums.push((origin, marked.spare() as i64)),
            }
        }
        sums
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn looks_get_rarer_as_the_run_grows() {
        let mut schedule = Schedule::default();
        assert_eq!([0, 0, 1].map(|count| schedule.is_due(count)), [true, false, true]);
        assert_eq!([1280, 1290, 1291].map(|count| schedule.is_due(count)), [true, false, true]);
    }
}
