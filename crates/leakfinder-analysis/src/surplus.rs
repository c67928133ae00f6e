//! Memory that is charged to the process beyond its live blocks, and that keeps rising.
//!
//! A process is killed for its resident memory, and a device is full when its pool has reserved
//! all of it. So those figures have the last word, whatever the ledger says.

use leakfinder_recording::{
    Account, Gauges, Holder, Kind, Memory, Note, Pages, Place, Recording, Reservation, Sample,
    SiteShare, StepId,
};

use crate::growth::Growth;
use crate::keeper::{Basis, Confidence, Keeper};
use crate::levels::{Levels, last_gauges};
use crate::trend::{MIN_ITERATIONS, Trend, rising_lows};

/// A smaller rise in half of a run is not worth a word.
pub const NOTABLE_SURPLUS: u64 = 16 << 20;
/// What a block of the host takes beside its bytes, at most.
const PER_BLOCK: i64 = 32;

/// Whether the host's surplus is rising, so that its pages are worth reading.
pub fn has_surplus(recording: &Recording) -> bool {
    rising(recording, Place::Host).is_some()
}

/// The free memory of the host's allocator and of each device's pool, where that keeps rising.
pub fn fragmentation(recording: &Recording) -> Vec<Keeper> {
    let devices = recording.evidence.devices.iter().map(|device| Memory::Cuda(device.ordinal));
    let on_devices = devices.filter_map(|memory| {
        slack_keeper(recording, memory, None, rising(recording, memory.place())?)
    });
    let on_host = rising(recording, Place::Host).and_then(|trend| host_slack(recording, trend));
    on_host.into_iter().chain(on_devices).collect()
}

/// What a rise of resident memory amounts to, where it is not slack.
#[derive(Debug, PartialEq)]
pub(crate) enum Resident {
    Leak(Box<Keeper>),
    /// Resident memory rises by this many bytes per iteration, and the cause is unknown.
    Unclear(f64),
}

/// `None` if the surplus does not rise, or is reported as something else: as `known` growth of a
/// counter, as fragmentation, or as a block of the heap that is being filled.
pub(crate) fn resident(recording: &Recording, known: &[Keeper]) -> Option<Resident> {
    let trend = rising(recording, Place::Host)?;
    let is_most = |bytes: f64| bytes >= trend.total as f64 / 2.0;
    let by_counters = known.iter().filter(|k| k.memory.is_host() && k.main().step.is_none());
    if is_most(by_counters.map(|keeper| keeper.total() as f64).sum())
        || host_slack(recording, trend).is_some()
    {
        return None;
    }
    let Some(unexplained) = rise_of(recording, |pages| pages.unexplained() as f64) else {
        // A finder that judges only its own thread does not read the pages, and need not explain them.
        let has_failed =
            recording.evidence.notes.iter().any(|note| matches!(note, Note::NoPages(_)));
        return has_failed.then_some(Resident::Unclear(trend.rate));
    };
    let reservations = &recording.evidence.reservations;
    let filled = reservations.iter().find(|one| filling_rate(one) >= trend.rate / 2.0);
    let leak = match filled {
        Some(filled) if filled.memory != Memory::Mapped => return None,
        // The pages may be another finder's.
        _ if recording.evidence.coverage.overlapped_until.is_some() => None,
        Some(mapping) => of_mapping(recording, mapping, trend),
        None if is_most(unexplained) => {
            keeper_of(recording, Memory::Mapped, None, trend).map(|mut keeper| {
                keeper.locate_counter(recording);
                Keeper { basis: Basis::Resident, ..keeper }
            })
        }
        None => None,
    };
    Some(leak.map_or(Resident::Unclear(trend.rate), |leak| Resident::Leak(Box::new(leak))))
}

/// The bytes per iteration by which a reservation was written to between its last two readings.
fn filling_rate(reservation: &Reservation) -> f64 {
    match reservation.written[..] {
        [.., (then, before), (now, after)] => {
            after.saturating_sub(before) as f64 / now.saturating_sub(then).max(1) as f64
        }
        _ => 0.0,
    }
}

