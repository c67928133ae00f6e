//! The per-step table and the curves.

use leakfinder_recording::{
    Account, Arrange, Location, Memory, Recording, Sample, StepId, StepRole, in_key_order,
};
use rustc_hash::{FxHashMap, FxHashSet};
use serde::Serialize;

use crate::growth::Growth;
use crate::levels::Levels;
use crate::order;
use crate::peak::Breakdown;
use crate::trend::MIN_ITERATIONS;

const MAX_STEP_CURVES: usize = 8;

/// What one step does to one kind of memory.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct StepRow {
    /// The step's name.
    pub step: String,
    /// Its checkpoint.
    pub at: Option<Location>,
    /// The kind of memory.
    pub memory: Memory,
    /// How many times it ran; `None` for another thread.
    pub runs: Option<u64>,
    /// The mean bytes that it allocates per iteration.
    pub allocated: Option<u64>,
    /// The lasting growth per iteration of what was born in it; `None` if the run is too short to tell.
    pub kept: Option<u64>,
    /// The most live bytes while it ran.
    pub peak: Option<u64>,
}

/// The live bytes of one kind of memory over the run.
#[derive(Clone, Debug, PartialEq)]
pub struct Curve {
    /// The kind of memory.
    pub memory: Memory,
    /// The step in which the bytes were born; `None` for the memory's total.
    pub step: Option<String>,
    /// Pairs of the iterations done and the live bytes then.
    pub points: Vec<(u64, i64)>,
}

#[derive(Default)]
struct Totals {
    allocated: Option<u64>,
    kept: Option<f64>,
    peak: Option<i64>,
}

pub(crate) fn step_rows(
    recording: &Recording,
    growing: &[Growth],
    peaks: &[Breakdown],
) -> Vec<StepRow> {
    let mut position = vec![0; recording.steps.len()];
    for (index, step) in order::step_order(recording).into_iter().enumerate() {
        position[step] = index;
    }
    let mut runs = vec![0_u64; recording.steps.len()];
    let mut rows = FxHashMap::<(Memory, usize, StepId), Totals>::default();
    let growing_memories: FxHashSet<_> = growing.iter().map(|growth| growth.memory).collect();
    for sample in &recording.samples {
        for visit in &sample.visits {
            runs[visit.step] = runs[visit.step].saturating_add(visit.runs);
        }
        // A counter's flows only matter where it grows.
        let grows = |memory| growing_memories.contains(&memory);
        for flow in sample.flows.iter().filter(|f| f.allocated.is_some() || grows(f.memory)) {
            let row = rows.entry((flow.memory, position[flow.step], flow.step)).or_default();
            row.peak = row.peak.max(flow.peak);
            if let Some(bytes) = flow.allocated {
                row.allocated = Some(row.allocated.unwrap_or(0).saturating_add(bytes));
            }
        }
    }
    let is_settled = recording.sampled_iterations() >= MIN_ITERATIONS;
    let indices: FxHashMap<Account, usize> = recording.accounts.iter().copied().zip(0..).collect();
    for (&(memory, _, step), row) in rows.iter_mut().filter(|(_, row)| row.allocated.is_some()) {
        let index = indices.get(&Account { memory, step: Some(step) }).copied();
        row.kept = (is_settled || is_unchanged(recording, index)).then_some(0.0);
    }
    for growth in growing {
        if let Some(step) = growth.step {
            let row = rows.entry((growth.memory, position[step], step)).or_default();
            row.kept = Some(growth.trend.rate);
        }
    }

    let iterations = recording.sampled_iterations().max(1);
    let row = |((memory, _, id), totals): ((Memory, usize, StepId), Totals)| {
        let step = &recording.steps[id];
        // A step's own figure is an estimate where other threads run too, and the peak is measured.
        let highest =
            peaks.iter().find(|peak| peak.peak.memory == memory).map_or(u64::MAX, |p| p.peak.bytes);
        StepRow {
            step: step.name.clone(),
            at: step.at.clone(),
            memory,
            runs: (!matches!(step.role, StepRole::Thread | StepRole::OpenRequest))
                .then_some(runs[id]),
            allocated: totals.allocated.map(|bytes| bytes / iterations),
            kept: totals.kept.map(|rate| rate.round() as u64),
            peak: totals.peak.map(|bytes| highest.min(bytes.max(0) as u64)),
        }
    };
    in_key_order(rows).into_iter().map(row).collect()
}

/// Whether an account has had one level after each of several iterations. `None` stands for an
/// account that was never opened.
fn is_unchanged(recording: &Recording, account: Option<usize>) -> bool {
    let levels = Levels::of_sum(recording, Vec::from_iter(account));
    let level = |sample: &Sample| levels.at_or_empty(sample).last;
    recording.samples.len() > 1
        && recording.samples.windows(2).all(|s| level(&s[0]) == level(&s[1]))
}

pub(crate) fn curves(recording: &Recording) -> Vec<Curve> {
    let curve = |memory| {
        let accounts = recording.accounts.iter().enumerate().filter(|(_, a)| a.memory == memory);
        // A counter that was not read in an iteration keeps its last reading.
        let mut levels: Vec<_> =
            accounts.map(|(account, _)| (Levels::of(recording, account), None)).collect();
        let points = recording.samples.iter().filter_map(|sample| {
            for (account, last) in &mut levels {
                *last = account.at(sample).map(|level| level.last).or(*last);
            }
            let live = levels.iter().filter_map(|(_, last)| *last).reduce(i64::saturating_add)?;
            Some((sample.end(), live.max(0)))
        });
        Curve { memory, step: None, points: points.collect() }
    };
    let totals =
        recording.memories().into_iter().map(curve).filter(|curve| !curve.points.is_empty());
    totals.chain(step_curves(recording)).collect()
}

fn step_curves(recording: &Recording) -> impl Iterator<Item = Curve> {
    let gain = |account| {
        let levels = Levels::of(recording, account);
        let at =
            |sample: Option<&Sample>| sample.map_or(0, |sample| levels.at_or_empty(sample).last);
        at(recording.samples.last()).saturating_sub(at(recording.samples.first()))
    };
    let accounts = recording.accounts.iter().enumerate();
    let mut accounts: Vec<_> =
        accounts.filter_map(|(i, a)| Some((i, a.memory, a.step?, gain(i)))).collect();
    accounts.retain(|&(_, _, step, _)| recording.steps[step].role != StepRole::BeforeLoop);
    accounts.arrange_by_key(|&(.., gain)| std::cmp::Reverse(gain));
    accounts.into_iter().take(MAX_STEP_CURVES).map(move |(account, memory, step, _)| {
        let levels = Levels::of(recording, account);
        let points = recording.samples.iter().map(|s| (s.end(), levels.at_or_empty(s).last));
        Curve { memory, step: Some(recording.steps[step].name.clone()), points: points.collect() }
    })
}
