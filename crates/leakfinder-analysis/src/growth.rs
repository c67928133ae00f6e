//! Which rising accounts are the loop's own growth, and which have another explanation.

use leakfinder_recording::{Memory, Recording, Sample, StepId, StepRole};

use crate::levels::{last_gauges, resident_change, samples_since};
use crate::remark::{Doubt, Remark, Unjudged};
use crate::surge;
use crate::trend::{self, Course, Floor, Trend, last_third};

/// A counter wobbles by a few of the allocator's cached blocks.
const COUNTER_NOISE: f64 = 8192.0;
/// glibc counts a thread's cache of freed blocks as in use, and that takes long to fill.
const THREAD_CACHE: f64 = 65_536.0;
/// The slowest growth that can be told from the finder's own in a counter.
const COUNTER_RESOLUTION: f64 = 32.0;
/// What a CUDA driver may spend on the host for each device block, with its events.
const DRIVER_BYTES_PER_BLOCK: f64 = 4096.0;

/// An account whose floor is still rising.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Growth {
    /// An index into [`Recording::accounts`].
    pub account: usize,
    /// The kind of memory.
    pub memory: Memory,
    /// The step in which the bytes are born, unless the account is a counter.
    pub step: Option<StepId>,
    /// How it grows.
    pub trend: Trend,
    /// Whether its memory grows so fast that a search cannot wait.
    pub is_large: bool,
    /// Whether only a surge shows it, and no trend yet.
    pub is_surge: bool,
}

#[derive(Debug, Default)]
pub(crate) struct Assessment {
    pub(crate) growing: Vec<Growth>,
    /// Growth that stopped too near the end to be called harmless.
    pub(crate) just_stopped: Vec<Growth>,
    pub(crate) doubt: Option<Doubt>,
    pub(crate) remarks: Vec<Remark>,
}

/// The accounts that grow and that the loop has to answer for, fastest first.
pub fn growth(recording: &Recording) -> Vec<Growth> {
    assess(recording).growing
}

pub(crate) fn assess(recording: &Recording) -> Assessment {
    let mut result = Assessment::default();
    let tolerance = recording.run.tolerance as f64;
    let surges = surge::surges(recording);
    for (index, &account) in recording.accounts.iter().enumerate() {
        let floor = Floor::of(recording, index);
        let surge = surges.iter().find(|surge| surge.0 == index).map(|surge| surge.1);
        let (trend, stopped_at, is_surge) = match (trend::course(&floor), surge) {
            // A dear counter is left unread only while the address space shows no growth.
            _ if floor.end < last_third(recording.sampled_iterations()) => continue,
            (Course::Rising(trend), _) if surge.is_none_or(|s| s.rate < 2.0 * trend.rate) => {
                (trend, None, false)
            }
            (_, Some(surge)) => (surge, None, true),
            (Course::Stopped(trend, at), None) => (trend, Some(at), false),
            _ => continue,
        };
        let (memory, step, rate) = (account.memory, account.step, trend.rate);
        let growth =
            Growth { account: index, memory, step, trend, is_large: surge.is_some(), is_surge };
        if step.is_none() && is_side_effect(recording, &growth) {
            continue;
        }
        let mut remark = |remark| result.remarks.extend((rate >= tolerance).then_some(remark));
        if let Some(why) = disowned(recording, &growth) {
            remark(Remark::Unjudged { account, rate, why });
        } else if let Some(at) = stopped_at {
            let end = recording.sampled_iterations();
            if end.saturating_sub(at) >= end / 10 {
                remark(Remark::Stopped(account, at));
            } else if rate >= tolerance {
                result.just_stopped.push(growth);
                result.doubt = Some(Doubt::JustStopped { account, rate, at });
            }
        } else {
            result.growing.push(growth);
        }
    }
    drop_turnover(recording, &mut result);
    result.growing.sort_by(|a, b| b.trend.rate.total_cmp(&a.trend.rate));
    result
}

/// Why growth outside the loop's thread is not this finder's to judge.
fn disowned(recording: &Recording, growth: &Growth) -> Option<Unjudged> {
    let role = growth.step.and_then(|step| recording.steps.get(step)).map(|step| step.role);
    let overlap = recording.evidence.coverage.overlapped_until;
    if role.is_some_and(|role| role != StepRole::Thread) {
        None
    } else if recording.run.this_thread_only {
        Some(Unjudged::OtherThread)
    } else {
        // An overlap that ended long ago cannot explain growth that goes on.
        let recent = growth.trend.onset.max(last_third(recording.sampled_iterations()));
        overlap.filter(|&until| until >= recent).map(|_| Unjudged::OtherFinder)
    }
}

