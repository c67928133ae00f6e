//! How full the host and each device are, and how long that leaves.

use leakfinder_recording::{Limit, Place, Recording, Sample};
use serde::Serialize;

use crate::growth::Growth;
use crate::levels::{Levels, last_gauges, last_room};
use crate::trend::MIN_ITERATIONS;

/// The peaks of this many of the latest samples are taken to come again.
const RECENT_PEAKS: usize = 64;

/// How full the host or a device is, and when it will run out.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Usage {
    /// The host, or a device.
    pub place: Place,
    /// The bytes that this process uses, as the limit counts them.
    pub used: Option<u64>,
    /// The most that it can use: the limit, less what other processes take of that.
    pub limit: Option<u64>,
    /// Where the limit comes from: `RAM`, `cgroup v1`, `cgroup v2`, `memory.high`, `ulimit -v`,
    /// `ulimit -d`, `CommitLimit` or the device's name.
    pub limit_source: Option<String>,
    /// `used` over `limit`.
    pub share: Option<f64>,
    /// The sum of all growth there.
    pub bytes_per_iteration: u64,
    /// The iterations until it is full, if it grows.
    pub iterations_left: Option<u64>,
    /// The same in seconds, at the recent pace.
    pub seconds_left: Option<f64>,
}

impl Usage {
    /// How many more bytes the place can give, if that is known.
    pub(crate) fn left(&self) -> Option<u64> {
        Some(self.limit?.saturating_sub(self.used?))
    }
}

/// The host's usage, then each device's, with `growing` projected to the limit.
pub fn usage(recording: &Recording, growing: &[Growth]) -> Vec<Usage> {
    let devices = recording.evidence.devices.iter().map(|device| Place::Cuda(device.ordinal));
    [Place::Host].into_iter().chain(devices).map(|place| of(recording, growing, place)).collect()
}

/// How many more bytes a place can give at the end of the recording.
pub(crate) fn room_left(recording: &Recording, place: Place) -> Option<u64> {
    of(recording, &[], place).left()
}

fn of(recording: &Recording, growing: &[Growth], place: Place) -> Usage {
    let ledger = Levels::of_ledger(recording, |memory| memory.place() == place);
    let level = |sample| Some(ledger.at(sample)?.last);
    let now = recording.samples.last().and_then(level);
    // Counters are read less often than the ledger, which knows what came since.
    let by_now = |then, used: u64| {
        used.saturating_add_signed(now.unwrap_or(0).saturating_sub(level(then).unwrap_or(0)))
    };
    let device = recording.evidence.devices.iter().find(|d| Place::Cuda(d.ordinal) == place);
    let gauges = last_gauges(recording);
    let (used, limit) = match (last_room(recording, place), device) {
        (Some((then, room)), _) => {
            (Some(by_now(then, room.used)), Some((room.used.saturating_add(room.left), room.limit)))
        }
        (None, Some(device)) => {
            let mut pools = gauges.into_iter().flat_map(|(_, gauges)| &gauges.pools);
            let pooled = pools.find(|pool| pool.device == device.ordinal).map(|pool| pool.used);
            (now.map(|now| now.max(0) as u64).max(pooled), device.capacity.zip(Some(Limit::Device)))
        }
        (None, None) => (gauges.and_then(|(then, g)| Some(by_now(then, g.resident()?))), None),
    };
    let name = |limit| match limit {
        Limit::Ram => "RAM",
        Limit::CgroupV1 => "cgroup v1",
        Limit::CgroupV2 => "cgroup v2",
        Limit::CgroupHigh => "memory.high",
        Limit::AddressSpace => "ulimit -v",
        Limit::Data => "ulimit -d",
        Limit::Commit => "CommitLimit",
        Limit::Device => device.and_then(|device| device.name.as_deref()).unwrap_or("device"),
    };
    let counts_address_space =
        matches!(limit, Some((_, Limit::AddressSpace | Limit::Data | Limit::Commit)));
    // A device's room has all that its pool holds free, but what is stranded there is of no use.
    let stranded =
        growing.iter().filter(|g| g.is_slack && g.memory.place() == place && place != Place::Host);
    let used =
        used.map(|used| stranded.map(|growth| growth.trend.total).fold(used, u64::saturating_add));
    let (limit, limit_source) = limit.map(|(bytes, limit)| (bytes, name(limit).to_owned())).unzip();
    let both = used.zip(limit.filter(|&limit| limit > 0));

    let here = growing
        .iter()
        .filter(|g| g.memory.place() == place && (counts_address_space || !g.is_stacks));
    let rate: f64 = here.clone().map(|growth| growth.trend.rate).sum();
    let quickening: f64 = here.map(|growth| growth.trend.quickening).sum();
    // Solves rate·n + quickening·n²/2 = free.
    let lasts = |free: f64| 2.0 * free / (rate + (rate * rate + 2.0 * quickening * free).sqrt());
    // It is an iteration's peak that meets the limit. It can reuse what malloc holds free.
    let reusable = gauges.and_then(|(_, g)| g.malloc_free).filter(|_| place == Place::Host);
    let needed = peak_above_floor(recording, &ledger, place).saturating_sub(reusable.unwrap_or(0));
    let has_failed =
        recording.fatal_failure().is_some_and(|failure| failure.memory.place() == place);
    let free = |(used, limit): (u64, u64)| match has_failed {
        true => 0,
        false => limit.saturating_sub(used).saturating_sub(needed),
    };
    let iterations_left = both.filter(|_| rate > 0.0).map(|both| lasts(free(both) as f64) as u64);
    Usage {
        place,
        used,
        limit,
        limit_source,
        share: both.map(|(used, limit)| used as f64 / limit as f64),
        bytes_per_iteration: if rate > 0.0 {
            rate.round() as u64
        } else {
            early_rise(recording, &ledger)
        },
        iterations_left,
        seconds_left: iterations_left.zip(pace(recording)).map(|(left, pace)| left as f64 * pace),
    }
}

