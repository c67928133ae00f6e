//! What moves a counter of the whole process, other than a leak.

use std::ops::Range;

use leakfinder_recording::{Account, DEVICE_PAGE, Memory, Recording, Sample};

use crate::levels::{Levels, last_gauges, ledger_accounts, resident_change, samples_since};
use crate::trend::{Series, Trend, last_third};

/// A counter wobbles by a few of the allocator's cached blocks.
const COUNTER_NOISE: f64 = 8192.0;
/// glibc counts a thread's cache of freed blocks as in use. It fills to about this at once, and
/// then ever more slowly to seven blocks of each size up to 1,040 bytes.
const THREAD_CACHE: [f64; 2] = [65_536.0, 240_128.0];
/// The slowest growth that can be told from the finder's own in a counter.
const COUNTER_RESOLUTION: f64 = 32.0;
/// What a CUDA driver may spend on the host for each device block, with its events.
const DRIVER_BYTES_PER_BLOCK: f64 = 4096.0;

/// The driver loads each kernel at its first use, a page at a time, and new shapes need new kernels.
const LAZY_KERNELS: f64 = 16.0 * DEVICE_PAGE as f64;

/// Whether a counter's growth is only the overhead of blocks that the ledger holds.
pub(crate) fn is_side_effect(
    recording: &Recording,
    memory: Memory,
    trend: &Trend,
    series: &Series,
) -> bool {
    // Where `malloc` is hooked, a leak in it is the ledger's, so the counter need not be as keen.
    let is_keen = !series.all.bytes.slows_down() && !recording.evidence.coverage.hooks;
    trend.total as f64 <= overhead(recording, memory, trend.onset, trend.total as f64, is_keen)
        || trend.rate < COUNTER_RESOLUTION
}

/// Whether the hooks' count of a memory rose during these iterations, and the whole of it did not.
///
/// A free goes past its hook if the caller has the function's address from before the hook was set.
/// The counter, which is the whole less the hooks' count, then falls as fast as that rises.
pub(crate) fn are_frees_missed(recording: &Recording, memory: Memory, during: Range<u64>) -> bool {
    if memory.has_peak() {
        return false;
    }
    let counter = recording.accounts.iter().position(|a| *a == Account { memory, step: None });
    let Some(counter) = counter else { return false };
    let counter = Levels::of(recording, counter);
    let ledger = Levels::of_ledger(recording, |other| other == memory);
    let samples =
        samples_since(recording, during.start).iter().take_while(|s| s.first <= during.end);
    let read = |sample: &Sample| {
        let hooked = ledger.at(sample)?.last;
        Some((hooked, hooked.saturating_add(counter.at(sample)?.last)))
    };
    let readings: Vec<_> = samples.filter_map(read).collect();
    // Memory that is older than the hooks may be freed once, but not all along.
    let falls_behind = |half: &[(i64, i64)]| {
        let (first, last) = (half[0], half[half.len() - 1]);
        last.1.saturating_sub(first.1) < last.0.saturating_sub(first.0) / 4
    };
    let middle = readings.len() / 2;
    middle > 0 && falls_behind(&readings[..=middle]) && falls_behind(&readings[middle..])
}

/// Whether most of a counter's growth is in the stacks of threads.
pub(crate) fn is_stacks(recording: &Recording, memory: Memory, trend: &Trend) -> bool {
    let samples = samples_since(recording, trend.onset).iter();
    let mut stacks =
        samples.filter_map(|sample| Some((sample.end(), sample.gauges.as_ref()?.stacks?)));
    let rate = stacks.next().zip(stacks.next_back()).map(|((then, first), (now, last))| {
        last.saturating_sub(first) as f64 / now.saturating_sub(then).max(1) as f64
    });
    memory == Memory::Mapped && rate > Some(trend.rate / 2.0)
}

