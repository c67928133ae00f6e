//! Describes each group as a keeper: its line, its kind, and what it holds.

use std::collections::BTreeMap;

use leakfinder_recording::{Holding, Keeper, Kind, Memory, PinnedView, Site, StepId};
use rustc_hash::FxHashMap;

use super::graph::{Graph, Role, commonest};
use super::meetings::{Group, Shape};
use super::{Observation, Question, Suspect};
use crate::Pace;

const MAX_SITES: usize = 3;
/// Growth that speeds up can explain any later rate. A recording cannot hold an infinite one.
const ANY_SPEED_UP: f64 = 1e6;

pub(super) fn suspects(
    graph: &Graph<'_>,
    groups: &[Group],
    observation: &Observation<'_>,
) -> Vec<Suspect> {
    let steady = observation
        .growing
        .iter()
        .all(|growth| growth.trend.pace.is_steady() || growth.trend.pace == Pace::Doubling);
    let oldest =
        |group: &Group| group.roots.iter().filter_map(|&root| graph.kept_since(root)).min();
    // A prefetch queue holds only the latest iterations. So may a leak that comes in bursts.
    let is_young = |group: &Group| oldest(group).is_none_or(|oldest| 2 * oldest >= graph.settled);
    let groups: Vec<_> =
        groups.iter().filter(|&g| oldest(g).is_some() && !(steady && is_young(g))).collect();

    let mut sharers: FxHashMap<usize, f64> = FxHashMap::default();
    groups
        .iter()
        .flat_map(|group| &group.held)
        .for_each(|&b| *sharers.entry(b).or_default() += 1.0);
    let describe = |group: &Group| {
        let mut suspect = suspect(graph, group, observation);
        let kept = group.held.iter().copied().filter(|&block| graph.kept_since(block).is_some());
        let mut kept: Vec<_> =
            kept.map(|b| (b, graph.blocks[b].size as f64 / sharers[&b])).collect();
        kept.sort_unstable_by_key(|&(block, _)| block);
        let keeper = &mut suspect.keeper;
        (keeper.holds, keeper.sites) = (holdings(graph, &kept), sites(graph, &kept));

        let rate: f64 = keeper.holds.iter().map(|holding| holding.bytes_per_iteration).sum();
        let released =
            keeper.step.and_then(|step| observation.released.get(step)).copied().unwrap_or(0);
        let evicts = released as f64 > rate * f64::from(observation.iterations) / 2.0;
        keeper.releases = is_young(group) || (group.shape == Shape::Collection && evicts);
        suspect
    };
    groups.into_iter().map(describe).collect()
}

/// A keeper whose line and step are those of a block's birth, with nothing else known yet.
pub(super) fn born_with(graph: &Graph<'_>, block: usize, kind: Kind) -> Keeper {
    Keeper {
        kind,
        step: Some(graph.blocks[block].step),
        path: graph.stack(block).path.clone(),
        reserved: false,
        holds: Vec::new(),
        sites: Vec::new(),
        view: None,
        joined: 0,
        observed: graph.settled.into(),
        releases: false,
    }
}

fn suspect(graph: &Graph<'_>, group: &Group, observation: &Observation<'_>) -> Suspect {
    let candidates = if group.shape == Shape::Orphans { &group.roots } else { &group.holders };
    let usual_step = commonest(candidates.iter().map(|&block| graph.blocks[block].step));
    let typical = candidates.iter().copied().filter(|&b| Some(graph.blocks[b].step) == usual_step);
    let block = typical
        .max_by_key(|&block| (graph.iterations_held(block), block))
        .unwrap_or(group.roots[0]);

    let knows_types = observation.snapshot.stacks.iter().any(|stack| !stack.path.is_empty());
    let tensors = stored_tensors(graph, group);
    let has_graph =
        |&tensor: &usize| graph.from(tensor).iter().any(|edge| graph.is_graph_node(edge.to));
    let with_graph = tensors.iter().filter(|tensor| has_graph(tensor)).count();
    let mut keeper = born_with(
        graph,
        block,
        match group.shape {
            Shape::Chain => Kind::GraphChain,
            _ if !knows_types => Kind::Unknown,
            _ if with_graph > 0
                && 2 * with_graph >= graph.iterations_among(tensors.iter().copied()) =>
            {
                Kind::RetainedGraph
            }
            _ => Kind::GrowingCollection,
        },
    );
    if keeper.kind == Kind::GrowingCollection {
        keeper.view = tensors
            .iter()
            .filter_map(|&tensor| view(graph, tensor))
            .max_by_key(|v| v.storage_bytes);
    }
    let roots: Vec<_> =
        group.roots.iter().copied().filter(|&root| graph.kept_since(root).is_some()).collect();
    keeper.joined = graph.iterations_among(roots.iter().copied()) as u64;

    let newest = graph.from(block).iter().max_by_key(|edge| edge.to);
    let predates = graph.blocks[block].iteration.is_none() || graph.stack(block).reserved;
    let open = match (group.shape, newest) {
        (Shape::Orphans, _) => Some(Question::Holder),
        (Shape::Collection, Some(edge))
            if predates && group.holders.len() < roots.len() / 2 + 1 =>
        {
            keeper.reserved = graph.stack(block).reserved;
            Some(Question::Writer { block, offset: edge.offset })
        }
        _ => None,
    };
    let buffer = (group.shape == Shape::Collection && group.holders.len() == 1).then_some(block);
    Suspect { keeper, open, roots, buffer }
}