/// The least that any iteration after the first has added, in a run too short to be judged.
fn early_rise(recording: &Recording, ledger: &Levels<'_>) -> u64 {
    if recording.sampled_iterations() >= MIN_ITERATIONS {
        return 0;
    }
    let level = |sample| ledger.at_or_empty(sample).last;
    let rises =
        recording.samples.windows(2).map(|pair| level(&pair[1]).saturating_sub(level(&pair[0])));
    rises.min().unwrap_or(0).max(0) as u64
}

fn peak_above_floor(recording: &Recording, ledger: &Levels<'_>, place: Place) -> u64 {
    let above = |sample: &Sample| {
        let flows = sample.flows.iter().filter(|flow| flow.memory.place() == place);
        let peak = flows.filter_map(|flow| flow.peak).max()?;
        u64::try_from(peak.saturating_sub(ledger.at(sample)?.last)).ok()
    };
    recording.samples.iter().rev().take(RECENT_PEAKS).filter_map(above).max().unwrap_or(0)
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{leaking_run, run_of, set_room, steady};
    use crate::trend::Trend;

    fn left(growth: Growth) -> (Option<u64>, Option<f64>) {
        let mut recording = leaking_run(100);
        set_room(&mut recording, 10_000, 30_000);
        let usage = usage(&recording, &[growth]).remove(0);
        assert_eq!((usage.limit, usage.share), (Some(40_000), Some(0.25)));
        (usage.iterations_left, usage.seconds_left)
    }

    #[test]
    fn the_time_left_follows_growth_that_quickens() {
        assert_eq!(left(steady(100)), (Some(300), Some(300.0)));
        let trend = Trend { quickening: 4.0, ..steady(100).trend };
        assert_eq!(left(Growth { trend, ..steady(100) }).0, Some(100));
    }

    #[test]
    fn stacks_that_are_never_touched_fill_no_ram() {
        assert_eq!(left(Growth { is_stacks: true, ..steady(100) }), (None, None));
    }

    #[test]
    fn a_run_too_short_to_judge_gives_its_smallest_rise() {
        let rate =
            |iterations| usage(&run_of(iterations, |i| 100 * i * i), &[])[0].bytes_per_iteration;
        assert_eq!([rate(19), rate(20)], [100, 0]);
    }
}
