//! What would lower a peak. Each lever rests on what was seen in it.

use std::collections::BTreeMap;

use leakfinder_recording::{Part, Peak, PeakShare, Recording};

use super::lines::{PeakLine, by_line};
use crate::kv_cache::KvCache;

/// A part of the peak that is smaller than this is not worth advice.
const WORTH_ADVICE: u64 = 8 << 20;
/// A line with no more tensors than this is one op's output, and not that of many layers.
const FEW_TENSORS: u64 = 4;
/// A KV cache is named if it has one part in this many of the peak, or is worth advice by its size.
const NOTABLE_CACHE: u64 = 10;

/// What the figures of a peak say about lowering it.
#[derive(Clone, Debug, PartialEq)]
pub enum Lever {
    /// A graph is most of what the iteration adds, and no backward pass had begun.
    GraphWithoutBackward {
        /// True if the iteration died first, so that it may well be training.
        has_died: bool,
    },
    /// The output of one op is most of what the iteration adds.
    OneOp {
        /// Its line.
        line: Box<PeakLine>,
        /// Whether a graph is being recorded.
        has_graph: bool,
    },
    /// The graph and its gradients are much of the peak.
    Batch,
    /// The results of ops are much of the peak, and no graph was seen to keep them.
    Activations,
    /// A KV cache is a good part of it.
    KvCache(KvCache),
    /// What was there before the loop is most of it.
    Model {
        /// Whether some of that is an optimizer's state.
        has_optimizer: bool,
    },
    /// What earlier iterations left is.
    Leftovers,
}

pub(super) fn has_trained(parts: &BTreeMap<Part, u64>) -> bool {
    parts.contains_key(&Part::Backward) || parts.contains_key(&Part::Optimizer)
}

/// Whether a tensor of the peak's own iteration was seen to have a graph.
pub(super) fn has_graph(peak: &Peak) -> bool {
    let of_forward = peak.shares.iter().filter(|share| share.part == Part::Graph);
    of_forward
        .filter_map(|share| share.tensors.as_ref())
        .any(|tensors| tensors.has_graph == Some(true))
}

/// Whether an allocation failed in the peak's iteration, and that iteration never ended.
pub(super) fn has_died(recording: &Recording, peak: &Peak) -> bool {
    recording
        .fatal_failure()
        .is_some_and(|failure| (failure.memory, failure.iteration) == (peak.memory, peak.iteration))
}

/// The advice for a peak, with that on the iteration's own work first.
pub(super) fn levers(
    peak: &Peak,
    parts: &BTreeMap<Part, u64>,
    cache: Option<KvCache>,
    has_died: bool,
) -> Vec<Lever> {
    let of = |part| parts.get(&part).copied().unwrap_or(0);
    let is_most = |bytes: u64, whole: u64| bytes >= WORTH_ADVICE && bytes > whole / 2;
    let of_cache = cache.map_or(0, |cache| cache.bytes_per_token.saturating_mul(cache.tokens));

    let mut levers = Vec::new();
    if of_cache >= WORTH_ADVICE.min(peak.bytes / NOTABLE_CACHE) {
        levers.extend(cache.map(Lever::KvCache));
    }
    if is_most(of(Part::BeforeLoop), peak.bytes) {
        levers.push(Lever::Model { has_optimizer: peak.shares.iter().any(is_optimizers) });
    }
    if is_most(of(Part::Earlier).saturating_sub(of_cache), peak.bytes) {
        levers.push(Lever::Leftovers);
    }

    let added = peak.bytes - of(Part::BeforeLoop) - of(Part::Earlier);
    let forward = by_line(peak.shares.iter().filter(|share| share.part == Part::Graph));
    let one_op = forward.into_iter().next();
    let one_op = one_op.filter(|line| is_most(line.bytes, added) && line.results() <= FEW_TENSORS);
    let (lever, bytes, whole) = if let Some(line) = one_op {
        let (bytes, has_graph) = (line.bytes, has_graph(peak) || has_trained(parts));
        (Lever::OneOp { line: Box::new(line), has_graph }, bytes, added)
    } else if has_trained(parts) {
        (Lever::Batch, of(Part::Graph) + of(Part::Backward), peak.bytes)
    } else if has_graph(peak) {
        (Lever::GraphWithoutBackward { has_died }, of(Part::Graph), added)
    } else {
        (Lever::Activations, of(Part::Graph).saturating_sub(of_cache), peak.bytes)
    };
    // A run that has died needs advice even where no part is most of the peak.
    let is_last_resort = has_died && levers.is_empty() && bytes >= WORTH_ADVICE;
    if is_most(bytes, whole) || is_last_resort {
        levers.insert(0, lever);
    }
    levers
}

/// Whether a share was made by `AdamW`, which alone of candle's optimizers has a state.
fn is_optimizers(share: &PeakShare) -> bool {
    let is_in_optim = |file: &str| file == "src/optim.rs";
    share.part == Part::BeforeLoop
        && share.inside.iter().any(|call| {
            call.package == "candle-nn" && call.at.as_ref().is_some_and(|at| is_in_optim(&at.file))
        })
}

#[cfg(test)]
mod tests {
    use leakfinder_recording::{DType, Memory, Tensors};

    use super::*;

    /// The levers of a peak of which the forward pass has a third, and no part has most.
    fn of_even_parts(has_graph: bool, has_died: bool) -> Vec<Lever> {
        let third = 32 << 20;
        let forward = PeakShare {
            addresses: Vec::new(),
            beside: Vec::new(),
            path: Vec::new(),
            inside: Vec::new(),
            op: None,
            step: 0,
            part: Part::Graph,
            bytes: third,
            blocks: 32,
            largest: 1 << 20,
            tensors: Some(Tensors::one(vec![1 << 18], DType::F32, 1 << 20, Some(has_graph))),
        };
        let peak = Peak { shares: vec![forward], ..Peak::new(Memory::Heap, 3 * third, 0, 0) };
        let parts = [Part::BeforeLoop, Part::Graph, Part::Rest].map(|part| (part, third));
        levers(&peak, &parts.into(), None, has_died)
    }

    #[test]
    fn a_death_gets_advice_that_rests_on_what_was_seen() {
        assert_eq!(of_even_parts(true, false), []);
        assert_eq!(of_even_parts(true, true), [Lever::GraphWithoutBackward { has_died: true }]);
        assert_eq!(of_even_parts(false, true), [Lever::Activations]);
    }
}
