//! Explains the highest moment of each memory, and what would lower it.

mod field;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use leakfinder_recording::{
    Arrange, DependencyCall, Frame, Memory, Part, Peak, PeakShare, Recording, StepId,
};
use rustc_hash::FxHashMap;

pub use self::field::FieldFit;
use crate::levels::Levels;
use crate::usage::Usage;

/// A part of the peak that is smaller than this is not worth advice.
const WORTH_ADVICE: u64 = 8 << 20;
/// A recorded graph keeps the results of at least so many ops of different lines or kinds,
const GRAPH_SITES: usize = 3;
/// and so many tensors in all. Without one, a layer's results are gone when the next has run.
const GRAPH_TENSORS: u64 = 12;
/// A line with no more tensors than this is one op's output, and not that of many layers.
const FEW_TENSORS: u64 = 4;

/// A peak, taken apart.
#[derive(Clone, Debug, PartialEq)]
pub struct Breakdown {
    /// What was recorded.
    pub peak: Arc<Peak>,
    /// The bytes by line and op, largest first.
    pub sites: Vec<PeakLine>,
    /// The bytes that no site has and that are older than the finder.
    pub older: u64,
    /// All of its bytes, by what they are to its iteration.
    pub parts: BTreeMap<Part, u64>,
    /// How an iteration's need grows with one of the user's fields.
    pub fit: Option<FieldFit>,
    /// What would lower it most.
    pub levers: Vec<Lever>,
}

/// The bytes of a peak that one line made with one op.
#[derive(Clone, Debug, PartialEq)]
pub struct PeakLine {
    /// The innermost call in the user's code. It is empty for a library's own thread.
    pub frame: Frame,
    /// The calls that go on from the user's line through dependencies, outermost first.
    pub inside: Vec<DependencyCall>,
    /// The candle function that the line called.
    pub op: Option<String>,
    /// The step in which most of them were born.
    pub step: StepId,
    /// What most of them are to the peak's iteration.
    pub part: Part,
    /// Their size.
    pub bytes: u64,
    /// The blocks that they are in.
    pub blocks: u64,
    /// The size of the largest.
    pub largest: u64,
}

impl PeakLine {
    /// About how many tensors it has, leaving out their small headers.
    pub fn tensors(&self) -> u64 {
        self.bytes / self.largest.max(1)
    }
}

/// What the figures of a peak say about lowering it.
#[derive(Clone, Debug, PartialEq)]
pub enum Lever {
    /// The results of many ops are alive at once, and no backward pass has begun.
    GraphWithoutBackward {
        /// About how many.
        tensors: u64,
    },
    /// The output of one op is most of what the iteration adds.
    OneOp(PeakLine),
    /// The graph and its gradients are most of the peak.
    Batch,
    /// What was there before the loop is.
    Model,
    /// What earlier iterations left is.
    Leftovers,
}

/// The heap's first, then each device's.
pub(crate) fn breakdowns(recording: &Recording, usage: &[Usage]) -> Vec<Breakdown> {
    let mut peaks: BTreeMap<_, _> =
        from_flows(recording).map(|peak| (peak.memory, Arc::new(peak))).collect();
    peaks.extend(recording.peaks.iter().map(|peak| (peak.memory, Arc::clone(peak))));
    peaks.into_values().map(|peak| break_down(recording, peak, usage)).collect()
}

/// Where no watch has read the records, the steps still know the size and the place of a peak.
fn from_flows(recording: &Recording) -> impl Iterator<Item = Peak> {
    let mut highest = BTreeMap::<Memory, (i64, u64, StepId)>::new();
    for sample in &recording.samples {
        for (flow, bytes) in sample.flows.iter().filter_map(|flow| Some((flow, flow.peak?))) {
            let known = highest.entry(flow.memory).or_default();
            if bytes > known.0 {
                *known = (bytes, sample.first, flow.step);
            }
        }
    }
    highest.into_iter().filter(|(_, high)| high.0 > 0).map(|(memory, (bytes, iteration, step))| {
        Peak {
            memory,
            bytes: bytes as u64,
            iteration,
            step,
            older: 0,
            shares: Vec::new(),
            course: Vec::new(),
            step_ends: Vec::new(),
            unresolved: None,
        }
    })
}