/// A mapping is often far larger than memory. So its size is no bound, as that of a reserved `Vec` is.
fn of_mapping(recording: &Recording, mapping: &Reservation, trend: Trend) -> Option<Keeper> {
    Some(Keeper {
        kind: Kind::Mapping,
        holder: Some(Holder { reserved: true, ..Holder::new(Kind::Mapping, mapping.path.clone()) }),
        basis: Basis::Reservation(mapping.size),
        confidence: Confidence::Medium,
        ..keeper_of(recording, Memory::Mapped, Some(mapping.step), trend)?
    })
}

/// By how much one part of the pages has risen over the run.
fn rise_of(recording: &Recording, part: fn(&Pages) -> f64) -> Option<f64> {
    let evidence = &recording.evidence;
    Some(part(evidence.pages.as_ref()?) - evidence.first_pages.as_ref().map_or(0.0, part))
}

/// The host's surplus, which rises by `trend`, if most of that is the allocator's free memory.
fn host_slack(recording: &Recording, trend: Trend) -> Option<Keeper> {
    let pages = recording.evidence.pages.as_ref()?;
    if rise_of(recording, |pages| pages.slack as f64)? < trend.total as f64 / 2.0 {
        return None;
    }
    let mut keeper =
        slack_keeper(recording, Memory::Heap, pages.pins.first().map(|pin| pin.step), trend)?;
    let share = |bytes: u64| (bytes as f64 / pages.slack.max(1) as f64).min(1.0);
    let sites = pages.pins.iter().filter_map(|pin| {
        let frame = pin.path.first()?.clone();
        Some(SiteShare { frame, memory: Memory::Heap, step: pin.step, share: share(pin.bytes) })
    });
    keeper.holder = pages.pins.first().map(|pin| Holder {
        sites: sites.collect(),
        ..Holder::new(Kind::Unknown, pin.path.clone())
    });
    Some(keeper)
}

fn slack_keeper(
    recording: &Recording,
    memory: Memory,
    step: Option<StepId>,
    trend: Trend,
) -> Option<Keeper> {
    let mut keeper = keeper_of(recording, memory, step, trend)?;
    keeper.parts[0].0.is_slack = true;
    Some(Keeper { basis: Basis::Slack, confidence: Confidence::Medium, ..keeper })
}

/// A surplus has no account. It borrows that of its step, or any of the same memory.
fn keeper_of(
    recording: &Recording,
    memory: Memory,
    step: Option<StepId>,
    trend: Trend,
) -> Option<Keeper> {
    let accounts = || recording.accounts.iter();
    let account = accounts().position(|account| *account == Account { memory, step });
    let account = account.or_else(|| accounts().position(|account| account.memory == memory))?;
    let growth = Growth { step, ..Growth::new(recording, account, trend) };
    Some(Keeper::unknown(memory, vec![(growth, 1.0)]))
}

/// How a place's surplus rises, if it does so in each quarter of the run.
fn rising(recording: &Recording, place: Place) -> Option<Trend> {
    let iterations = recording.sampled_iterations();
    let (_, gauges) = last_gauges(recording).filter(|_| iterations >= MIN_ITERATIONS)?;
    if charged(gauges, place, 0)? < NOTABLE_SURPLUS as i64 {
        return None;
    }
    let readings = readings(recording, place);
    let [first, second, _, last] = rising_lows(&readings)?;
    // The first quarter has the warm-up, and so no part in the rate.
    let risen = last.saturating_sub(second) as u64;
    let rate = risen as f64 / (readings.last()?.0 / 2).max(1) as f64;
    let total = readings.last()?.1.saturating_sub(first) as u64;
    (risen >= NOTABLE_SURPLUS).then(|| Trend::steady(rate, 0, total))
}

/// By iteration: what is charged beyond the live blocks, and beyond the most that an iteration has
/// needed on top of those. An allocator keeps that much for the next iteration, and rightly so.
fn readings(recording: &Recording, place: Place) -> Vec<(u64, i64)> {
    let ledger = Levels::of_ledger(recording, |memory| memory.place() == place);
    let of_peaks =
        Levels::of_ledger(recording, |memory| memory.place() == place && memory.has_peak());
    let peak = |sample: &Sample| {
        sample
            .flows
            .iter()
            .filter(|flow| flow.memory.place() == place)
            .filter_map(|flow| flow.peak)
            .max()
    };
    let (mut readings, mut needed) = (Vec::new(), 0);
    for sample in &recording.samples {
        needed =
            needed.max(peak(sample).unwrap_or(0).saturating_sub(of_peaks.at_or_empty(sample).last));
        let Some(gauges) = &sample.gauges else { continue };
        let level = ledger.at_or_empty(sample);
        let mut kept = level.last;
        if place == Place::Host {
            kept = kept.saturating_add(level.blocks.saturating_mul(PER_BLOCK));
            // A request has no peak of its own. What those in flight need is what the levels leave out.
            let all = gauges.blocks.and_then(|bytes| i64::try_from(bytes).ok());
            needed = needed.max(all.map_or(0, |all| all.saturating_sub(kept)));
        }
        let accounted = kept.saturating_add(needed);
        let surplus =
            charged(gauges, place, level.last).map(|bytes| bytes.saturating_sub(accounted));
        readings.extend(surplus.map(|bytes| (sample.end(), bytes)));
    }
    readings
}

