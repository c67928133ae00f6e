//! How full the host and each device are, and how long that leaves.

use leakfinder_recording::{Gauges, Memory, Place, Recording, Sample, StepRole};

use crate::Usage;
use crate::growth::Growth;

/// The host's usage, then each device's, with `growing` projected to the limit.
pub fn usage(recording: &Recording, growing: &[Growth]) -> Vec<Usage> {
    let gauges = last_gauges(recording);
    let limit = recording.evidence.limit.as_ref();
    let resident = gauges.and_then(|(_, gauges)| gauges.resident());
    let host = Room {
        place: Place::Host,
        // Counters are read less often than the ledger, which knows what came since.
        used: gauges.zip(resident).map(|((then, _), resident)| {
            let heap =
                |sample| live(recording, sample, |memory| memory == Memory::Heap).unwrap_or(0);
            let since = recording.samples.last().map_or(0, heap).saturating_sub(heap(then));
            resident.saturating_add_signed(since)
        }),
        limit: limit.map(|limit| (limit.bytes, limit.source.clone())),
    };
    let mut usage = vec![host.project(recording, growing)];
    for device in &recording.evidence.devices {
        let holds = |memory| memory == Memory::Cuda(device.ordinal);
        let counted = recording.samples.last().and_then(|sample| live(recording, sample, holds));
        let pools = gauges.into_iter().flat_map(|(_, gauges)| &gauges.pools);
        let pooled =
            pools.filter(|pool| pool.device == device.ordinal).map(|pool| pool.used).next();
        let room = Room {
            place: Place::Cuda(device.ordinal),
            used: counted.map(|bytes| bytes.max(0) as u64).max(pooled),
            limit: device
                .capacity
                .zip(Some(device.name.clone().unwrap_or_else(|| "device".into()))),
        };
        usage.push(room.project(recording, growing));
    }
    usage
}

struct Room {
    place: Place,
    used: Option<u64>,
    limit: Option<(u64, String)>,
}

impl Room {
    fn project(self, recording: &Recording, growing: &[Growth]) -> Usage {
        let here = growing.iter().filter(|growth| growth.memory.place() == self.place);
        let rate: f64 = here.map(|growth| growth.trend.rate).sum();
        let (limit, limit_source) = self.limit.unzip();
        let both = self.used.zip(limit.filter(|&limit| limit > 0));
        // It is an iteration's peak that meets the limit, not its floor.
        let free = |(used, limit): (u64, u64)| {
            limit.saturating_sub(used).saturating_sub(peak_above_floor(recording, self.place))
        };
        let iterations_left =
            both.filter(|_| rate > 0.0).map(|both| (free(both) as f64 / rate) as u64);
        Usage {
            place: self.place,
            used: self.used,
            limit,
            limit_source,
            share: both.map(|(used, limit)| used as f64 / limit as f64),
            bytes_per_iteration: rate.round() as u64,
            iterations_left,
            seconds_left: iterations_left
                .zip(pace(recording))
                .map(|(left, pace)| left as f64 * pace),
        }
    }
}

pub(crate) fn last_gauges(recording: &Recording) -> Option<(&Sample, &Gauges)> {
    recording.samples.iter().rev().find_map(|sample| Some((sample, sample.gauges.as_ref()?)))
}

/// The live bytes of the chosen memories at the end of a sample, if any were read.
pub(crate) fn live(
    recording: &Recording,
    sample: &Sample,
    of: impl Fn(Memory) -> bool,
) -> Option<i64> {
    let levels =
        recording.accounts.iter().zip(&sample.levels).filter(|(account, _)| of(account.memory));
    levels.filter_map(|(_, level)| Some(level.as_ref()?.last)).reduce(i64::saturating_add)
}

fn peak_above_floor(recording: &Recording, place: Place) -> u64 {
    let of = |memory: Memory| memory.place() == place;
    let above = |sample: &Sample| {
        let flows = sample.flows.iter().filter(|flow| of(flow.memory));
        let peak = flows.filter_map(|flow| flow.peak).max()?;
        let on_this_thread =
            recording.accounts.iter().zip(&sample.levels).filter(|(account, _)| {
                let role = account.step.map(|step| recording.steps[step].role);
                of(account.memory) && role.is_some_and(|role| role != StepRole::Thread)
            });
        let floor = on_this_thread.filter_map(|(_, level)| Some(level.as_ref()?.last));
        u64::try_from(floor.fold(peak, i64::saturating_sub)).ok()
    };
    recording.samples.iter().rev().take(64).filter_map(above).max().unwrap_or(0)
}

/// The usual seconds per iteration lately, which the finder's own pauses do not move.
fn pace(recording: &Recording) -> Option<f64> {
    let each = |pair: &[Sample]| pair[1].nanos.saturating_sub(pair[0].nanos) / pair[1].count.max(1);
    let mut recent: Vec<_> = recording.samples.windows(2).rev().take(256).map(each).collect();
    recent.sort_unstable();
    recent.truncate(recent.len() - recent.len() / 20);
    let total: f64 = recent.iter().map(|&nanos| nanos as f64).sum();
    (!recent.is_empty()).then(|| total / recent.len() as f64 / 1e9)
}
