//! Snapshots built in code, and who is blamed for growth of 100 bytes per iteration.

use leakfinder_recording::{DependencyCall, Level, Memory};

use std::sync::Arc;

use super::*;
use crate::fixtures::{add_snapshot, frame, holder, lasting, leaking_run, run_of, steady};
use crate::keeper::keepers;
use crate::mix::mix;
use crate::trend::Trend;

const GROWTH: Growth = steady(100);

/// A run of 100 iterations, with a snapshot of each list of holders.
fn run(snapshots: &[&[Holder]]) -> Recording {
    let mut recording = leaking_run(100);
    for holders in snapshots {
        add_snapshot(&mut recording, holders);
    }
    recording
}

/// The line and the rate of each keeper. Line 0 is no holder's.
fn blamed(snapshots: &[&[Holder]]) -> Vec<(u32, u64)> {
    let line = |holder: &Holder| Some(holder.path.first()?.at.as_ref()?.line);
    let keepers = keepers(&run(snapshots), &[GROWTH]);
    keepers
        .iter()
        .map(|k| (k.holder.as_ref().and_then(line).unwrap_or(0), k.rate().round() as u64))
        .collect()
}

#[test]
fn a_neighbour_that_has_gained_by_chance_is_not_blamed_however_large() {
    for rate in [10, 100, 9000] {
        for gain in [Gain::Steady, Gain::Uneven] {
            assert_eq!(blamed(&[&[holder(1, rate, gain), lasting(2, 100)]]), [(2, 100)]);
        }
    }
    assert_eq!(blamed(&[&[lasting(1, 9000), lasting(2, 100)]]), [(2, 100)]);
}

#[test]
fn each_keeper_is_blamed_for_what_it_has_gained() {
    assert_eq!(blamed(&[&[lasting(1, 20), lasting(2, 80)]]), [(2, 80), (1, 20)]);
    let buffers = [holder(1, 45, Gain::Steady), holder(2, 45, Gain::Steady), lasting(3, 10)];
    assert_eq!(blamed(&[&buffers]), [(1, 45), (2, 45), (3, 10)]);
}

#[test]
fn a_small_holder_is_not_blamed_for_the_rest() {
    assert_eq!(blamed(&[&[lasting(1, 4)]]), [(0, 96), (1, 4)]);
}

#[test]
fn nor_is_it_when_a_neighbour_has_shrunk_meanwhile() {
    let mut recording = run(&[&[lasting(1, 4)]]);
    recording.samples[39].levels[0] = Some(Level::new(50_000, 40));
    let rates = keepers(&recording, &[GROWTH]).into_iter().map(|keeper| keeper.rate().round());
    assert_eq!(Vec::from_iter(rates), [96.0, 4.0]);
}

#[test]
fn what_a_neighbour_has_gained_is_put_down_to_nobody() {
    assert_eq!(blamed(&[&[lasting(1, 60), holder(2, 40, Gain::Uneven)]]), [(1, 60)]);
}

#[test]
fn what_was_gained_before_the_growth_began_has_no_part_in_it() {
    let late = Growth { trend: Trend::steady(100.0, 88, 1200), ..GROWTH };
    let blamed = |holders: &[Holder]| -> Vec<_> {
        let keepers = keepers(&run(&[holders]), &[late]);
        keepers.into_iter().map(|keeper| keeper.holder.map(|holder| holder.path)).collect()
    };
    assert_eq!(blamed(&[lasting(1, 2), holder(2, 20, Gain::Uneven)]), [Some(vec![frame(2)])]);
    assert_eq!(blamed(&[lasting(1, 2)]), [None]);
}

#[test]
fn in_a_noisy_account_a_holder_that_gains_all_the_time_has_its_own_rate() {
    let noisy = Growth { trend: Trend { noise: 5000, ..GROWTH.trend }, ..GROWTH };
    let rate = |growth, gained, intakes| {
        let holder = Holder { intakes: Some(intakes), ..lasting(1, gained) };
        keepers(&run(&[&[holder]]), &[growth])[0].rate().round()
    };
    assert_eq!([rate(noisy, 80, 60), rate(noisy, 120, 60)], [80.0, 120.0]);
    assert_eq!(rate(noisy, 80, 31), 80.0);
    assert_eq!([rate(noisy, 80, 30), rate(GROWTH, 80, 60)], [100.0, 100.0]);
}

#[test]
fn a_collection_that_a_thread_has_reserved_is_not_put_down_to_that_thread() {
    let recording = run(&[&[Holder { reserved: true, step: Some(2), ..lasting(1, 100) }]]);
    assert_eq!(keepers(&recording, &[GROWTH])[0].step, Some(0));
}

