//! Finds the CUDA devices in use, and says when their memory goes unmeasured.

use leakfinder_probe::cuda;
use leakfinder_recording::{Memory, Pool, Recording};

const NEEDS_FEATURE: &str = "the program uses CUDA, but device allocations went unmeasured; build \
    leakfinder with its `cuda` feature: `leakfinder = { features = [\"cuda\"] }`";
const BYPASSED: &str = "the program uses CUDA, but no device allocation came through the hook and \
    the device has no pool counters; link the driver dynamically, as candle does";

#[derive(Default)]
pub(super) struct Devices {
    with_pool: Vec<u16>,
}

impl Devices {
    /// Asking for a driver that is not loaded searches the disk, so it is done ever less often.
    pub(super) fn discover_if_due(&mut self, recording: &mut Recording, iteration: u64) {
        let surprised = cuda::hook_was_called()
            && recording.evidence.devices.is_empty()
            && iteration.is_multiple_of(8);
        if surprised
            || iteration == 0
            || (iteration >= 16 && iteration.is_power_of_two())
            || iteration.is_multiple_of(4096)
        {
            self.discover(recording);
        }
    }

    #[cold]
    pub(super) fn discover(&mut self, recording: &mut Recording) {
        let evidence = &mut recording.evidence;
        for ordinal in cuda::active_devices() {
            if evidence.devices.iter().all(|known| known.ordinal != ordinal) {
                evidence.devices.push(cuda::describe(ordinal));
                self.with_pool.extend(cuda::pool(ordinal).map(|pool| pool.device));
            }
        }
        let unmeasured = &mut evidence.coverage.unmeasured;
        if evidence.devices.is_empty() || unmeasured.as_deref().is_some_and(|why| why != BYPASSED) {
            return;
        }
        let has_counters = !self.with_pool.is_empty() && !recording.run.this_thread_only;
        *unmeasured = match cuda::HOOKED {
            false => Some(NEEDS_FEATURE.to_owned()),
            true => (!cuda::hook_was_called() && !has_counters).then(|| BYPASSED.to_owned()),
        };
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
