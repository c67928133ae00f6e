//! Recordings and growth for the engine's unit tests.

use leakfinder_analysis::{Growth, Pace, Trend};
use leakfinder_recording::{
    Account, Level, Limit, Memory, Place, Recording, Room, Run, Sample, Step, StepId, StepRole,
};

const STEPS: [&str; 6] = ["next", "load", "forward", "backward", "log", "end"];
pub(super) const NEXT: StepId = 0;
pub(super) const LOAD: StepId = 1;
pub(super) const FORWARD: StepId = 2;
pub(super) const BACKWARD: StepId = 3;
pub(super) const LOG: StepId = 4;
pub(super) const END: StepId = 5;

/// Bytes per iteration that are over the default tolerance, and far from a surge.
pub(super) const RATE: i64 = 4096;

/// A loop of six steps. Its one account is of `forward`, and has these levels after each iteration.
pub(super) fn recording(levels: impl IntoIterator<Item = i64>) -> Recording {
    let run = Run { tolerance: Run::DEFAULT_TOLERANCE, ..Run::default() };
    let mut recording = Recording { run, ..Recording::default() };
    for (id, name) in STEPS.into_iter().enumerate() {
        let role = match id {
            NEXT => StepRole::Next,
            END => StepRole::End,
            _ => StepRole::Checkpoint,
        };
        recording.steps.push(Step { name: name.into(), role, at: None, after: id.checked_sub(1) });
    }
    recording.accounts.push(Account { memory: Memory::Heap, step: Some(FORWARD) });
    recording.evidence.coverage.ledger = true;
    recording.evidence.coverage.births = true;
    for level in levels {
        push(&mut recording, level);
    }
    recording
}

/// The levels of an account that keeps [`RATE`] bytes in each iteration.
pub(super) fn leak(iterations: i64) -> impl Iterator<Item = i64> {
    (1..=iterations).map(|iteration| iteration * RATE)
}

/// Adds an iteration after which the account has `level` bytes.
pub(super) fn push(recording: &mut Recording, level: i64) {
    recording.push(sample(recording.sampled_iterations(), level));
}

/// One iteration, after which the account has `level` bytes in blocks of 64.
pub(super) fn sample(iteration: u64, level: i64) -> Sample {
    let levels = vec![Some(Level::new(level, level / 64))];
    Sample { first: iteration, count: 1, levels, ..Sample::default() }
}

pub(super) fn host_room(used: u64, left: u64) -> Room {
    Room { place: Place::Host, limit: Limit::Ram, used, left }
}

/// Growth of `forward`, without noise, that has lasted for 100 iterations.
pub(super) fn growth_of(account: usize, rate: f64, pace: Pace) -> Growth {
    let trend = Trend {
        rate,
        spread: 0.0,
        quickening: 0.0,
        onset: 0,
        total: 100 * rate as u64,
        pace,
        noise: 0,
        settling: 0,
        is_of_old_blocks: false,
    };
    Growth {
        account,
        memory: Memory::Heap,
        step: Some(FORWARD),
        trend,
        is_large: false,
        is_surge: false,
        is_spread: false,
        is_stacks: false,
        is_slack: false,
    }
}

/// The growth that [`leak`] has after 100 iterations.
pub(super) fn steady_growth() -> Growth {
    growth_of(0, RATE as f64, Pace::Every(1))
}
