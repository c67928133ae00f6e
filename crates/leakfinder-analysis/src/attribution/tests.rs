//! Snapshots built in code, and who is blamed for growth of 100 bytes per iteration.

use leakfinder_recording::Level;

use super::*;
use crate::fixtures::{add_snapshot, frame, holder, lasting, leaking_run, steady};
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
    assert_eq!([rate(noisy, 80, 6), rate(GROWTH, 80, 60)], [100.0, 100.0]);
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
    let larger_items = [Holder { joined: 0, ..holder(1, 100, Gain::Uneven) }];
    assert!(is_only_ageing(&run(&[&[lasting(2, 100)], &larger_items, &[]]), &of_old_blocks));
    assert!(is_only_ageing(&run(&[&[lasting(2, 9)]]), &of_old_blocks));
    assert!(!is_only_ageing(&run(&[&[lasting(2, 11)]]), &of_old_blocks));
    assert!(!is_only_ageing(&run(&[&[]]), &of_old_blocks));
    assert!(!is_only_ageing(&run(&[&larger_items]), &GROWTH));
}