/// The tensors that a group holds itself, not through another tensor's graph.
fn stored_tensors(graph: &Graph<'_>, group: &Group) -> Vec<usize> {
    let own = |from: usize, to: usize| graph.roles[from] == Role::Other && group.held.contains(&to);
    let reached = graph.reach(group.roots.iter().copied(), |edge| own(edge.from, edge.to));
    let mut tensors: Vec<_> =
        reached.into_iter().filter(|&b| graph.roles[b] == Role::Tensor).collect();
    tensors.sort_unstable();
    tensors
}

fn view(graph: &Graph<'_>, tensor: usize) -> Option<PinnedView> {
    let targets = || graph.from(tensor).iter().map(|edge| edge.to);
    let storage = targets().find(|&block| graph.roles[block] == Role::Storage)?;
    let storage_bytes = graph.blocks[graph.data_of(storage)?].size;
    // The dimensions come before the strides, and a scalar has neither.
    let elements = targets().find_map(|block| graph.blocks[block].product).unwrap_or(1);
    // No element is wider than 8 bytes.
    (elements > 0 && storage_bytes / 16 >= elements)
        .then_some(PinnedView { elements, storage_bytes })
}

fn holdings(graph: &Graph<'_>, kept: &[(usize, f64)]) -> Vec<Holding> {
    let mut accounts: BTreeMap<(Memory, StepId), (f64, BTreeMap<_, u64>)> = BTreeMap::new();
    for &(block, size) in kept {
        let block = &graph.blocks[block];
        let (share, by_iteration) = accounts.entry((block.memory, block.step)).or_default();
        *share += size;
        *by_iteration.entry(block.iteration).or_default() += block.size;
    }
    let holding = |((memory, step), (share, by_iteration)): (_, (f64, BTreeMap<_, u64>))| {
        // A chain through `cat` keeps every earlier version, and each is larger than the last.
        let speeds_up = by_iteration.len() >= 8 && by_iteration.values().is_sorted_by(|a, b| a < b);
        let most =
            by_iteration.values().sum::<u64>() as f64 * if speeds_up { ANY_SPEED_UP } else { 1.0 };
        let rate = |bytes: f64| tidy(bytes / f64::from(graph.settled));
        Holding { memory, step, bytes_per_iteration: rate(share), spare: rate(most - share) }
    };
    accounts.into_iter().map(holding).collect()
}

/// The lines that allocate most of each memory.
pub(super) fn sites(graph: &Graph<'_>, kept: &[(usize, f64)]) -> Vec<Site> {
    let mut totals: BTreeMap<Memory, f64> = BTreeMap::new();
    let mut by_line: BTreeMap<_, Site> = BTreeMap::new();
    for &(index, size) in kept {
        let block = &graph.blocks[index];
        *totals.entry(block.memory).or_default() += size;
        let Some(frame) = graph.stack(index).path.first() else { continue };
        let line = frame.at.as_ref().map(|at| (&at.file, at.line)).ok_or(&frame.function);
        let new =
            || Site { frame: frame.clone(), memory: block.memory, step: block.step, share: 0.0 };
        by_line.entry((block.memory, block.step, line)).or_insert_with(new).share += size;
    }
    let mut sites: Vec<_> = by_line.into_values().collect();
    sites.iter_mut().for_each(|site| site.share = tidy(site.share / totals[&site.memory]));
    sites.sort_by(|a, b| a.memory.cmp(&b.memory).then(b.share.total_cmp(&a.share)));
    let top =
        sites.chunk_by(|a, b| a.memory == b.memory).flat_map(|sites| sites.iter().take(MAX_SITES));
    top.filter(|site| site.share >= 0.05).cloned().collect()
}

/// Rounds to few digits, which a recording gives back exactly.
pub(super) fn tidy(value: f64) -> f64 {
    (value * 1000.0).round() / 1000.0
}