/// Whether a counter's growth is only the overhead of blocks that the ledger holds.
fn is_side_effect(recording: &Recording, growth: &Growth) -> bool {
    let since = |memory| ledger_change(recording, growth.trend.onset, memory);
    let (heap, heap_blocks) = since(&|memory| memory == Memory::Heap);
    let (device, device_blocks) = since(&|memory| !memory.is_host());
    let total = growth.trend.total as f64;
    let overhead = match growth.memory {
        // Large blocks are rounded up to pages, and small ones to 16 bytes.
        Memory::Heap | Memory::Native => {
            let threads = last_gauges(recording).and_then(|(_, gauges)| gauges.busy_threads);
            heap / 30.0
                + 16.0 * heap_blocks
                + DRIVER_BYTES_PER_BLOCK * device_blocks
                + THREAD_CACHE * threads.unwrap_or(0) as f64
        }
        Memory::Mapped if recording.evidence.coverage.allocator_maps => {
            // Such allocators reserve far ahead, so only resident pages can confirm it.
            let resident = resident_change(recording, growth.trend.onset).unwrap_or(total);
            if resident - 1.5 * heap < total / 4.0 { total } else { heap / 2.0 }
        }
        Memory::Mapped => device / 16.0,
        _ => device / 30.0 + 512.0 * device_blocks,
    };
    total <= overhead + COUNTER_NOISE || growth.trend.rate < COUNTER_RESOLUTION
}

/// By how many bytes and blocks the ledger's accounts have moved, up or down.
fn ledger_change(recording: &Recording, since: u64, of: &dyn Fn(Memory) -> bool) -> (f64, f64) {
    let samples = samples_since(recording, since);
    let accounts = recording.accounts.iter().enumerate();
    accounts.filter(|(_, account)| account.step.is_some() && of(account.memory)).fold(
        (0.0, 0.0),
        |(bytes, blocks), (index, _)| {
            let level =
                |sample: Option<&Sample>| sample.and_then(|s| s.level(index)).unwrap_or_default();
            let (first, last) = (level(samples.first()), level(samples.last()));
            (
                bytes + last.last.abs_diff(first.floor) as f64,
                blocks + last.blocks.abs_diff(first.blocks) as f64,
            )
        },
    )
}

/// A buffer filled before the loop passes from one account to another as its items are replaced.
/// A data set that is being used up falls too, but not by just what a leak gains.
fn drop_turnover(recording: &Recording, result: &mut Assessment) {
    let samples = samples_since(recording, last_third(recording.sampled_iterations()));
    let [first, middle, last] = [0, samples.len() / 2, samples.len().saturating_sub(1)];
    let change = |account: usize, from: usize, to: usize| {
        let level = |index: usize| samples.get(index).and_then(|sample| sample.level(account));
        level(to).zip(level(from)).map_or(0.0, |(to, from)| to.last as f64 - from.last as f64)
    };
    let mut memories: Vec<_> = result.growing.iter().map(|growth| growth.memory).collect();
    memories.sort_unstable();
    memories.dedup();
    for memory in memories {
        let falls = |&index: &usize| {
            recording.accounts[index].memory == memory
                && recording.accounts[index].step.is_some()
                && change(index, first, middle) < 0.0
                && change(index, middle, last) < 0.0
        };
        let each_fall: Vec<_> =
            (0..recording.accounts.len()).filter(falls).map(|i| -change(i, first, last)).collect();
        let rise = |growth: &Growth| {
            let in_ledger = growth.memory == memory && growth.step.is_some();
            if in_ledger { change(growth.account, first, last) } else { 0.0 }
        };
        // A sawtooth beside it may seem to fall too, so each is also tried alone.
        let matches = |rise: f64| {
            let mut falls = each_fall.iter().copied().chain([each_fall.iter().sum()]);
            falls.any(|fall| fall > 0.0 && (rise - fall).abs() <= 0.1 * fall)
        };
        let before = result.growing.len();
        if matches(result.growing.iter().map(rise).sum()) {
            result.growing.retain(|growth| rise(growth) == 0.0);
        } else if let Some(index) = result.growing.iter().position(|growth| matches(rise(growth))) {
            result.growing.remove(index);
        }
        if result.growing.len() < before {
            result.remarks.push(Remark::Turnover(memory));
        }
    }
}
