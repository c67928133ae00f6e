//! Findings to render: a typical run, one with every section, and seeded odd ones.

mod odd;
pub(crate) mod peak;

pub(crate) use odd::{HOSTILE, odd};

use leakfinder_analysis::*;
use leakfinder_recording::*;
use leakfinder_report::*;

const KIB: u64 = 1024;
const MIB: u64 = 1024 * KIB;

pub(crate) fn at(line: u32, column: Option<u32>) -> Option<Location> {
    Some(Location { file: "src/train.rs".into(), line, column })
}

fn frame(function: &str, line: u32, column: u32) -> Frame {
    Frame { function: Some(function.into()), at: at(line, Some(column)) }
}

fn kept_losses() -> Leak {
    let mut leak = Leak::new(Memory::Heap, 238 * KIB);
    leak.step = Some("log".into());
    leak.allocated_in = vec!["forward".into(), "next".into()];
    leak.kind = Kind::RetainedGraph;
    leak.kept_at = at(21, Some(17));
    leak.call_path = vec![frame("train::epoch", 21, 17), frame("train::main", 40, 5)];
    let site = AllocationSite {
        frame: frame("train::epoch", 17, 41),
        step: "forward".into(),
        share: 0.81,
    };
    leak.allocation_sites = vec![site];
    leak.after = Some(Checkpoint { name: "backward".into(), at: at(20, None) });
    leak.before = Some(Checkpoint { name: "log".into(), at: at(22, None) });
    leak.onset = 100;
    leak.total_bytes = 300 * 238 * KIB;
    leak.confidence = Confidence::High;
    leak.evidence = "it holds memory from 10 of 10 observed iterations".into();
    leak.cause = "this collection keeps tensors with their autograd graphs".into();
    leak.fix =
        "keep the value, not the graph: `loss.to_scalar::<f32>()?` or `loss.detach()`".into();
    leak
}

fn tree() -> TreeFit {
    let leaf = |value, rows| TreeNode { value, rows, predicted: value > 0.0, split: None };
    let split = |value, condition: &str, yes: TreeNode, no: TreeNode| TreeNode {
        value,
        rows: yes.rows + no.rows,
        predicted: false,
        split: Some(Box::new(TreeSplit { condition: condition.into(), yes, no })),
    };
    let late = split(182_784.0, "iteration ≤ 99", leaf(0.0, 90), leaf(243_712.0, 270));
    TreeFit {
        step: Some("log".into()),
        rule: "between `backward` and `log`, from iteration 100".into(),
        importances: [("position".into(), 0.69), ("iteration".into(), 0.31)].into(),
        mse: Some(12.0),
        r2: Some(0.99),
        root: split(45_696.0, "up to `backward`", leaf(0.0, 1080), late),
    }
}

fn curve(memory: Memory, base: u64, rate: u64) -> Curve {
    let point = |done: u64| (done, (base + done.saturating_sub(100) * rate) as i64);
    Curve { memory, step: None, points: (1..=400).map(point).collect() }
}

/// A run that keeps its losses.
pub(crate) fn typical() -> Findings {
    let row = |(step, line, allocated, kept, peak): (&str, u32, u64, u64, u64)| StepRow {
        step: step.into(),
        at: at(line, None),
        memory: Memory::Heap,
        runs: Some(400),
        allocated: Some(allocated * KIB),
        kept: Some(kept * KIB),
        peak: Some(peak * MIB),
    };
    let steps = [
        ("next", 16, 45, 45, 77),
        ("forward", 18, 420, 193, 78),
        ("backward", 20, 900, 0, 79),
        ("log", 22, 0, 0, 78),
    ];
    let source = |(line, text): (u32, &str)| SourceLine {
        file: "src/train.rs".into(),
        line,
        text: text.into(),
    };
    let sources = [
        (17, "        let loss = cross_entropy(&model.forward(&x)?, &y)?;"),
        (21, "        history.push(loss);"),
    ];
    Findings {
        verdict: Verdict::Leak,
        iterations: 400,
        seconds: Some(40.0),
        program: "train".into(),
        ended: true,
        leaks: vec![kept_losses()],
        tree: Some(tree()),
        usage: vec![Usage {
            place: Place::Host,
            used: Some(80 * MIB),
            limit: Some(2048 * MIB),
            limit_source: Some("cgroup v2".into()),
            share: Some(80.0 / 2048.0),
            bytes_per_iteration: 238 * KIB,
            iterations_left: Some(8467),
            seconds_left: Some(846.7),
        }],
        steps: steps.map(row).into(),
        curves: vec![
            curve(Memory::Heap, 8 * MIB, 238 * KIB),
            Curve { step: Some("forward".into()), ..curve(Memory::Heap, 0, 193 * KIB) },
        ],
        sources: sources.map(source).into(),
        ..Findings::default()
    }
}

