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
    use leakfinder_recording::{DType, DependencyCall, Frame, Location, Memory, Tensors};

    use super::*;
    use crate::fixtures::{MIB, fail, frame, leaking_run};

    /// A share of 32 tensors.
    fn share(part: Part, mib: u64) -> PeakShare {
        PeakShare {
            addresses: Vec::new(),
            beside: Vec::new(),
            path: vec![frame(1)],
            inside: Vec::new(),
            op: None,
            step: 0,
            part,
            bytes: mib * MIB,
            blocks: 32,
            largest: mib * MIB / 32,
            tensors: None,
        }
    }

    fn with_graph(mib: u64) -> PeakShare {
        PeakShare {
            tensors: Some(Tensors::one(vec![1], DType::F32, 4, Some(true))),
            ..share(Part::Graph, mib)
        }
    }

    fn levers_of(shares: &[PeakShare], cache: Option<KvCache>, has_died: bool) -> Vec<Lever> {
        let parts: BTreeMap<_, _> = shares.iter().map(|share| (share.part, share.bytes)).collect();
        let peak =
            Peak { shares: shares.to_vec(), ..Peak::new(Memory::Heap, parts.values().sum(), 0, 0) };
        levers(&peak, &parts, cache, has_died)
    }

    fn of_living(shares: &[PeakShare]) -> Vec<Lever> {
        levers_of(shares, None, false)
    }

    #[test]
    fn advice_is_for_a_part_that_is_most_of_the_peak_and_not_small() {
        assert_eq!(of_living(&[share(Part::Graph, 8)]), [Lever::Activations]);
        assert_eq!(of_living(&[share(Part::Graph, 7)]), []);
        assert_eq!(
            of_living(&[share(Part::Earlier, 21), share(Part::Rest, 20)]),
            [Lever::Leftovers]
        );
        assert_eq!(of_living(&[share(Part::Earlier, 20), share(Part::Rest, 20)]), []);
    }

    #[test]
    fn training_is_told_by_a_backward_pass_or_an_optimizers_step() {
        assert_eq!(
            of_living(&[with_graph(20), share(Part::Backward, 20), share(Part::Rest, 39)]),
            [Lever::Batch]
        );
        assert_eq!(
            of_living(&[with_graph(20), share(Part::Backward, 20), share(Part::Rest, 40)]),
            []
        );
        assert_eq!(of_living(&[with_graph(20), share(Part::Optimizer, 1)]), [Lever::Batch]);
    }

    #[test]
    fn a_graph_without_a_backward_pass_is_set_against_what_the_iteration_adds() {
        let beside = |rest| {
            of_living(&[
                with_graph(20),
                share(Part::BeforeLoop, 30),
                share(Part::Earlier, 30),
                share(Part::Rest, rest),
            ])
        };
        assert_eq!(beside(19), [Lever::GraphWithoutBackward { has_died: false }]);
        assert_eq!(beside(20), []);
    }

    #[test]
    fn one_op_is_named_if_its_few_results_are_most_of_the_iteration() {
        let has_graph = |forward: PeakShare, beside| {
            let few = PeakShare { blocks: 2, largest: forward.bytes / 2, ..forward };
            match of_living(&[few, share(beside, 1)])[..] {
                [Lever::OneOp { has_graph, .. }] => has_graph,
                ref other => panic!("{other:?}"),
            }
        };
        assert!(!has_graph(share(Part::Graph, 20), Part::Rest));
        assert!(
            has_graph(with_graph(20), Part::Rest)
                && has_graph(share(Part::Graph, 20), Part::Backward)
        );
    }

    #[test]
    fn an_optimizer_is_spoken_of_only_if_it_has_made_its_state() {
        let made_in = |package: &str, file: &str, part| {
            let at = Some(Location { file: file.into(), line: 1, column: None });
            let inside =
                vec![DependencyCall::new(package.into(), None, Frame { function: None, at })];
            of_living(&[PeakShare { inside, ..share(part, 1) }, share(Part::BeforeLoop, 20)])
        };
        let model = |has_optimizer| [Lever::Model { has_optimizer }];
        assert_eq!(made_in("candle-nn", "src/optim.rs", Part::BeforeLoop), model(true));
        assert_eq!(made_in("candle-nn", "src/optim.rs", Part::Rest), model(false));
        assert_eq!(made_in("candle-nn", "src/linear.rs", Part::BeforeLoop), model(false));
        assert_eq!(made_in("other", "src/optim.rs", Part::BeforeLoop), model(false));
    }

    #[test]
    fn a_kv_cache_is_named_from_a_tenth_of_the_peak_on_and_is_no_leftover() {
        let cache = |tokens| KvCache {
            bytes_per_token: MIB,
            tokens,
            tokens_that_fit: None,
            is_one_generation: true,
        };
        let of = |part, tokens| levers_of(&[share(part, 40)], Some(cache(tokens)), false);
        assert_eq!(of(Part::Rest, 3), []);
        assert_eq!(of(Part::Rest, 4), [Lever::KvCache(cache(4))]);
        assert_eq!(of(Part::Earlier, 30), [Lever::KvCache(cache(30))]);
    }

    #[test]
    fn a_death_gets_advice_even_where_no_part_is_most() {
        let beside = |forward, rest| {
            levers_of(&[forward, share(Part::BeforeLoop, 32), share(Part::Rest, rest)], None, true)
        };
        assert_eq!(beside(with_graph(32), 32), [Lever::GraphWithoutBackward { has_died: true }]);
        assert_eq!(beside(share(Part::Graph, 32), 32), [Lever::Activations]);
        assert_eq!(beside(share(Part::Graph, 7), 32), []);
        assert_eq!(beside(share(Part::Graph, 8), 1), [Lever::Model { has_optimizer: false }]);
    }

    #[test]
    fn only_the_peak_of_the_iteration_that_failed_has_died() {
        let mut recording = leaking_run(0);
        fail(&mut recording, 0, 1, None);
        let died = [99, 100]
            .map(|iteration| has_died(&recording, &Peak::new(Memory::Heap, 1, iteration, 0)));
        assert_eq!(died, [false, true]);
    }
}