/// The fastest leak in a counter that would pass for such overhead.
pub(crate) fn could_hide(recording: &Recording, memory: Memory) -> f64 {
    let (end, from) = (recording.sampled_iterations(), last_third(recording.sampled_iterations()));
    (overhead(recording, memory, from, 0.0, true) / (end - from).max(1) as f64)
        .max(COUNTER_RESOLUTION)
}

/// How much of a rise by `total` since `onset` may be overhead.
fn overhead(recording: &Recording, memory: Memory, onset: u64, total: f64, is_keen: bool) -> f64 {
    let (heap, heap_blocks) =
        ledger_change(recording, onset, &|memory| matches!(memory, Memory::Heap | Memory::Native));
    let (pinned, pinned_blocks) =
        ledger_change(recording, onset, &|memory| memory == Memory::Pinned);
    let coverage = &recording.evidence.coverage;
    let (device, device_blocks) = ledger_change(recording, onset, &|memory| !memory.is_host());
    let of_blocks = match memory {
        // Large blocks are rounded up to pages, and small ones to 16 bytes.
        Memory::Heap | Memory::Native => {
            let threads = last_gauges(recording).and_then(|(_, gauges)| gauges.busy_threads);
            heap / 30.0
                + 16.0 * heap_blocks
                + DRIVER_BYTES_PER_BLOCK * (device_blocks + pinned_blocks)
                + THREAD_CACHE[usize::from(!is_keen)] * threads.unwrap_or(0) as f64
        }
        Memory::Mapped if coverage.allocator_maps => {
            // Such allocators reserve far ahead, so only resident pages can confirm it.
            let resident = resident_change(recording, onset).unwrap_or(total);
            if resident - 1.5 * heap < total / 4.0 { total } else { heap / 2.0 }
        }
        Memory::Mapped => device / 16.0,
        Memory::Cuda(ordinal) if coverage.counted_devices.contains(&ordinal) => {
            device / 30.0 + 512.0 * device_blocks + LAZY_KERNELS
        }
        _ => device / 30.0 + 512.0 * device_blocks,
    };
    // The driver maps pinned memory, a page of the device's at a time.
    let of_pinned = if memory == Memory::Mapped && pinned > 0.0 {
        2.0 * (pinned + DEVICE_PAGE as f64)
    } else {
        0.0
    };
    of_blocks + of_pinned + COUNTER_NOISE
}

/// By how many bytes and blocks the ledger's accounts have moved, up or down.
fn ledger_change(recording: &Recording, since: u64, of: &dyn Fn(Memory) -> bool) -> (f64, f64) {
    let samples = samples_since(recording, since);
    let (Some(first), Some(last)) = (samples.first(), samples.last()) else { return (0.0, 0.0) };
    let (mut bytes, mut blocks) = (0.0, 0.0);
    for account in ledger_accounts(recording, of) {
        let levels = Levels::of(recording, account);
        let (first, last) = (levels.at_or_empty(first), levels.at_or_empty(last));
        bytes += last.last.abs_diff(first.floor) as f64;
        blocks += last.blocks.abs_diff(first.blocks) as f64;
    }
    (bytes, blocks)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{add_account, leaking_run};
    use crate::growth::growth;

    const MALLOC: Account = Account { memory: Memory::Native, step: None };

    #[test]
    fn a_counter_that_only_has_the_overhead_of_growing_blocks_does_not_grow() {
        let growing = |rate: u64| {
            let mut recording = leaking_run(10_000);
            add_account(&mut recording, MALLOC, |i| rate * i);
            growth(&recording).len()
        };
        assert_eq!([growing(1600), growing(3000)], [1, 2]);
    }

    #[test]
    fn hooks_have_missed_frees_if_the_counter_falls_as_they_rise() {
        let are_missed = |fall: u64| {
            let mut recording = leaking_run(1000);
            recording.accounts[0].memory = Memory::Native;
            add_account(&mut recording, MALLOC, |i| fall * (100 - i));
            are_frees_missed(&recording, Memory::Native, 0..100)
        };
        assert_eq!([are_missed(1000), are_missed(500)], [true, false]);
    }
}