/// What the program is charged for at a place that has `live` bytes, the finder's own aside.
fn charged(gauges: &Gauges, place: Place, live: i64) -> Option<i64> {
    match place {
        Place::Cuda(device) => {
            let pool = gauges.pools.iter().find(|pool| pool.device == device)?;
            Some(live.saturating_add_unsigned(pool.slack()))
        }
        _ => i64::try_from(gauges.resident()?.saturating_sub(gauges.own?)).ok(),
    }
}

#[cfg(test)]
mod tests {
    use leakfinder_recording::{Flow, Level};

    use super::*;

    const MIB: u64 = 1 << 20;

    /// 100 iterations over 10 MiB of live blocks. The functions give each one's resident MiB and peak.
    fn run(resident: fn(u64) -> u64, peak: fn(u64) -> u64, pages: Pages) -> Recording {
        let sample = |first| Sample {
            first,
            count: 1,
            levels: vec![Some(Level::new(10 << 20, 1))],
            flows: vec![Flow {
                step: 0,
                memory: Memory::Heap,
                delta: 0,
                allocated: None,
                peak: Some((peak(first) * MIB) as i64),
            }],
            gauges: Some(Gauges {
                anonymous: Some(resident(first) * MIB),
                shared: Some(0),
                own: Some(0),
                ..Gauges::default()
            }),
            ..Sample::default()
        };
        let mut recording =
            Recording { samples: (0..100).map(sample).collect(), ..Recording::default() };
        recording.accounts = vec![
            Account { memory: Memory::Heap, step: Some(0) },
            Account { memory: Memory::Mapped, step: None },
        ];
        recording.evidence.pages = Some(pages);
        recording
    }

    fn pages(slack: u64) -> Pages {
        Pages { resident: 120 * MIB, live: 10 * MIB, slack: slack * MIB, ..Pages::default() }
    }

    #[test]
    fn the_pages_tell_slack_from_a_leak() {
        let [with_slack, without] = [110, 0].map(|slack| run(|i| 20 + i, |_| 20, pages(slack)));
        let [slack] = &fragmentation(&with_slack)[..] else { panic!("no one finding") };
        assert_eq!((slack.rate() / MIB as f64).round(), 1.0);
        assert_eq!(resident(&with_slack, &[]), None);
        assert_eq!(fragmentation(&without), []);
        assert!(matches!(resident(&without, &[]), Some(Resident::Leak(_))));
    }

    #[test]
    fn only_a_part_that_has_risen_explains_a_rise() {
        let mut recording = run(|i| 20 + i, |_| 20, pages(110));
        recording.evidence.first_pages = Some(pages(110));
        assert_eq!(fragmentation(&recording), []);
        assert!(matches!(resident(&recording, &[]), Some(Resident::Unclear(_))));
    }

    #[test]
    fn a_rise_whose_pages_could_not_be_read_is_unclear() {
        let mut recording = run(|i| 20 + i, |_| 20, pages(0));
        recording.evidence.pages = None;
        assert_eq!(resident(&recording, &[]), None);
        recording.evidence.note(Note::NoPages("permission denied".into()));
        assert!(matches!(resident(&recording, &[]), Some(Resident::Unclear(_))));
    }

    #[test]
    fn what_ever_higher_peaks_leave_is_no_surplus_and_neither_is_a_jump() {
        assert!(!has_surplus(&run(|i| 20 + i, |i| 20 + i, pages(110))));
        assert!(!has_surplus(&run(|i| if i < 60 { 20 } else { 120 }, |_| 20, pages(110))));
    }
}