fn bisection() -> BisectionFinding {
    let trial = |(step, line, rate, outcome): (&str, u32, f64, TrialOutcome)| Trial {
        cut: Cut { step: step.into(), at: at(line, None) },
        iterations: 24,
        bytes_per_iteration: Some(rate),
        outcome,
    };
    let trials = [
        ("backward", 20, 243_712.0, TrialOutcome::Leaks),
        ("forward", 18, 0.0, TrialOutcome::Flat),
    ];
    BisectionFinding {
        step: Some("backward".into()),
        at: at(20, None),
        trials: trials.map(trial).into(),
        boundaries: Vec::new(),
        cut_points: 3,
        end: Some(BisectionEnd::Done),
        watched: Some("log".into()),
        agrees: Some(false),
        summary: "growth sets in between `forward` and `backward`".into(),
    }
}

/// A run that fills every section of the report.
pub(crate) fn full() -> Findings {
    let device = Memory::Cuda(0);
    let mut findings = typical();
    findings.leaks[0].ranks = vec![2, 3];
    let mut on_device = findings.leaks[0].clone();
    (on_device.memory, on_device.bytes_per_iteration, on_device.total_bytes) =
        (device, 4 * MIB, 1200 * MIB);
    findings.leaks.insert(0, on_device);
    let mut native = Leak::new(Memory::Native, 4 * KIB);
    (native.step, native.kind, native.problem) = (Some("next".into()), Kind::Native, 1);
    (native.total_bytes, native.when) = (1600 * KIB, Some("when `len` > 512".into()));
    findings.leaks.push(native);
    let mut minor = Leak::new(Memory::Heap, 4);
    (minor.step, minor.kept_at, minor.kind) =
        (Some("log".into()), at(23, None), Kind::GrowingCollection);
    findings.minor.push(minor);
    findings.curves.push(curve(device, 512 * MIB, 4 * MIB));

    let lines = vec![CensusLine {
        frame: Some(frame("train::epoch", 17, 41)),
        op: Some("matmul".into()),
        memory: device,
        count: 1200,
        bytes: 1200 * MIB,
        inside: Vec::new(),
        tensors: Vec::new(),
    }];
    let live = |step: &str, bytes| vec![StepBytes { step: step.into(), memory: device, bytes }];
    findings.out_of_memory = Some(OutOfMemoryFinding {
        failure: OutOfMemory {
            slack: None,
            memory: device,
            iteration: 399,
            step: "forward".into(),
            frame: Some(frame("train::epoch", 17, 41)),
            inside: Vec::new(),
            requested: 64 * MIB,
            live: live("forward", 1200 * MIB),
            lines: lines.clone(),
            failures: 2,
            in_flight: None,
            left: None,
        },
        filled_by: FilledBy::Leak,
        explanation: "a leak filled the device: 1.2 GiB had built up".into(),
        is_fatal: true,
    });
    findings.census = Some(Census { iteration: 380, lines, other: live("setup", 512 * MIB) });
    findings.bisection = Some(bisection());
    let rank = |rank| RankVerdict {
        twin: None,
        rank: Some(rank),
        pid: 900 + rank,
        verdict: if rank < 2 { Verdict::NoLeak } else { Verdict::Leak },
        iterations: 397 + u64::from(rank),
    };
    findings.ranks = (0..4).map(rank).collect();
    findings.notes = vec!["the scan was partial".into()];
    findings
}