fn break_down(recording: &Recording, peak: Arc<Peak>, usage: &[Usage]) -> Breakdown {
    let unshared = peak.bytes.saturating_sub(peak.shares.iter().map(|share| share.bytes).sum());
    let older = peak.older.min(unshared);
    let mut parts = BTreeMap::from([(Part::BeforeLoop, older), (Part::Unknown, unshared - older)]);
    peak.shares.iter().for_each(|share| *parts.entry(share.part).or_default() += share.bytes);
    let earlier = parts.get(&Part::Earlier).copied().unwrap_or(0);
    let lasting = lasting(recording, &peak).saturating_sub(earlier).min(unshared - older);
    parts.extend([(Part::Earlier, earlier + lasting), (Part::Unknown, unshared - older - lasting)]);
    parts.retain(|_, bytes| *bytes > 0);
    let usage = usage.iter().find(|usage| usage.place == peak.memory.place());
    Breakdown {
        sites: by_line(peak.shares.iter()),
        older,
        fit: field::best_fit(recording, peak.memory, usage, has_trained(&parts)),
        levers: levers(&peak, &parts),
        parts,
        peak,
    }
}

/// What the loop's steps had live both before and after the peak's iteration.
fn lasting(recording: &Recording, peak: &Peak) -> u64 {
    let Some(before) = peak.iteration.checked_sub(1) else { return 0 };
    let first = recording.samples.partition_point(|sample| sample.end() <= before);
    let around = &recording.samples[first..recording.samples.len().min(first + 2)];
    let is_in_loop = |step: StepId| recording.steps[step].role.is_in_loop();
    let accounts = recording.accounts.iter().enumerate().filter(|(_, account)| {
        account.memory == peak.memory && account.step.is_some_and(is_in_loop)
    });
    let lowest = |(index, _)| {
        let levels = Levels::of(recording, index);
        around.iter().map(|sample| levels.at_or_empty(sample).floor.max(0) as u64).min()
    };
    accounts.filter_map(lowest).fold(0, u64::saturating_add)
}

/// The shares must come largest first.
fn by_line<'a>(shares: impl Iterator<Item = &'a PeakShare>) -> Vec<PeakLine> {
    let (mut lines, mut indices) = (Vec::<PeakLine>::new(), FxHashMap::default());
    for share in shares {
        let frame = match share.path.first() {
            Some(frame) => frame,
            // A library's own thread has none of the user's calls on its stack.
            None if !share.inside.is_empty() => &Frame { function: None, at: None },
            None => continue,
        };
        let place = frame.at.as_ref().map(|at| (&at.file, at.line)).ok_or(&frame.function);
        let index = *indices.entry((place, share.inside.last(), &share.op)).or_insert(lines.len());
        let &PeakShare { step, part, bytes, blocks, largest, .. } = share;
        match lines.get_mut(index) {
            Some(line) => {
                (line.bytes, line.blocks) =
                    (line.bytes + bytes, line.blocks.saturating_add(blocks));
                line.largest = line.largest.max(largest);
            }
            None => lines.push(PeakLine {
                frame: frame.clone(),
                inside: share.inside.clone(),
                op: share.op.clone(),
                step,
                part,
                bytes,
                blocks,
                largest,
            }),
        }
    }
    lines.arrange_by_key(|line| Reverse(line.bytes));
    lines
}

fn has_trained(parts: &BTreeMap<Part, u64>) -> bool {
    parts.contains_key(&Part::Backward) || parts.contains_key(&Part::Optimizer)
}

fn levers(peak: &Peak, parts: &BTreeMap<Part, u64>) -> Vec<Lever> {
    let of = |part| parts.get(&part).copied().unwrap_or(0);
    let added = peak.bytes - of(Part::BeforeLoop) - of(Part::Earlier);
    let is_most = |bytes: u64, whole: u64| bytes >= WORTH_ADVICE && bytes > whole / 2;
    let forward = by_line(peak.shares.iter().filter(|share| share.part == Part::Graph));
    let notable: Vec<_> =
        forward.iter().filter(|line| line.largest >= of(Part::Graph) / 1000).collect();
    let tensors = notable.iter().map(|line| line.tensors()).sum();

    let one_op =
        forward.first().filter(|line| is_most(line.bytes, added) && line.tensors() <= FEW_TENSORS);
    let is_graph = notable.len() >= GRAPH_SITES && tensors >= GRAPH_TENSORS;
    let of_iteration = match one_op {
        Some(line) => Some(Lever::OneOp(line.clone())),
        None if has_trained(parts) => {
            is_most(of(Part::Graph) + of(Part::Backward), peak.bytes).then_some(Lever::Batch)
        }
        None => (is_graph && is_most(of(Part::Graph), added))
            .then_some(Lever::GraphWithoutBackward { tensors }),
    };
    let lasting = [(Part::BeforeLoop, Lever::Model), (Part::Earlier, Lever::Leftovers)].into_iter();
    let lasting =
        lasting.filter(|(part, _)| is_most(of(*part), peak.bytes)).map(|(_, lever)| lever);
    of_iteration.into_iter().chain(lasting).collect()
}
