//! What would lower a peak. Each lever rests on what was seen in it.

use std::collections::BTreeMap;

use leakfinder_recording::{Part, Peak, PeakShare, Recording};

use super::lines::{PeakLine, by_line};
use crate::kv_cache::{Half, KvCache, tokens_that_fit};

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

pub(super) fn levers(
    recording: &Recording,
    peak: &Peak,
    parts: &BTreeMap<Part, u64>,
) -> Vec<Lever> {
    let of = |part| parts.get(&part).copied().unwrap_or(0);
    let added = peak.bytes - of(Part::BeforeLoop) - of(Part::Earlier);
    let is_most = |bytes: u64, whole: u64| bytes >= WORTH_ADVICE && bytes > whole / 2;
    let forward = by_line(peak.shares.iter().filter(|share| share.part == Part::Graph));
    let one_op =
        forward.first().filter(|line| is_most(line.bytes, added) && line.results() <= FEW_TENSORS);
    let cache = kv_cache(recording, peak);
    let of_cache = cache.map_or(0, |cache| cache.bytes_per_token.saturating_mul(cache.tokens));

    let mut levers = Vec::new();
    if let Some(line) = one_op {
        let has_graph = has_graph(peak) || has_trained(parts);
        levers.push(Lever::OneOp { line: Box::new(line.clone()), has_graph });
    } else if has_trained(parts) {
        levers.extend(
            is_most(of(Part::Graph) + of(Part::Backward), peak.bytes).then_some(Lever::Batch),
        );
    } else if has_graph(peak) {
        let has_died = has_died(recording, peak);
        levers.extend(
            is_most(of(Part::Graph), added).then_some(Lever::GraphWithoutBackward { has_died }),
        );
    } else if is_most(of(Part::Graph).saturating_sub(of_cache), peak.bytes) {
        levers.push(Lever::Activations);
    }
    if of_cache >= WORTH_ADVICE.min(peak.bytes / NOTABLE_CACHE) {
        levers.extend(cache.map(Lever::KvCache));
    }
    if is_most(of(Part::BeforeLoop), peak.bytes) {
        levers.push(Lever::Model { has_optimizer: peak.shares.iter().any(is_optimizers) });
    }
    if is_most(of(Part::Earlier).saturating_sub(of_cache), peak.bytes) {
        levers.push(Lever::Leftovers);
    }
    // Where no one part is most of it, the batch is still the easiest to change.
    let of_batch = of(Part::Graph) + of(Part::Backward);
    if levers.is_empty() && has_died(recording, peak) && of_batch >= WORTH_ADVICE {
        levers.push(if has_trained(parts) { Lever::Batch } else { Lever::Activations });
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

/// The KV cache among a peak's tensors: what candle-nn's caches hold, or two lines that `cat` alike.
fn kv_cache(recording: &Recording, peak: &Peak) -> Option<KvCache> {
    let is_in_cache = |line: &PeakLine| {
        line.inside
            .iter()
            .filter_map(|call| call.at.as_ref())
            .any(|at| at.file.ends_with("kv_cache.rs"))
    };
    let mut lines = by_line(peak.shares.iter());
    // An op's result that several layers hold at once is kept, and no temporary.
    let is_joined = |line: &PeakLine| matches!(line.op.as_deref(), Some("cat" | "contiguous"));
    lines.retain(|line| is_in_cache(line) || (is_joined(line) && line.results() > 1));
    let halves: Vec<_> = lines
        .iter()
        .filter_map(|line| Some((line, Half::of(line.tensors.as_ref()?, 0)?)))
        .collect();
    let (first_line, first) = halves.first()?;
    let alike: Vec<_> = halves.iter().filter(|(_, half)| half.matches(first)).collect();
    let bytes = alike.iter().map(|(line, _)| line.bytes).fold(0, u64::saturating_add);
    let (tokens, bytes_per_token) = (first.tokens, bytes / first.tokens);
    let has_cat = alike.iter().any(|(line, _)| line.op.as_deref() == Some("cat"));
    ((alike.len() > 1 && has_cat) || is_in_cache(first_line)).then(|| KvCache {
        bytes_per_token,
        tokens,
        // The cache may be gone by now or not, but it did fit.
        tokens_that_fit: tokens_that_fit(recording, peak.memory, 0, bytes_per_token)
            .map(|most| most.max(tokens)),
        is_one_generation: false,
    })
}
