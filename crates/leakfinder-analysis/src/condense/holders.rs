//! Describes each group as a holder: its line, its kind, and what it holds.

use std::collections::BTreeMap;

use leakfinder_recording::{Arrange, Holder, Holding, Kind, Memory, PinnedView, SiteShare, StepId};
use rustc_hash::FxHashMap;

use super::cohorts::Cohorts;
use super::graph::{Graph, Role, commonest};
use super::meetings::{Group, Shape};

const MAX_SITES: usize = 3;

/// The block of a collection that was made ahead of its items.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Storage {
    /// An index into the snapshot's holders.
    pub holder: usize,
    /// An index into the scan's blocks.
    pub block: usize,
    /// Where the pointer to its newest item lies.
    pub newest: usize,
}

pub(super) fn describe(
    graph: &Graph<'_>,
    groups: &[Group],
    cohorts: &Cohorts,
    before_loop: Option<StepId>,
) -> (Vec<Holder>, Vec<Storage>) {
    let mut sharers = vec![0.0; graph.blocks.len()];
    groups.iter().flat_map(|group| &group.held).for_each(|&block| sharers[block] += 1.0);
    let (mut holders, mut storages) = (Vec::new(), Vec::new());
    for group in groups {
        let block = typical(graph, group);
        let mut holder = identify(graph, group, block);
        let is_old = holder.step.is_some() && holder.step == before_loop;
        let (site, is_traced) = (graph.site(block), graph.blocks[block].birth.is_some());
        // A collection that was regrown in the loop was regrown by the line that stores into it.
        let was_made_ahead = is_old || site.reserved || !(is_traced || site.regrown);
        let has_one_buffer = group.holders.len() <= group.roots.len() / 2;
        if group.shape == Shape::Collection && was_made_ahead && has_one_buffer {
            holder.reserved = site.reserved;
            let newest = graph.from(block).iter().max_by_key(|edge| edge.to);
            storages.extend(newest.map(|e| Storage {
                holder: holders.len(),
                block,
                newest: e.offset,
            }));
        }
        if is_old {
            (holder.step, holder.reserved) = (None, true);
        }

        let is_buffer =
            |block: usize| graph.site(block).regrown && group.holders.binary_search(&block).is_ok();
        let kept =
            group.held.iter().copied().filter(|&b| graph.kept_since(b).is_some() && !is_buffer(b));
        let mut kept: Vec<_> =
            kept.map(|b| (b, graph.blocks[b].size as f64 / sharers[b])).collect();
        kept.arrange_by_key(|&(block, _)| block);
        (holder.holds, holder.sites) = (holdings(graph, cohorts, &kept), sites(graph, &kept));
        holder.c_function = c_function(graph, kept.iter().map(|kept| kept.0));
        holders.push(holder);
    }
    (holders, storages)
}

/// A holder whose line and step are those of a block's birth, with nothing else known yet.
pub(super) fn born_with(graph: &Graph<'_>, block: usize, kind: Kind) -> Holder {
    let kind = match graph.blocks[block].memory {
        Memory::Native => Kind::Native,
        Memory::Mapped => Kind::Mapping,
        _ => kind,
    };
    Holder {
        kind,
        c_function: c_function(graph, [block].into_iter()),
        step: Some(graph.blocks[block].step),
        path: graph.site(block).path.clone(),
        inside: graph.site(block).inside.clone(),
        reserved: false,
        regrown_in: graph.regrown_in(block),
        container: graph.site(block).container,
        holds: Vec::new(),
        sites: Vec::new(),
        view: None,
        joined: 0,
    }
}

fn c_function(graph: &Graph<'_>, blocks: impl Iterator<Item = usize>) -> Option<String> {
    let foreign = blocks.filter(|&block| graph.blocks[block].memory != Memory::Heap);
    commonest(foreign.filter_map(|block| graph.site(block).c_function.as_ref())).cloned()
}

/// The block whose line stands for a group.
fn typical(graph: &Graph<'_>, group: &Group) -> usize {
    let candidates = if group.shape == Shape::Orphans { &group.roots } else { &group.holders };
    // A line may lose a large block of one memory, and some bookkeeping of another.
    let memory = candidates
        .iter()
        .map(|&block| &graph.blocks[block])
        .max_by_key(|b| b.size)
        .map(|b| b.memory);
    let candidates = candidates.iter().copied().filter(|&b| Some(graph.blocks[b].memory) == memory);
    let usual_step = commonest(candidates.clone().map(|block| graph.blocks[block].step));
    let typical = candidates.filter(|&b| Some(graph.blocks[b].step) == usual_step);
    typical.max_by_key(|&block| (graph.iterations_held(block), block)).unwrap_or(group.roots[0])
}

