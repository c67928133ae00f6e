//! Which rising accounts are the loop's own growth, and which have another explanation.

use leakfinder_recording::{Account, Bytes, Memory, Recording, Sample, StepId, StepRole};

use crate::trend::{self, Course, Floor, Trend, last_third};
use crate::usage::last_gauges;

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
}

#[derive(Debug, Default)]
pub(crate) struct Assessment {
    pub(crate) growing: Vec<Growth>,
    /// Growth that stopped too near the end to be called harmless, and that in words.
    pub(crate) just_stopped: Vec<Growth>,
    pub(crate) doubt: Option<String>,
    pub(crate) notes: Vec<String>,
}

/// The accounts that grow and that the loop has to answer for, fastest first.
pub fn growth(recording: &Recording) -> Vec<Growth> {
    assess(recording).growing
}

pub(crate) fn assess(recording: &Recording) -> Assessment {
    let mut result = Assessment::default();
    let tolerance = recording.run.tolerance as f64;
    for (index, account) in recording.accounts.iter().enumerate() {
        let floor = Floor::of(recording, index);
        let (trend, stopped_at) = match trend::course(&floor) {
            // A dear counter is left unread only while the address space shows no growth.
            _ if floor.end < last_third(recording.sampled_iterations()) => continue,
            Course::Flat => continue,
            Course::Rising(trend) => (trend, None),
            Course::Stopped(trend, at) => (trend, Some(at)),
        };
        let growth = Growth { account: index, memory: account.memory, step: account.step, trend };
        if account.step.is_none() && is_side_effect(recording, &growth) {
            continue;
        }
        let (what, rate) = (describe(recording, account), Bytes(trend.rate));
        let mut note = |text| result.notes.extend((trend.rate >= tolerance).then_some(text));
        if let Some(why) = disowned(recording, &growth) {
            note(format!("{what} grows by {rate} per iteration, but {why}."));
        } else if let Some(at) = stopped_at {
            let end = recording.sampled_iterations();
            if end.saturating_sub(at) >= end / 10 {
                note(format!("{what} grew until iteration {at} and has been flat since."));
            } else if trend.rate >= tolerance {
                result.just_stopped.push(growth);
                result.doubt = Some(format!(
                    "{what} grew by {rate} per iteration until iteration {at}, too near the end to \
                     call it flat; a run of {} iterations would settle it",
                    at.saturating_add(at / 2)
                ));
            }
        } else {
            result.growing.push(growth);
        }
    }
    drop_turnover(recording, &mut result);
    result.growing.sort_by(|a, b| b.trend.rate.total_cmp(&a.trend.rate));
    result
}

fn describe(recording: &Recording, account: &Account) -> String {
    match account.step.and_then(|step| recording.steps.get(step)) {
        Some(step) => format!("The {} memory born in `{}`", account.memory, step.name),
        None => format!("The process's {} memory", account.memory),
    }
}

/// Why growth outside the loop's thread is not this finder's to judge.
fn disowned(recording: &Recording, growth: &Growth) -> Option<&'static str> {
    let role = growth.step.and_then(|step| recording.steps.get(step)).map(|step| step.role);
    let overlap = recording.evidence.coverage.overlapped_until;
    if role.is_some_and(|role| role != StepRole::Thread) {
        None
    } else if recording.run.this_thread_only {
        Some("only the loop's own thread is judged")
    } else {
        // An overlap that ended long ago cannot explain growth that goes on.
        let recent = growth.trend.onset.max(last_third(recording.sampled_iterations()));
        overlap.filter(|&until| until >= recent).map(|_| "another finder ran, so it may be its")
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

fn samples_since(recording: &Recording, iteration: u64) -> &[Sample] {
    &recording.samples[recording.samples.partition_point(|sample| sample.end() <= iteration)..]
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

/// The change of resident memory that no file backs.
pub(crate) fn resident_change(recording: &Recording, since: u64) -> Option<f64> {
    let gauges = samples_since(recording, since).iter().filter_map(|s| s.gauges.as_ref());
    let mut resident =
        gauges.filter_map(|g| Some(g.resident()? as f64 - g.own.unwrap_or(0) as f64));
    let first = resident.next()?;
    Some(resident.next_back()? - first)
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
            result.notes.push(format!(
                "New {memory} memory replaces older memory at the same rate, as in a buffer that was \
                 filled before the loop. That is not counted as growth."
            ));
        }
    }
}
