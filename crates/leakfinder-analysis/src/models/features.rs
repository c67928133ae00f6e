//! Reads the models' features off the samples.

use leakfinder_recording::{Memory, Recording, Sample, StepId};

use crate::trend::WARM_UP;

/// Returns a function that reads a field from a sample. A missing value reads as one below the
/// lowest in `samples`.
pub(super) fn field_reader(samples: &[&Sample], field: usize) -> impl Fn(&Sample) -> f64 + use<> {
    let value = move |sample: &Sample| {
        // Beyond this a square overflows.
        sample.fields.get(field).copied().flatten().filter(|value| value.abs() < 1e100)
    };
    let lowest = samples.iter().filter_map(|sample| value(sample)).reduce(f64::min);
    move |sample| value(sample).unwrap_or(lowest.unwrap_or(0.0) - 1.0)
}

/// The single iterations in which the change of `memory` was read around every step.
pub(super) fn probed(recording: &Recording, memory: Memory) -> impl Iterator<Item = &Sample> {
    let has_flows = move |sample: &&Sample| sample.flows.iter().any(|flow| flow.memory == memory);
    recording.samples.iter().filter(|sample| sample.count == 1).filter(has_flows)
}

pub(super) fn delta(sample: &Sample, step: StepId, memory: Memory) -> f64 {
    let flow = sample.flows.iter().find(|flow| flow.step == step && flow.memory == memory);
    flow.map_or(0.0, |flow| flow.delta as f64)
}

/// Each step's mean raw change of `memory`, over the iterations in which that was read.
pub(crate) fn mean_deltas(recording: &Recording, memory: Memory, since: u64) -> Vec<(StepId, f64)> {
    let mut sums = vec![0.0; recording.steps.len()];
    let mut iterations = 0.0_f64;
    for sample in probed(recording, memory).filter(|sample| sample.first >= since.max(WARM_UP)) {
        iterations += 1.0;
        for flow in sample.flows.iter().filter(|flow| flow.memory == memory) {
            sums[flow.step] += flow.delta as f64;
        }
    }
    sums.into_iter().map(|sum| sum / iterations.max(1.0)).enumerate().collect()
}