#[test]
fn one_line_is_one_keeper() {
    assert_eq!(blamed(&[&[lasting(1, 50), lasting(1, 50)]]), [(1, 100)]);
}

#[test]
fn a_rival_that_cannot_be_told_apart_leaves_the_answer_open() {
    let rivals = [holder(1, 100, Gain::Steady), holder(2, 110, Gain::Steady)];
    assert_eq!(unexplained(&run(&[&rivals]), &[GROWTH]), [GROWTH]);
    assert_eq!(unexplained(&run(&[&rivals[..1]]), &[GROWTH]), []);
}

#[test]
fn a_backlog_is_blamed_when_nothing_keeps_older_bytes() {
    assert_eq!(blamed(&[&[holder(1, 90, Gain::Uneven), holder(2, 100, Gain::Steady)]]), [(2, 100)]);
}

#[test]
fn an_emptier_snapshot_erases_nothing() {
    assert_eq!(blamed(&[&[lasting(1, 100)], &[]]), [(1, 100)]);
}

#[test]
fn an_earlier_line_stands_only_while_the_same_memory_grows() {
    let unlocated = |line| Holder { step: None, path: Vec::new(), ..lasting(line, 100) };
    assert_eq!(blamed(&[&[lasting(1, 100)], &[lasting(2, 100)]]), [(2, 100)]);
    assert_eq!(blamed(&[&[lasting(1, 100)], &[unlocated(1)]]), [(1, 100)]);
    assert_eq!(blamed(&[&[lasting(1, 100)], &[unlocated(2)]]), [(0, 100)]);
}

#[test]
fn whatever_the_holders_claim_most_growth_is_charged_and_none_twice() {
    for seed in 0..500 {
        let mut state = mix(seed);
        let mut random = |below: u64| {
            state = mix(state);
            state % below
        };
        let mut any_holder = |line: u32| {
            let gain = [Gain::Lasting, Gain::Steady, Gain::Uneven][random(3) as usize];
            holder(line % 3, random(3) << random(10), gain)
        };
        let [first, second] = [(); 2].map(|()| [0, 1, 2, 3].map(&mut any_holder));
        let charged: f64 =
            keepers(&run(&[&first, &second]), &[GROWTH]).iter().map(|k| k.rate()).sum();
        assert!((49.99..100.01).contains(&charged), "seed {seed}: {charged}");
    }
}

#[test]
fn old_blocks_that_grow_while_no_site_gains_blocks_are_only_ageing() {
    let of_old_blocks =
        Growth { trend: Trend { is_of_old_blocks: true, ..GROWTH.trend }, ..GROWTH };
    let larger_items = [Holder { joined: 0, ..holder(1, 100, Gain::Steady) }];
    assert!(is_only_ageing(&run(&[&[lasting(2, 100)], &larger_items, &[]]), &of_old_blocks));
    assert!(is_only_ageing(&run(&[&[lasting(2, 9)]]), &of_old_blocks));
    assert!(!is_only_ageing(&run(&[&[lasting(2, 10)]]), &of_old_blocks));
    assert!(!is_only_ageing(&run(&[&[]]), &of_old_blocks));
    assert!(!is_only_ageing(&run(&[&larger_items]), &GROWTH));

    let mut partial = run(&[&larger_items]);
    partial.evidence.note(Note::PartialScan);
    assert!(!is_only_ageing(&partial, &of_old_blocks));

    let mut of_a_build_up = run(&[&larger_items]);
    Arc::make_mut(&mut of_a_build_up.snapshots[0]).since = 0;
    assert!(!is_only_ageing(&of_a_build_up, &of_old_blocks));
    assert!(of_growth(&of_a_build_up, &GROWTH, &[GROWTH]).portions.is_empty());
}

#[test]
fn a_list_that_has_gained_blocks_only_by_chance_is_only_ageing() {
    let trend = Trend { is_of_old_blocks: true, ..GROWTH.trend };
    let is_ageing = |holder: Holder, is_spread| {
        is_only_ageing(&run(&[&[holder]]), &Growth { trend, is_spread, ..GROWTH })
    };
    assert!(is_ageing(holder(1, 100, Gain::Uneven), false));
    assert!(!is_ageing(holder(1, 100, Gain::Steady), false));

    let in_another_step = |gain| holding(Memory::Heap, 1, holder(1, 100, gain));
    assert!(is_ageing(in_another_step(Gain::Uneven), true));
    assert!(!is_ageing(in_another_step(Gain::Lasting), true));
    assert!(!is_ageing(in_another_step(Gain::Uneven), false));
    assert!(!is_ageing(holding(Memory::Cuda(0), 0, holder(1, 100, Gain::Uneven)), true));
}

