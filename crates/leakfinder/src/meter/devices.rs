//! Finds the CUDA devices in use, and says when their memory goes unmeasured.

use leakfinder_probe::cuda;
use leakfinder_recording::{Device, Gap, Memory, Pool};

pub(super) struct Devices {
    table: Vec<Device>,
    with_pool: Vec<u16>,
    /// Whether the pools' counters are this finder's to judge.
    counts_pools: bool,
}

impl Devices {
    pub(super) fn new(counts_pools: bool) -> Self {
        Self { table: Vec::new(), with_pool: Vec::new(), counts_pools }
    }

    pub(super) fn table(&self) -> &[Device] {
        &self.table
    }

    /// Asking for a driver that is not loaded searches the disk, so it is done ever less often.
    #[inline]
    pub(super) fn discover_if_due(&mut self, iteration: u64) {
        let is_early = iteration < 16;
        let surprised = cuda::hook_was_called()
            && self.table.is_empty()
            && (is_early || iteration.is_multiple_of(8));
        if surprised || iteration.is_multiple_of(4096) || (!is_early && iteration.is_power_of_two())
        {
            self.discover();
        }
    }

    #[cold]
    pub(super) fn discover(&mut self) {
        for ordinal in cuda::active_devices() {
            if self.table.iter().all(|known| known.ordinal != ordinal) {
                self.table.push(cuda::describe(ordinal));
                self.with_pool.extend(cuda::pool(ordinal).map(|pool| pool.device));
            }
        }
    }

    pub(super) fn gap(&self) -> Option<Gap> {
        let has_counters = self.counts_pools && !self.with_pool.is_empty();
        match cuda::HOOKED {
            _ if self.table.is_empty() => None,
            false => Some(Gap::NoCudaFeature),
            true => (!cuda::hook_was_called() && !has_counters).then_some(Gap::HookBypassed),
        }
    }

    pub(super) fn pools(&self) -> impl Iterator<Item = Pool> {
        self.with_pool.iter().filter_map(|&device| cuda::pool(device))
    }

    /// What each pool has given out past the hook.
    pub(super) fn unseen(&self) -> impl Iterator<Item = (Memory, i64)> {
        let unseen = |pool: Pool| pool.used as i64 - cuda::pooled_bytes(pool.device) as i64;
        self.pools().map(move |pool| (Memory::Cuda(pool.device), unseen(pool)))
    }
}
