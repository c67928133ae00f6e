//! A run of one iteration with a peak, as it is recorded.

use std::sync::Arc;

use leakfinder_recording::{
    Account, Frame, Level, Location, Memory, Part, Peak, PeakShare, Recording, Sample, SourceLine,
    Step, StepRole,
};
use leakfinder_report::{Findings, findings};

const MIB: u64 = 1 << 20;

/// `text` is the name of the first step, of an op, and the source of the largest site.
pub(crate) fn one_iteration(text: &str) -> Findings {
    findings(&recording(text))
}

/// The recording of [`one_iteration`].
pub(crate) fn recording(text: &str) -> Recording {
    let step =
        |name: &str| Step { name: name.into(), role: StepRole::Checkpoint, at: None, after: None };
    let frame = |line| Frame {
        function: None,
        at: Some(Location { file: "src/model.rs".into(), line, column: None }),
    };
    let share = |line, op: &str, step, part, mib| PeakShare {
        addresses: Vec::new(),
        beside: Vec::new(),
        path: vec![frame(line), frame(9)],
        inside: Vec::new(),
        op: Some(op.into()),
        step,
        part,
        bytes: mib * MIB,
        blocks: 1,
        largest: mib * MIB,
        tensors: None,
    };
    let peak = Peak {
        memory: Memory::Heap,
        bytes: 900 * MIB,
        iteration: 0,
        step: 1,
        older: 90 * MIB,
        shares: vec![
            share(40, "matmul", 0, Part::Graph, 500),
            share(12, "backward", 1, Part::Backward, 200),
            share(41, text, 0, Part::Graph, 100),
        ],
        course: [(1, 90), (400, 700), (600, 900), (800, 90)]
            .map(|(time, mib)| (time, mib * MIB))
            .into(),
        step_ends: vec![(400, 0), (800, 1)],
        unresolved: None,
        fields: Vec::new(),
    };
    let mut recording = Recording {
        steps: vec![step(text), step("backward")],
        accounts: vec![Account { memory: Memory::Heap, step: Some(0) }],
        samples: vec![Sample {
            count: 1,
            levels: vec![Some(Level::new(90 << 20, 1))],
            ..Sample::default()
        }],
        peaks: vec![Arc::new(peak)],
        ..Recording::default()
    };
    recording.evidence.sources.push(SourceLine {
        file: "src/model.rs".into(),
        line: 40,
        text: format!("  {text}"),
    });
    recording
}