fn lines(division: &Division<'_>) -> Vec<u32> {
    let line = |portion: &Portion<'_>| portion.claim.holder.path[0].at.as_ref().unwrap().line;
    division.portions.iter().map(line).collect()
}

/// The same holder, with its gain in another account.
fn holding(memory: Memory, step: usize, mut holder: Holder) -> Holder {
    (holder.holds[0].memory, holder.holds[0].step) = (memory, step);
    holder
}

#[test]
fn spread_growth_is_held_in_any_account_of_its_memory_that_does_not_grow_by_itself() {
    let holders = [
        lasting(1, 50),
        holding(Memory::Heap, 1, lasting(2, 50)),
        holding(Memory::Cuda(0), 0, lasting(3, 50)),
    ];
    let growing = [Growth { is_spread: true, ..GROWTH }, Growth { step: Some(1), ..GROWTH }];
    assert_eq!(lines(&of_growth(&run(&[&holders]), &growing[0], &growing)), [1]);
}

#[test]
fn what_growth_has_quickened_by_since_the_snapshot_goes_only_to_a_sole_holder() {
    let quickening =
        Growth { trend: Trend { quickening: 1.0, total: 5000, ..GROWTH.trend }, ..GROWTH };
    let rates = |holders: &[Holder]| -> Vec<_> {
        keepers(&run(&[holders]), &[quickening])
            .iter()
            .map(|keeper| keeper.rate().round())
            .collect()
    };
    assert_eq!(rates(&[lasting(1, 70)]), [100.0]);
    assert_eq!(rates(&[lasting(1, 35), lasting(2, 35)]), [35.0, 35.0]);
}

#[test]
fn a_snapshot_is_late_if_most_of_its_time_lies_before_the_onset() {
    let has_portion = |onset| {
        let late = Growth { trend: Trend::steady(100.0, onset, 0), ..GROWTH };
        !of_growth(&run(&[&[lasting(1, 2)]]), &late, &[late]).portions.is_empty()
    };
    assert_eq!([70, 71].map(has_portion), [true, false]);
}

#[test]
fn an_account_rises_from_the_end_of_the_iteration_before() {
    let levels: Vec<_> = (0..10).map(|i| (i, Level::new((i * i) as i64, 0))).collect();
    assert_eq!(risen(&levels, &(3..6)), 25.0 - 4.0);
}

#[test]
fn a_claim_must_be_more_than_stray_blocks_and_ranks_low_if_it_is_far_too_large() {
    let gain = |holder: Holder| {
        let snapshot = Snapshot { holders: vec![holder], ..Snapshot::default() };
        claims(&snapshot, &|_, _| true, 6000.0).pop().map(|claim| claim.gain)
    };
    let unlocated = |rate| Holder { step: None, ..lasting(1, rate) };
    assert_eq!([lasting(1, 0), unlocated(2)].map(gain), [None; 2]);
    assert_eq!([lasting(1, 1), unlocated(3), lasting(1, 250)].map(gain), [Some(Gain::Lasting); 3]);
    assert_eq!(gain(lasting(1, 251)), Some(Gain::Uneven));
}

/// Divides a rise of 100 bytes per iteration, of which `least` are certain. Each holder's line is its
/// rate. Returns the lines that are taken, those of them that are doubtful, and whether none is missing.
fn divided(gains: &[(u32, Gain)], least: u32, is_late: bool) -> (Vec<u32>, Vec<u32>, bool) {
    let holders = gains.iter().map(|&(rate, gain)| holder(rate, rate.into(), gain)).collect();
    let snapshot = Snapshot { holders, ..Snapshot::default() };
    let rise = Rise {
        expected: 6000.0,
        least: f64::from(60 * least),
        noisy_iterations: None,
        is_late,
        pace: 1.0,
    };
    let mut division = divide(&snapshot, &|_, _| true, rise);
    let taken = lines(&division);
    division.portions.retain(|portion| portion.is_doubtful);
    (taken, lines(&division), division.is_whole)
}

