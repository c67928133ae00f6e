//! Explains the highest moment of each memory, and what would lower it.

mod field;
mod kv_cache;
mod levers;
mod lines;
mod polynomial;
mod shapes;

use std::collections::BTreeMap;
use std::sync::Arc;

use leakfinder_recording::{Arrange, Memory, Part, Peak, Recording, StepId};
use rustc_hash::FxHashMap;

pub use self::field::FieldFit;
pub use self::levers::Lever;
use self::levers::{has_died, has_graph, has_trained, levers};
pub use self::lines::PeakLine;
use self::lines::by_line;
use crate::levels::Levels;
use crate::usage::Usage;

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

/// The heap's first, then each device's.
pub(crate) fn breakdowns(recording: &Recording, usage: &[Usage]) -> Vec<Breakdown> {
    let mut peaks = recording.peaks.clone();
    for peak in from_flows(recording) {
        if peaks.iter().all(|known| known.memory != peak.memory) {
            peaks.push(Arc::new(peak));
        }
    }
    peaks.arrange_by_key(|peak| peak.memory);
    peaks.into_iter().map(|peak| break_down(recording, peak, usage)).collect()
}

/// Where no watch has read the records, the steps still know the size and the place of a peak.
fn from_flows(recording: &Recording) -> impl Iterator<Item = Peak> {
    let mut highest = FxHashMap::<Memory, (i64, u64, StepId)>::default();
    for sample in &recording.samples {
        for (flow, bytes) in sample.flows.iter().filter_map(|flow| Some((flow, flow.peak?))) {
            let known = highest.entry(flow.memory).or_default();
            if bytes > known.0 {
                *known = (bytes, sample.first, flow.step);
            }
        }
    }
    highest
        .into_iter()
        .filter(|(_, high)| high.0 > 0)
        .map(|(memory, (bytes, iteration, step))| Peak::new(memory, bytes as u64, iteration, step))
}

fn break_down(recording: &Recording, peak: Arc<Peak>, usage: &[Usage]) -> Breakdown {
    let unshared = peak.bytes.saturating_sub(peak.shares.iter().map(|share| share.bytes).sum());
    let older = peak.older.min(unshared);
    let mut parts = BTreeMap::new();
    parts.insert(Part::BeforeLoop, older);
    peak.shares.iter().for_each(|share| *parts.entry(share.part).or_default() += share.bytes);
    let earlier = parts.get(&Part::Earlier).copied().unwrap_or(0);
    let lasting = lasting(recording, &peak).saturating_sub(earlier).min(unshared - older);
    parts.extend([(Part::Earlier, earlier + lasting), (Part::Unknown, unshared - older - lasting)]);
    parts.retain(|_, bytes| *bytes > 0);
    let usage = usage.iter().find(|usage| usage.place == peak.memory.place());
    let room = usage.and_then(Usage::left).map(|left| left as f64);
    let is_training = has_trained(&parts) || has_graph(&peak);
    let fit = field::best_fit(recording, peak.memory, room, is_training)
        .or_else(|| shapes::best_fit(recording, &peak, room, is_training));
    let sites = by_line(peak.shares.iter());
    let cache = kv_cache::among(recording, peak.memory, &sites);
    let levers = levers(&peak, &parts, cache, has_died(recording, &peak));
    Breakdown { peak, sites, older, parts, fit, levers }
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
