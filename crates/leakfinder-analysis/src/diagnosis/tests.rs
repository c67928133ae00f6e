//! Whole recordings built in code, and their verdicts.

use std::sync::Arc;

use leakfinder_recording::{
    Aged, Bisection, Bound, Ending, Gain, Gap, Holder, Level, Pages, Sample, Served,
};

use super::*;
use crate::fixtures::*;
use crate::keeper::Basis;

const WORKER: Account = Account { memory: Memory::Heap, step: Some(2) };

fn flat() -> Recording {
    run_of(100, |_| 5000)
}

fn rates(keepers: &[Keeper]) -> Vec<u64> {
    keepers.iter().map(|keeper| keeper.rate().round() as u64).collect()
}

fn doubt(recording: &Recording) -> Doubt {
    let diagnosis = diagnose(recording);
    assert_eq!(diagnosis.verdict, Verdict::Inconclusive);
    diagnosis.doubt.unwrap()
}

#[test]
fn a_verdict_is_spelt_as_in_the_json() {
    let spelt = [Verdict::Leak, Verdict::NoLeak, Verdict::Inconclusive].map(|v| v.to_string());
    assert_eq!(spelt, ["leak", "no_leak", "inconclusive"]);
}

#[test]
fn growth_over_the_tolerance_is_a_leak_with_no_doubt() {
    let mut recording = leaking_run(2000);
    recording.evidence.coverage.unmeasured = Some(Gap::NoCudaFeature);
    let diagnosis = diagnose(&recording);
    assert_eq!((diagnosis.verdict, rates(&diagnosis.leaks)), (Verdict::Leak, vec![2000]));
    assert_eq!(diagnosis.doubt, None);
    assert_eq!(rates(&current_leaks(&recording, &growth::growth(&recording))), [2000]);
}

#[test]
fn minor_growth_is_cleared_and_counts_in_what_could_hide() {
    let diagnosis = diagnose(&leaking_run(500));
    assert_eq!((diagnosis.verdict, rates(&diagnosis.minor)), (Verdict::NoLeak, vec![500]));
    assert!((500.0..1000.0).contains(&diagnosis.could_hide.unwrap()));
    assert_eq!(diagnose(&flat()).could_hide, Some(0.0));
}

#[test]
fn a_short_run_is_inconclusive_and_says_what_it_saw() {
    let seen = Seen { memory: Memory::Heap, first: 100, highest: 900, last: 300 };
    let recording = run_of(19, |i| [100, 900, 300][i.min(2) as usize]);
    assert_eq!(doubt(&recording), Doubt::TooShort(vec![seen]));
    assert_eq!(diagnose(&recording).could_hide, None);
    assert_eq!(diagnose(&run_of(20, |_| 100)).verdict, Verdict::NoLeak);
}

#[test]
fn unmeasured_memory_bars_an_all_clear() {
    let mut recording = flat();
    recording.evidence.coverage.unmeasured = Some(Gap::NoCudaFeature);
    assert_eq!(doubt(&recording), Doubt::Unmeasured(Gap::NoCudaFeature));
}

#[test]
fn growth_that_has_only_just_stopped_is_a_doubt_unless_it_is_minor_or_bounded() {
    let until_95 = |rate| run_of(100, move |i| rate * i.min(95));
    let mut recording = until_95(2000);
    assert!(matches!(doubt(&recording), Doubt::JustStopped { at: 95, .. }));
    recording.run.bounds.push(Bound { step: "forward".into(), bytes: MIB });
    assert_eq!(diagnose(&recording).verdict, Verdict::NoLeak);
    assert_eq!(diagnose(&until_95(500)).verdict, Verdict::NoLeak);
}

#[test]
fn growth_that_has_stopped_is_told_once_as_held_or_as_a_remark() {
    let stopped = |rate| {
        let diagnosis = diagnose(&run_of(100, |i| rate * i.min(85)));
        let has_remark =
            diagnosis.remarks.iter().any(|remark| matches!(remark, Remark::Stopped(_, 85)));
        (diagnosis.verdict, diagnosis.held.len(), has_remark)
    };
    assert_eq!(stopped(100_000), (Verdict::NoLeak, 1, false));
    assert_eq!(stopped(2000), (Verdict::NoLeak, 0, true));
}