#[test]
fn a_holder_with_weaker_evidence_is_taken_only_while_there_is_room() {
    let taken = |gains: [(u32, Gain); 2], least| divided(&gains, least, false).0;
    assert_eq!(taken([(100, Gain::Lasting), (200, Gain::Lasting)], 100), [100]);
    assert_eq!(taken([(94, Gain::Lasting), (3, Gain::Steady)], 100), [94, 3]);
    assert_eq!(taken([(96, Gain::Lasting), (3, Gain::Steady)], 100), [96]);
    assert_eq!(taken([(50, Gain::Lasting), (150, Gain::Steady)], 100), [50]);
    assert_eq!(taken([(40, Gain::Lasting), (60, Gain::Uneven)], 81), [40, 60]);
    assert_eq!(taken([(40, Gain::Lasting), (60, Gain::Uneven)], 80), [40]);
    assert!(!divided(&[], 0, false).2);
}

#[test]
fn a_rival_is_within_a_factor_of_two_and_casts_doubt_only_on_a_main_holder() {
    let doubtful = |a, b| divided(&[(a, Gain::Steady), (b, Gain::Steady)], 100, false).1;
    assert_eq!(
        [doubtful(100, 199), doubtful(100, 200), doubtful(60, 50)],
        [vec![100], vec![], vec![]]
    );
}

#[test]
fn in_a_late_snapshot_early_gains_count_only_if_they_are_half_of_the_rise() {
    let late = |gains: &[(u32, Gain)], least| {
        let (taken, _, is_whole) = divided(gains, least, true);
        (taken, is_whole)
    };
    assert_eq!(late(&[(50, Gain::Lasting), (50, Gain::Steady)], 100), (vec![50, 50], true));
    assert_eq!(
        late(&[(30, Gain::Lasting), (31, Gain::Steady), (39, Gain::Uneven)], 100),
        (vec![31], false)
    );
    assert_eq!(late(&[(20, Gain::Steady), (80, Gain::Uneven)], 30), (vec![20], true));
}

#[test]
fn a_build_up_is_held_by_what_has_gained_in_its_account_and_does_not_leak() {
    let holds = |holder: Holder, is_sure, leaking: &[&Holder], leak_rate| {
        // Of its 8,000 bytes, 4,000 come in the time that the snapshot has measured.
        let mut recording = run_of(100, |i| 100 * (i + 1).min(80));
        add_snapshot(&mut recording, &[holder]);
        let build_up =
            BuildUp { growth: steady(80), until: 79, is_cycle: false, is_sure, is_over: true };
        of_build_up(&recording, &build_up, leaking, leak_rate).is_whole
    };
    let (plain, joined) = (|| lasting(1, 50), |joined| Holder { joined, ..lasting(1, 50) });
    assert!(holds(joined(3), false, &[], 0.0) && holds(joined(2), true, &[], 0.0));
    assert!(!holds(joined(2), false, &[], 0.0) && !holds(joined(1), false, &[], 0.0));
    assert!(!holds(holding(Memory::Heap, 1, plain()), true, &[], 0.0));
    assert!(!holds(Holder { step: None, ..plain() }, true, &[], 0.0));
    assert!(!holds(plain(), true, &[&plain()], 0.0));
    assert!(holds(plain(), true, &[], 33.0) && !holds(plain(), true, &[], 34.0));
    assert!(holds(lasting(1, 30), true, &[], 10.0) && !holds(lasting(1, 30), true, &[], 0.0));
}

#[test]
fn two_holders_are_one_only_if_their_line_their_step_and_their_line_inside_agree() {
    let named = |function: &str| Frame { function: Some(function.into()), at: None };
    let at = |path: &[Frame]| Holder { path: path.to_vec(), ..lasting(1, 1) };
    let inside = |package: &str, frame| Holder {
        inside: vec![DependencyCall::new(package.into(), None, frame)],
        ..lasting(1, 1)
    };
    let all = [
        lasting(1, 1),
        lasting(2, 1),
        Holder { step: Some(1), ..lasting(1, 1) },
        at(&[]),
        at(&[named("f")]),
        at(&[named("g")]),
        inside("a", frame(1)),
        inside("a", frame(2)),
        inside("b", frame(1)),
        inside("a", named("f")),
        inside("a", named("g")),
    ];
    for (i, a) in all.iter().enumerate() {
        for (j, b) in all.iter().enumerate() {
            assert_eq!(is_same_holder(a, b), i == j, "{i} and {j}");
        }
    }
}

#[test]
fn the_turnover_is_that_of_the_growing_accounts() {
    let mut recording = run(&[&[]]);
    Arc::make_mut(&mut recording.snapshots[0]).turnover =
        vec![(Memory::Heap, 0, 20), (Memory::Heap, 1, 90)];
    assert_eq!(turnover(&recording, &[GROWTH]), 20);
}
