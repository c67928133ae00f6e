//! The findings of many processes, merged.

use leakfinder_analysis::Verdict;
use leakfinder_recording::{Memory, Run};
use leakfinder_report::{Findings, Layout, Leak, merge_ranks, terminal};

fn leak(memory: Memory, step: &str, rate: u64, problem: usize) -> Leak {
    let mut leak = Leak::new(memory, rate);
    leak.step = Some(step.into());
    leak.problem = problem;
    leak
}

fn rank(rank: u32, leaks: Vec<Leak>) -> (Run, Findings) {
    let verdict = if leaks.is_empty() { Verdict::NoLeak } else { Verdict::Leak };
    let run = Run { rank: Some(rank), ..Run::default() };
    (run, Findings { verdict, leaks, ended: true, ..Findings::default() })
}

#[test]
fn the_rank_that_differs_is_named() {
    let leaks = |number| Vec::from_iter((number == 4).then(|| leak(Memory::Heap, "log", 9000, 0)));
    let merged = merge_ranks((0..7).rev().map(|number| rank(number, leaks(number))));
    assert_eq!(merged.verdict, Verdict::Leak);
    assert_eq!((merged.leaks.len(), merged.leaks[0].rank), (1, Some(4)));
    assert_eq!(merged.notes[0], "A leak shows on rank 4 only, and none on ranks 0-3, 5, 6.");
    assert!(merged.ranks.iter().filter_map(|one| one.rank).eq(0..7));
}

#[test]
fn like_leaks_merge_across_devices_and_stay_one_problem() {
    let both = |device, heap_rate| {
        vec![leak(Memory::Cuda(device), "log", 90_000, 0), leak(Memory::Heap, "log", heap_rate, 0)]
    };
    let other = vec![leak(Memory::Heap, "load", 2048, 0)];
    let merged = merge_ranks([rank(0, both(0, 4096)), rank(1, both(1, 16_384)), rank(2, other)]);

    let seen: Vec<_> = (merged.leaks.iter())
        .map(|leak| (leak.bytes_per_iteration, leak.ranks.as_slice(), leak.problem))
        .collect();
    assert_eq!(seen, [(90_000, &[0, 1][..], 0), (16_384, &[0, 1], 0), (2048, &[2], 1)]);
    assert!(merged.notes[0].contains("16.0 KiB per iteration on rank 1"), "{:?}", merged.notes);
}

#[test]
fn two_devices_of_one_process_stay_two_leaks() {
    let leaks = vec![leak(Memory::Cuda(0), "log", 5000, 0), leak(Memory::Cuda(1), "log", 5000, 0)];
    assert_eq!(merge_ranks([rank(0, leaks), rank(1, vec![])]).leaks.len(), 2);
}

#[test]
fn one_inconclusive_rank_rules_out_no_leak() {
    let (run, _) = rank(1, vec![]);
    let short = Findings { reason: Some("too short".into()), ..Findings::default() };
    let merged = merge_ranks([rank(0, vec![]), (run, short)]);
    assert_eq!(merged.verdict, Verdict::Inconclusive);
    assert_eq!(merged.reason.as_deref(), Some("rank 1: too short"));
    assert!(!merged.ended);
}

#[test]
fn finders_of_one_process_do_not_differ_from_each_other() {
    let finder = |leaks| (Run { pid: 42, ..Run::default() }, rank(0, leaks).1);
    let leaking = || finder(vec![leak(Memory::Heap, "log", 5000, 0)]);
    let merged = merge_ranks([finder(vec![]), leaking(), leaking()]);
    assert_eq!((merged.leaks.len(), merged.leaks[0].rank), (1, None));
    assert!(merged.ranks.iter().all(|one| (one.rank, one.pid) == (None, 42)));
    assert_eq!(merged.notes, ["Of 3 recordings, the tables and plots show one of process 42."]);
}

#[test]
fn processes_with_one_rank_or_one_id_are_told_apart() {
    for (shared, name) in [(Some(0), "rank 0"), (None, "process 1")] {
        let merged = merge_ranks((0..3).map(|process| {
            let leaks = (process == 1).then(|| leak(Memory::Heap, "log", 9000, 0));
            let run = Run { rank: shared, pid: 1, process, ..Run::default() };
            (run, rank(0, leaks.into_iter().collect()).1)
        }));
        let note = format!("A leak shows on {name} #2 only, and none on {name} #1 and {name} #3.");
        assert_eq!(merged.notes[0], note);
        assert!(merged.ranks.iter().filter_map(|one| one.twin).eq(1..=3));
        assert!(terminal(&merged, Layout::FULL).contains(&format!("  leak: {name} #2")));
    }
}

#[test]
fn notes_appear_once_and_are_bounded() {
    let merged = merge_ranks((0..256).map(|number| {
        let (run, findings) = rank(number, vec![]);
        (run, Findings { notes: vec!["Common.".into(), format!("Own {number}.")], ..findings })
    }));
    assert_eq!(merged.notes[1..3], ["Common.", "On rank 0: Own 0."]);
    assert_eq!(merged.notes[8], "For 250 more notes, report each file by itself.");
}

#[test]
fn one_recording_is_unchanged_and_none_is_inconclusive() {
    let (_, findings) = rank(0, vec![leak(Memory::Heap, "log", 5000, 3)]);
    assert_eq!(merge_ranks([(Run::default(), findings.clone())]), findings);
    assert_eq!(merge_ranks([]).verdict, Verdict::Inconclusive);
}