#[test]
fn growth_that_bisection_saw_stop_is_no_leak() {
    let verdict = |end| {
        let mut recording = leaking_run(2000);
        recording.evidence.bisection = Some(Bisection { end: Some(end), ..Bisection::default() });
        diagnose(&recording).verdict
    };
    assert_eq!(verdict(BisectionEnd::GrowthStopped), Verdict::NoLeak);
    assert_eq!(verdict(BisectionEnd::NoCuts), Verdict::Leak);
}

#[test]
fn rises_that_have_filled_memory_are_a_leak_however_few() {
    let verdict = |level: fn(u64) -> u64| {
        let mut recording = run_of(5, level);
        set_room(&mut recording, 5 * MIB, 0);
        fail(&mut recording, 5 * MIB, MIB, None);
        diagnose(&recording).verdict
    };
    assert_eq!(verdict(|i| (i + 1) * MIB), Verdict::Leak);
    assert_eq!(verdict(|_| 5 * MIB), Verdict::Inconclusive);
}

/// A run whose last three iterations each add 40 MiB.
fn surging() -> Recording {
    let mut recording = run_of(100, |i| 40 * MIB * i.saturating_sub(96));
    recording.evidence.coverage.births = true;
    recording
}

#[test]
fn a_surge_is_a_leak_unless_a_whole_snapshot_has_found_no_holder() {
    let mut recording = surging();
    assert_eq!(diagnose(&recording).verdict, Verdict::Leak);
    add_snapshot(&mut recording, &[]);
    assert!(matches!(doubt(&recording), Doubt::NoHolder { .. }));
    assert_eq!(current_leaks(&recording, &growth::growth(&recording)), []);

    let mut partial = recording.clone();
    partial.evidence.note(Note::PartialScan);
    assert_eq!(diagnose(&partial).verdict, Verdict::Leak);
    let mut too_early = recording.clone();
    Arc::make_mut(&mut too_early.snapshots[0]).iteration = 99;
    assert_eq!(diagnose(&too_early).verdict, Verdict::Leak);
    add_snapshot(&mut recording, &[holder(1, 2 * MIB, Gain::Steady)]);
    assert_eq!(diagnose(&recording).verdict, Verdict::Leak);
}

#[test]
fn a_fixed_set_that_only_gets_older_is_no_leak() {
    // The total swings too widely to show the growth of the blocks that are over 16 iterations old.
    let mut recording = run_of(100, |i| MIB * (i % 2));
    let could_hide = diagnose(&recording).could_hide.unwrap();
    for sample in recording.samples.iter_mut().skip(19).step_by(4) {
        let blocks = sample.first as i64 - 16;
        sample.aged.push(Aged {
            account: 0,
            age: 16,
            bytes: 2000 * blocks + 500 * (blocks % 8),
            blocks,
        });
    }
    assert_eq!(diagnose(&recording).verdict, Verdict::Leak);

    add_snapshot(&mut recording, &[Holder { joined: 0, ..holder(1, 2000, Gain::Uneven) }]);
    assert_eq!(current_leaks(&recording, &growth::growth(&recording)), []);
    assert_eq!(diagnose(&recording).could_hide.map(f64::round), Some(could_hide.round()));
    // The doubt stands even if only the likeliest rate is over the tolerance.
    recording.run.tolerance = 1900;
    assert!(matches!(doubt(&recording), Doubt::Unclear { .. }));
}

/// Adds resident memory that rises by `rate` beyond the blocks, of which `pages` explain some.
fn add_resident(recording: &mut Recording, rate: u64, pages: Pages) {
    for sample in &mut recording.samples {
        let anonymous = Some(sample.levels[0].unwrap().last as u64 * 2 + rate * sample.first);
        sample.gauges =
            Some(Gauges { anonymous, shared: Some(0), own: Some(0), ..Gauges::default() });
    }
    add_account(recording, Account { memory: Memory::Mapped, step: None }, |_| 0);
    recording.evidence.pages = Some(pages);
}

