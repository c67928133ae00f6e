//! Recordings, holders and growth for the unit tests.

use std::sync::Arc;

use leakfinder_recording::{
    Account, Frame, Gain, Holder, Holding, Kind, Level, Limit, Location, Memory, OutOfMemory,
    Place, Recording, Room, Run, Sample, SiteShare, Snapshot, Step, StepBytes, StepRole,
};

use crate::growth::Growth;
use crate::keeper::Keeper;
use crate::trend::Trend;

pub(crate) const MIB: u64 = 1 << 20;

/// The growth of account 0, at `rate` bytes in each of 100 iterations.
pub(crate) const fn steady(rate: u64) -> Growth {
    Growth {
        account: 0,
        memory: Memory::Heap,
        step: Some(0),
        trend: Trend::steady(rate as f64, 0, 100 * rate),
        is_large: false,
        is_surge: false,
        is_spread: false,
        is_stacks: false,
        is_slack: false,
    }
}

/// A keeper of all of `growth`, whose holder is unknown.
pub(crate) fn keeper_of(growth: Growth) -> Keeper {
    Keeper::unknown(growth.memory, vec![(growth, 1.0)])
}

pub(crate) fn frame(line: u32) -> Frame {
    Frame { function: None, at: Some(Location { file: "train.rs".into(), line, column: None }) }
}

/// The holder made on `line` in step 0, which has gained `rate` bytes of account 0 in each of 60 iterations.
pub(crate) fn holder(line: u32, rate: u64, gain: Gain) -> Holder {
    Holder {
        step: Some(0),
        holds: vec![Holding { memory: Memory::Heap, step: 0, gained: 60 * rate, gain }],
        sites: vec![SiteShare {
            frame: frame(50 + line),
            memory: Memory::Heap,
            step: 0,
            share: 1.0,
        }],
        joined: 8,
        ..Holder::new(Kind::GrowingCollection, vec![frame(line)])
    }
}

pub(crate) fn lasting(line: u32, rate: u64) -> Holder {
    holder(line, rate, Gain::Lasting)
}

/// A run with the steps `forward`, `log` and `thread:worker`, whose iterations take a second each.
///
/// `level` gives the bytes of account 0, the heap of `forward`, after each iteration. They are in blocks of 100.
pub(crate) fn run_of(iterations: u64, level: impl Fn(u64) -> u64) -> Recording {
    let step = |name: &str, role| Step { name: name.into(), role, at: None, after: None };
    let steps = vec![
        step("forward", StepRole::Checkpoint),
        Step { after: Some(0), ..step("log", StepRole::Checkpoint) },
        step("thread:worker", StepRole::Thread),
    ];
    let run = Run { tolerance: Run::DEFAULT_TOLERANCE, ..Run::default() };
    let mut recording = Recording { run, steps, ..Recording::default() };
    recording.evidence.coverage.ledger = true;
    for first in 0..iterations {
        let nanos = (first + 1) * 1_000_000_000;
        recording.samples.push(Sample { first, count: 1, nanos, ..Sample::default() });
    }
    add_account(&mut recording, Account { memory: Memory::Heap, step: Some(0) }, level);
    recording
}

/// A run of 100 iterations that keeps `rate` bytes in each.
pub(crate) fn leaking_run(rate: u64) -> Recording {
    run_of(100, |iteration| rate * (iteration + 1))
}

pub(crate) fn add_account(recording: &mut Recording, account: Account, level: impl Fn(u64) -> u64) {
    recording.accounts.push(account);
    for sample in &mut recording.samples {
        let bytes = level(sample.first) as i64;
        sample.levels.push(Some(Level::new(bytes, bytes / 100)));
    }
}

/// Adds a snapshot that has measured the iterations from 40 to 100.
pub(crate) fn add_snapshot(recording: &mut Recording, holders: &[Holder]) {
    let snapshot =
        Snapshot { iteration: 100, since: 40, holders: holders.to_vec(), ..Snapshot::default() };
    recording.snapshots.push(Arc::new(snapshot));
}

/// Sets the host's room at the end of the run.
pub(crate) fn set_room(recording: &mut Recording, used: u64, left: u64) {
    let last = recording.samples.last_mut().unwrap();
    last.rooms = vec![Room { place: Place::Host, limit: Limit::Ram, used, left }];
}

/// Ends the run with a failed request of the heap.
pub(crate) fn fail(recording: &mut Recording, live: u64, requested: u64, slack: Option<u64>) {
    recording.evidence.out_of_memory = Some(OutOfMemory {
        memory: Memory::Heap,
        iteration: recording.sampled_iterations(),
        step: "forward".into(),
        frame: None,
        inside: Vec::new(),
        requested,
        left: None,
        slack,
        live: vec![StepBytes { step: "forward".into(), memory: Memory::Heap, bytes: live }],
        lines: Vec::new(),
        failures: 1,
        in_flight: None,
    });
}
