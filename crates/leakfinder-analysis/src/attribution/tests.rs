//! Snapshots written by hand, and who is charged for growth of 100 bytes per iteration.

use std::sync::Arc;

use leakfinder_recording::{Cohort, Frame, Holding, Kind, Location};

use super::*;
use crate::mix::mix;
use crate::trend::Trend;

const GROWTH: Growth = Growth {
    account: 0,
    memory: Memory::Heap,
    step: Some(0),
    trend: Trend::steady(100.0, 0, 800),
    is_large: false,
    is_surge: false,
    is_spread: false,
    is_stacks: false,
};

/// The holder made on `line`, with these bytes of each of iterations 1 to 8.
fn holder(line: u32, items: [u64; 8]) -> Holder {
    let at = Some(Location { file: "train.rs".into(), line, column: None });
    let items = items.into();
    Holder {
        inside: Vec::new(),
        kind: Kind::GrowingCollection,
        step: Some(0),
        path: vec![Frame { function: None, at }],
        reserved: false,
        regrown_in: None,
        container: None,
        c_function: None,
        holds: vec![Holding { memory: Memory::Heap, step: 0, items, buffer: 0, gain: None }],
        sites: Vec::new(),
        view: None,
        joined: 8,
    }
}

fn snapshot(holders: impl Into<Vec<Holder>>) -> Arc<Snapshot> {
    let cohorts = (1..=8).map(|first| Cohort { first, count: 1 }).collect();
    Arc::new(Snapshot { iteration: 9, cohorts, holders: holders.into(), ..Snapshot::default() })
}

/// The line and the rate of each charge. Line 0 is no holder's.
fn blamed(snapshots: &[Arc<Snapshot>]) -> Vec<(u32, u64)> {
    let line = |charge: &Charge<'_>| Some(charge.found?.holder.path.first()?.at.as_ref()?.line);
    let charges = charges(snapshots, &[GROWTH]);
    charges.iter().map(|c| (line(c).unwrap_or(0), c.rate().round() as u64)).collect()
}

#[test]
fn a_window_beside_a_leak_is_not_blamed_however_large() {
    for window in [[0, 0, 0, 0, 0, 100, 100, 100], [0, 0, 100, 100, 100, 100, 100, 100], [9000; 8]]
    {
        assert_eq!(blamed(&[snapshot([holder(1, window), holder(2, [100; 8])])]), [(2, 100)]);
    }
}

#[test]
fn a_cache_that_has_stopped_filling_is_not_blamed() {
    let cache = holder(1, [100, 100, 100, 0, 0, 0, 0, 0]);
    assert_eq!(blamed(&[snapshot([cache, holder(2, [100; 8])])]), [(2, 100)]);
}

#[test]
fn two_keepers_share_the_growth() {
    assert_eq!(blamed(&[snapshot([holder(1, [20; 8]), holder(2, [80; 8])])]), [(2, 80), (1, 20)]);
}

#[test]
fn one_line_is_one_keeper() {
    assert_eq!(blamed(&[snapshot([holder(1, [50; 8]), holder(1, [50; 8])])]), [(1, 100)]);
}

#[test]
fn a_rival_that_cannot_be_told_apart_leaves_the_answer_open() {
    let snapshots = vec![snapshot([holder(1, [100; 8]), holder(2, [100; 8])])];
    assert!(charges(&snapshots, &[GROWTH])[0].found.unwrap().is_contested);
    assert_eq!(unexplained(&Recording { snapshots, ..Recording::default() }, &[GROWTH]), [GROWTH]);
}

#[test]
fn a_backlog_is_blamed_when_nothing_holds_older_bytes() {
    let (backlog, window) = ([0, 0, 0, 0, 0, 0, 400, 400], [0, 0, 0, 0, 0, 0, 0, 90]);
    assert_eq!(blamed(&[snapshot([holder(1, window), holder(2, backlog)])]), [(2, 100)]);
    assert_eq!(blamed(&[snapshot([holder(1, window)])]), [(0, 100)]);
}

#[test]
fn a_cache_that_needs_no_more_room_is_blamed_only_for_want_of_another() {
    let regrown =
        |line, iteration| Holder { regrown_in: Some(iteration), ..holder(line, [100; 8]) };
    let late =
        |holders: Vec<_>| [Arc::new(Snapshot { iteration: 400, ..(*snapshot(holders)).clone() })];
    assert_eq!(blamed(&late(vec![regrown(1, 30), regrown(2, 256)])), [(2, 100)]);
    assert!(charges(&late(vec![regrown(1, 30)]), &[GROWTH])[0].found.unwrap().is_static);
}

#[test]
fn an_emptier_snapshot_erases_nothing() {
    assert_eq!(blamed(&[snapshot([holder(1, [100; 8])]), snapshot([])]), [(1, 100)]);
}

#[test]
fn a_holder_that_passes_its_items_on_is_cleared() {
    let first = snapshot([holder(1, [100; 8])]);
    let (young, old) = ([0, 0, 0, 0, 0, 0, 100, 100], [100, 100, 100, 100, 100, 100, 0, 0]);
    let later = snapshot([holder(1, young), holder(2, old)]);
    assert_eq!(blamed(&[first.clone(), later]), [(2, 100)]);

    let unlisted = Holder { step: None, path: Vec::new(), ..holder(2, old) };
    assert_eq!(blamed(&[first, snapshot([holder(1, young), unlisted])]), [(0, 100)]);
}

#[test]
fn whatever_the_holders_claim_all_growth_is_charged_once() {
    for seed in 0..2000 {
        let mut state = mix(seed);
        let mut random = |below: u64| {
            state = mix(state);
            state % below
        };
        let mut any_holder = |line: u32| {
            let scale = 1 << random(10);
            let mut holder = holder(line % 3, [(); 8].map(|()| random(3) * scale));
            holder.holds[0].buffer = random(2) << random(12);
            holder
        };
        let snapshots = [(); 2].map(|()| snapshot([0, 1, 2, 3].map(&mut any_holder)));
        let charged: f64 = charges(&snapshots, &[GROWTH]).iter().map(Charge::rate).sum();
        assert!((charged - 100.0).abs() < 0.01, "seed {seed}: {charged}");
    }
}