#[test]
fn unexplained_resident_growth_is_a_leak_in_its_place_by_rate() {
    for (rate, first) in [(2000, Basis::Resident), (MIB, Basis::Birth)] {
        let mut recording = leaking_run(rate);
        add_resident(
            &mut recording,
            MIB / 16 * 9,
            Pages { resident: 200 * MIB, ..Pages::default() },
        );
        for sample in &mut recording.samples {
            // Few blocks, so that their headers explain nothing.
            let level = sample.levels[0].as_mut().unwrap();
            level.blocks = sample.first as i64;
            *sample.gauges.as_mut().unwrap().anonymous.as_mut().unwrap() -= level.last as u64;
        }
        let leaks = diagnose(&recording).leaks;
        assert_eq!((leaks.len(), leaks[0].basis), (2, first));
        assert_eq!(resident_leak(&recording, &[]).unwrap().basis, Basis::Resident);
    }
}

#[test]
fn resident_growth_of_unknown_cause_is_a_doubt_from_the_tolerance_on() {
    let mut recording = flat();
    add_resident(&mut recording, MIB, Pages::default());
    assert!(matches!(doubt(&recording), Doubt::Resident(_)));
    recording.run.tolerance = 2 * MIB;
    assert_eq!(diagnose(&recording).verdict, Verdict::NoLeak);
}

#[test]
fn a_thread_that_grows_with_the_requests_in_flight_is_a_doubt() {
    let mut recording = flat();
    add_account(&mut recording, WORKER, |i| 4000 * i);
    for sample in &mut recording.samples {
        sample.in_flight = Some(sample.first as u32);
    }
    assert!(matches!(doubt(&recording), Doubt::Crowding { account: WORKER, .. }));
    let diagnosis = diagnose(&recording);
    assert!(diagnosis.remarks.contains(&Remark::Crowding));
    assert!((4000.0..6000.0).contains(&diagnosis.could_hide.unwrap()));
    assert_eq!(diagnosis.usage[0].bytes_per_iteration, 0);
}

#[test]
fn growth_that_requests_in_flight_explain_has_not_filled_memory() {
    let mut recording = leaking_run(2000);
    add_account(&mut recording, WORKER, |i| 4000 * i);
    add_snapshot(&mut recording, &[lasting(1, 2000)]);
    for sample in &mut recording.samples {
        sample.in_flight = Some(sample.first as u32);
    }
    fail(&mut recording, MIB, 1, None);
    assert_eq!(diagnose(&recording).filling.unwrap().built_up, 200_000.0);
}

#[test]
fn each_keeper_answers_for_its_share_of_an_account() {
    let growth = Growth { trend: Trend { quickening: 8.0, ..steady(100).trend }, ..steady(0) };
    let [part] = leaking(&[Keeper::unknown(Memory::Heap, vec![(growth, 0.25)])])[..] else {
        panic!()
    };
    assert_eq!((part.trend.rate, part.trend.quickening), (25.0, 2.0));
}

/// A server that has answered the requests of `recording`, and has then been idle for `ticks`.
/// `in_pause` gives the bytes of its worker after each of those.
fn with_pause(mut recording: Recording, ticks: u64, in_pause: fn(u64) -> u64) -> Recording {
    if !recording.accounts.contains(&WORKER) {
        add_account(&mut recording, WORKER, |_| 0);
    }
    for sample in &mut recording.samples {
        sample.in_flight = Some(0);
    }
    set_room(&mut recording, 0, 1000 * MIB);
    let last = recording.samples.last().unwrap().clone();
    for first in 0..ticks {
        let bytes = in_pause(first) as i64;
        recording.ticks.push(Sample {
            first,
            nanos: last.nanos + (first + 1) * 100_000_000,
            levels: vec![last.levels[0], Some(Level::new(bytes, bytes / 100))],
            served: Some(Served { requests: 100, idle_ticks: first + 1 }),
            ..last.clone()
        });
    }
    recording
}

