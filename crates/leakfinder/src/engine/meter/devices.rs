//! Finds the CUDA devices in use, and says when their memory goes unmeasured.

use std::ops::Range;

use leakfinder_probe::cuda::{self, ProcessCount};
use leakfinder_recording::{Device, Gap, Memory, Pool};

pub(super) struct Devices {
    table: Vec<Device>,
    with_pool: Vec<u16>,
    counts: Vec<(u16, ProcessCount)>,
    /// Whether the pools' counters are this finder's to judge.
    counts_pools: bool,
}

impl Devices {
    pub(super) fn new(counts_pools: bool) -> Self {
        Self { table: Vec::new(), with_pool: Vec::new(), counts: Vec::new(), counts_pools }
    }

    pub(super) fn table(&self) -> &[Device] {
        &self.table
    }

    #[inline]
    pub(super) fn discover_if_due(&mut self, mut ended: Range<u64>) {
        let is_one_missing = self.table.is_empty() && cuda::hook_was_called();
        if ended.any(|iteration| is_discovery_due(iteration, is_one_missing)) {
            self.discover();
        }
    }

    #[cold]
    pub(super) fn discover(&mut self) {
        cuda::hook_new_libraries();
        for ordinal in cuda::active_devices() {
            if self.table.iter().all(|known| known.ordinal != ordinal) {
                self.table.push(cuda::describe(ordinal));
                self.with_pool.extend(cuda::pool(ordinal).map(|pool| pool.device));
                let count = (cuda::HOOKED && self.counts_pools).then(|| ProcessCount::of(ordinal));
                self.counts.extend(count.flatten().map(|count| (ordinal, count)));
            }
        }
    }

    pub(super) fn gap(&self) -> Option<Gap> {
        let has_counters =
            self.counts_pools && !(self.with_pool.is_empty() && self.counts.is_empty());
        match cuda::HOOKED {
            _ if self.table.is_empty() => None,
            false => Some(Gap::NoCudaFeature),
            true => (!cuda::hook_was_called() && !has_counters).then_some(Gap::HookBypassed),
        }
    }

    pub(super) fn pools(&self) -> impl Iterator<Item = Pool> {
        self.with_pool.iter().filter_map(|&device| cuda::pool(device))
    }

    /// The devices that have a count for this process.
    pub(super) fn counted(&self) -> Vec<u16> {
        self.usable_counts().map(|count| count.0).collect()
    }

    /// Managed memory moves between host and device, so nothing says how much of it a count has.
    /// A count is not taken up again when that is freed, since the counter would then jump.
    fn usable_counts(&self) -> impl Iterator<Item = &(u16, ProcessCount)> {
        self.counts.iter().filter(|_| !cuda::has_had_managed_memory())
    }

    /// What the process has of each device past the hooks: of its pool, and where that is counted,
    /// beside the pool.
    pub(super) fn unseen(&self) -> impl Iterator<Item = (Memory, i64)> {
        self.table.iter().filter_map(|&Device { ordinal, .. }| {
            let pool = self.with_pool.contains(&ordinal).then(|| cuda::pool(ordinal)).flatten();
            let in_pool = pool.map(|pool| pool.used as i64 - cuda::pooled_bytes(ordinal) as i64);
            let Some((_, count)) = self.usable_counts().find(|count| count.0 == ordinal) else {
                return Some((Memory::Cuda(ordinal), in_pool?));
            };
            let seen = pool.map_or(0, |pool| pool.reserved) + cuda::unpooled_bytes(ordinal);
            Some((
                Memory::Cuda(ordinal),
                count.bytes()? as i64 - seen as i64 + in_pool.unwrap_or(0),
            ))
        })
    }
}

/// Asking for a driver that is not loaded searches the disk, so it is done ever less often.
/// `is_one_missing` is true if the program has called the driver, and no device is known yet.
#[inline]
fn is_discovery_due(iteration: u64, is_one_missing: bool) -> bool {
    let is_early = iteration < 16;
    let is_routine = iteration.is_multiple_of(4096) || (!is_early && iteration.is_power_of_two());
    is_routine || (is_one_missing && (is_early || iteration.is_multiple_of(8)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn due_among(iterations: Range<u64>, is_one_missing: bool) -> Vec<u64> {
        iterations.filter(|&iteration| is_discovery_due(iteration, is_one_missing)).collect()
    }

    #[test]
    fn devices_are_looked_for_ever_less_often_and_never_given_up() {
        assert_eq!(due_among(0..200, false), [0, 16, 32, 64, 128]);
        assert_eq!(due_among(8000..17_000, false), [8192, 12_288, 16_384]);
    }

    #[test]
    fn a_device_is_looked_for_often_once_the_driver_has_been_called() {
        assert_eq!(due_among(13..41, true), [13, 14, 15, 16, 24, 32, 40]);
    }
}