fn identify(graph: &Graph<'_>, group: &Group, block: usize) -> Holder {
    let tensors = stored_tensors(graph, group);
    let has_graph =
        |&&tensor: &&usize| graph.from(tensor).iter().any(|edge| graph.is_graph_node(edge.to));
    let with_graph = tensors.iter().filter(has_graph).count();
    let kind = match group.shape {
        Shape::Chain => Kind::GraphChain,
        _ if graph.scan.stacks.iter().all(|stack| stack.site.path.is_empty()) => Kind::Unknown,
        _ if with_graph > 0
            && 2 * with_graph >= graph.iterations_among(tensors.iter().copied()) =>
        {
            Kind::RetainedGraph
        }
        _ => Kind::GrowingCollection,
    };
    let mut holder = born_with(graph, block, kind);
    let regrown = group.holders.iter().map(|&holder| graph.regrown_in(holder));
    holder.regrown_in = regrown.collect::<Option<Vec<_>>>().and_then(|all| all.into_iter().max());
    let views = tensors.iter().filter_map(|&tensor| view(graph, tensor));
    holder.view = views.max_by_key(|v| v.storage_bytes).filter(|_| kind != Kind::GraphChain);
    let roots = group.roots.iter().copied().filter(|&root| graph.kept_since(root).is_some());
    holder.joined = graph.iterations_among(roots).max(1) as u64;
    // What no collection of Rust's holds is C's to release, wherever C keeps its address.
    if group.shape != Shape::Orphans || matches!(holder.kind, Kind::Native | Kind::Mapping) {
        return holder;
    }

    // A holder points at every one of them, while stale words point at some.
    let unheld = group.roots.iter().filter(|&&root| !graph.blocks[root].rooted).count();
    let is_held = 4 * unheld < group.roots.len();
    if !is_held && graph.scan.swept && graph.scan.complete {
        return Holder { kind: Kind::Unreachable, view: None, ..holder };
    }
    // Its root's line allocates, and is not the one to change.
    Holder {
        kind: if is_held { kind } else { Kind::Unknown },
        step: None,
        path: Vec::new(),
        ..holder
    }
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

fn holdings(graph: &Graph<'_>, cohorts: &Cohorts, kept: &[(usize, f64)]) -> Vec<Holding> {
    let mut accounts: FxHashMap<(Memory, StepId), Vec<f64>> = FxHashMap::default();
    for &(block, size) in kept {
        let block = &graph.blocks[block];
        if let Some(cohort) = block.birth.and_then(|birth| cohorts.index(birth)) {
            let items = accounts.entry((block.memory, block.step));
            items.or_insert_with(|| vec![0.0; cohorts.len()])[cohort] += size;
        }
    }
    let holding = |((memory, step), items): (_, Vec<f64>)| {
        let items = items.into_iter().map(|bytes| bytes.round() as u64).collect();
        Holding { memory, step, items, buffer: 0, gain: None }
    };
    let mut holdings: Vec<_> = accounts.into_iter().map(holding).collect();
    holdings.arrange_by_key(|holding| (holding.memory, holding.step));
    holdings
}

/// The lines that allocate most of each memory.
pub(super) fn sites(graph: &Graph<'_>, kept: &[(usize, f64)]) -> Vec<SiteShare> {
    let mut totals: BTreeMap<Memory, f64> = BTreeMap::new();
    let mut by_line: BTreeMap<_, SiteShare> = BTreeMap::new();
    for &(index, size) in kept {
        let block = &graph.blocks[index];
        *totals.entry(block.memory).or_default() += size;
        let Some(frame) = graph.site(index).path.first() else { continue };
        let line = frame.at.as_ref().map(|at| (&at.file, at.line)).ok_or(&frame.function);
        let new = || SiteShare {
            frame: frame.clone(),
            memory: block.memory,
            step: block.step,
            share: 0.0,
        };
        by_line.entry((block.memory, block.step, line)).or_insert_with(new).share += size;
    }
    let mut sites: Vec<_> = by_line.into_values().collect();
    sites.iter_mut().for_each(|site| site.share = tidy(site.share / totals[&site.memory]));
    sites.arrange_by(|a, b| a.memory.cmp(&b.memory).then(b.share.total_cmp(&a.share)));
    let top =
        sites.chunk_by(|a, b| a.memory == b.memory).flat_map(|sites| sites.iter().take(MAX_SITES));
    top.filter(|site| site.share >= 0.05).cloned().collect()
}

/// Rounds to few digits, which a recording gives back exactly.
fn tidy(value: f64) -> f64 {
    (value * 1000.0).round() / 1000.0
}