#[test]
fn growth_without_traffic_is_a_leak_by_the_clock() {
    let diagnosis = diagnose(&with_pause(leaking_run(500), 100, |tick| 50_000 * tick));
    assert_eq!((diagnosis.verdict, rates(&diagnosis.minor)), (Verdict::Leak, vec![500]));
    assert_eq!(rates(&diagnosis.by_the_clock.unwrap().leaks), [50_000]);

    // The clock's forecast is the sooner, and has no count of requests.
    let Usage { bytes_per_iteration, iterations_left, seconds_left, .. } = diagnosis.usage[0];
    assert_eq!((bytes_per_iteration, iterations_left), (500, None));
    assert!((2000.0..2200.0).contains(&seconds_left.unwrap()));
}

#[test]
fn the_requests_keep_their_forecast_if_it_is_the_sooner() {
    let diagnosis = diagnose(&with_pause(leaking_run(MIB), 100, |tick| 500 * tick));
    assert_eq!(diagnosis.usage[0].iterations_left, Some(1000));
    assert_eq!(rates(&diagnosis.by_the_clock.unwrap().minor), [500]);
}

#[test]
fn a_doubt_of_the_clock_counts_unless_the_pause_was_only_short() {
    let just_stopped = |tick: u64| 2000 * tick.min(95);
    let verdict = |recording, ticks| diagnose(&with_pause(recording, ticks, just_stopped)).verdict;
    assert_eq!(verdict(flat(), 100), Verdict::Inconclusive);
    assert_eq!(verdict(flat(), 5), Verdict::NoLeak);
    assert_eq!(verdict(leaking_run(2000), 100), Verdict::Leak);
}

#[test]
fn growth_that_is_freed_just_as_the_run_ends_is_not_cleared() {
    let mut recording = with_pause(flat(), 100, |tick| if tick < 98 { 50_000 * tick } else { 0 });
    assert_eq!(diagnose(&recording).verdict, Verdict::NoLeak);
    recording.evidence.ending = Some(Ending { iterations: 100, symbol_nanos: 0 });
    let diagnosis = diagnose(&recording);
    let doubt = Doubt::DroppedAtTheEnd { account: WORKER, rate: 50_000.0 };
    assert_eq!(diagnosis.verdict, Verdict::Inconclusive);
    assert_eq!(diagnosis.by_the_clock.unwrap().doubt, Some(doubt));
}

#[test]
fn what_has_built_up_in_a_pause_is_held() {
    let diagnosis = diagnose(&with_pause(flat(), 100, |tick| 100_000 * tick.min(50)));
    assert_eq!(
        (diagnosis.verdict, diagnosis.by_the_clock.unwrap().held.len()),
        (Verdict::NoLeak, 1)
    );
}

#[test]
fn an_account_is_told_of_once_although_both_timelines_show_it() {
    let told = |by_request: fn(u64) -> u64, in_pause| {
        let mut recording = flat();
        add_account(&mut recording, WORKER, by_request);
        let diagnosis = diagnose(&with_pause(recording, 100, in_pause));
        let clock = diagnosis.by_the_clock.unwrap();
        [
            diagnosis.minor.len() + diagnosis.held.len(),
            clock.leaks.len() + clock.minor.len() + clock.held.len(),
        ]
    };
    let filling = |i: u64| 100_000 * i.min(50);
    assert_eq!(told(|i| 500 * i, |tick| 50_000 + 500 * tick), [1, 0]);
    assert_eq!(told(filling, |tick| 5_000_000 + 100_000 * tick.min(50)), [1, 0]);
    assert_eq!(told(filling, |tick| 5_000_000 + 100_000 * tick), [0, 1]);
}

#[test]
fn what_open_requests_excuse_in_a_pause_could_hide_a_leak() {
    let mut recording = with_pause(flat(), 200, |tick| 4000 * tick);
    assert!(!diagnose(&recording).remarks.contains(&Remark::Crowding));
    for tick in &mut recording.ticks {
        tick.in_flight = Some(tick.first as u32);
    }
    let diagnosis = diagnose(&recording);
    assert!(diagnosis.remarks.contains(&Remark::Crowding));
    assert!(
        (8000.0..11_000.0).contains(&diagnosis.could_hide.unwrap()),
        "two ticks for each request"
    );
}
