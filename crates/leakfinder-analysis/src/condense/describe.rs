//! Describes a holder: its line, its kind, and what it has gained.

use std::cmp::Reverse;

use leakfinder_recording::{
    Arrange, Container, DependencyCall, Gain, Holder, Holding, Kind, Memory, PinnedView, SiteShare,
    StepId, Tensors, in_key_order,
};
use rustc_hash::{FxHashMap, FxHashSet};

use super::graph::{Graph, Place};
use super::holders::{Group, Shape};
use super::orphans::{Swept, swept};
use super::roles::{Role, commonest};
use super::shares::{Share, Witness};
use super::{gains, items};

/// How many of the lines that allocate a holder's memory are kept, and the least share of each.
const MAX_SITES: usize = 3;
const LEAST_SITE: f64 = 0.05;
/// The largest gains of buffers that a snapshot keeps.
const MAX_BUFFERS: usize = 64;

/// The holder, and the block whose line stands for it.
pub(super) fn describe(
    graph: &Graph<'_>,
    group: &Group,
    share: &Share,
    before_loop: Option<StepId>,
) -> (Holder, usize) {
    let block = typical(graph, group);
    let tensors = stored_tensors(graph, group);
    let mut holder = made_with(graph, block, kind(graph, group, &tensors), before_loop);
    // libtorch links its blocks across iterations only through its autograd graph.
    if group.shape == Shape::Links && holder.inside.last().is_some_and(DependencyCall::is_in_tch) {
        holder.kind = Kind::GraphChain;
    }
    holder.reserved |= group.shape == Shape::Collection && graph.site(block).reserved;
    holder.holds = holdings(graph, &share.blocks);
    holder.sites = sites(graph, &share.blocks);
    holder.c_function = c_function(graph, share.blocks.iter().map(|witness| witness.block));
    holder.joined = graph.iterations_among(group.held.members.iter().copied()).max(1) as u64;
    holder.intakes = intakes(graph, &share.blocks);
    holder.tensors = kept_tensors(graph, group, share);
    holder.oversized = items::oversized(graph, &share.blocks);
    holder.has_slowed = items::has_slowed(graph, &share.blocks);
    holder.is_never_drained = items::is_never_drained(graph, &share.blocks);
    // A hash table leaves some of its room empty, so only an array tells how much fits.
    if holder.reserved && group.holders.len() == 1 && holder.container != Some(Container::Map) {
        holder.slots = items::slots(graph, block);
    }
    holder.graph_roots = match holder.kind {
        Kind::GraphChain => commonest_tensor(graph, &group.holders),
        Kind::RetainedGraph => commonest_tensor(graph, &tensors),
        _ => None,
    };
    if holder.container == Some(Container::Tasks) {
        holder.tasks = Some(graph.histories[graph.blocks[block].stack].live.blocks);
    }
    holder.has_threads = share.blocks.iter().any(|witness| graph.site(witness.block).starts_thread);
    let bytes: f64 = share.blocks.iter().map(|witness| witness.bytes).sum();
    holder.is_contested = group.has_rival || share.contested > bytes / 2.0;
    if group.shape != Shape::Chain {
        let views = tensors.iter().filter_map(|&tensor| view(graph, tensor));
        holder.view = views.max_by_key(|view| view.storage_bytes);
    }
    // What no collection of Rust's holds is C's to release, wherever C keeps its address.
    if group.shape == Shape::Orphans && !matches!(holder.kind, Kind::Native | Kind::Mapping) {
        holder = of_orphans(graph, group, holder);
    }
    (holder, block)
}

/// The tensors that a group holds of the sites whose gains it is blamed for.
fn kept_tensors(graph: &Graph<'_>, group: &Group, share: &Share) -> Vec<(Memory, Tensors)> {
    let stacks: FxHashSet<_> =
        share.blocks.iter().map(|witness| graph.blocks[witness.block].stack).collect();
    let held = group.held.members.iter().copied();
    graph.tensors.among(held.filter(|&block| stacks.contains(&graph.blocks[block].stack)))
}

/// One tensor of the shape that most of `blocks` have.
fn commonest_tensor(graph: &Graph<'_>, blocks: &[usize]) -> Option<Tensors> {
    let tensors =
        || blocks.iter().filter_map(|&block| Some(&graph.blocks[block].tensor.as_ref()?.0));
    let shape = commonest(tensors().map(|tensor| &tensor.shape))?;
    tensors().find(|tensor| tensor.shape == *shape).cloned()
}

fn of_orphans(graph: &Graph<'_>, orphans: &Group, holder: Holder) -> Holder {
    let takes_others_in = |&&root: &&usize| {
        let items =
            graph.from(root).iter().map(|edge| edge.to).filter(|&to| graph.is_in_a_pile(to));
        graph.roles[root] == Role::Other && graph.iterations_among(items) > 2
    };
    let are_nodes =
        2 * orphans.holders.iter().filter(takes_others_in).count() > orphans.holders.len();
    match swept(graph, orphans) {
        Swept::Unreachable => Holder { kind: Kind::Unreachable, view: None, ..holder },
        // These are the nodes of a collection, of which only the top was not read.
        _ if are_nodes => holder,
        // The line that allocates them is not the one to change.
        Swept::Held => Holder { step: None, path: Vec::new(), inside: Vec::new(), ..holder },
        Swept::Unknown => Holder { kind: Kind::Unknown, ..holder },
    }
}

/// Adds the sites that have gained bytes and no blocks. `places` has the place of each holder.
pub(super) fn add_buffers(
    graph: &Graph<'_>,
    holders: &mut Vec<Holder>,
    places: &mut Vec<Place>,
    before_loop: Option<StepId>,
) {
    let mut by_stack = FxHashMap::<usize, Vec<usize>>::default();
    for (index, block) in graph.blocks.iter().enumerate() {
        if block.birth.is_some() && !graph.is_in_a_pile(index) {
            by_stack.entry(block.stack).or_default().push(index);
        }
    }
    let with_gain = |(stack, blocks): (usize, Vec<usize>)| {
        let site = &graph.scan.stacks[stack].site;
        Some((gains::of_buffer(graph.scan, site, &graph.histories[stack])?, blocks))
    };
    let mut buffers: Vec<_> = in_key_order(by_stack).into_iter().filter_map(with_gain).collect();
    buffers.arrange_by_key(|&((gained, _), _)| Reverse(gained));
    buffers.truncate(MAX_BUFFERS);

    for &((gained, gain), ref blocks) in &buffers {
        let size = |block: usize| graph.blocks[block].size as f64;
        let scale = gained as f64 / blocks.iter().map(|&block| size(block)).sum::<f64>().max(1.0);
        let witness = |&block: &usize| Witness { block, bytes: scale * size(block), gain };
        let witnesses: Vec<_> = blocks.iter().map(witness).collect();
        let Some(&largest) = blocks.iter().max_by_key(|&&b| graph.blocks[b].size) else { continue };

        // A collection's own buffer is a part of its growth.
        let is_its = |(place, holder): (&Place, &Holder)| {
            *place == graph.place(largest) && holder.kind != Kind::Unreachable
        };
        if let Some(index) = places.iter().zip(holders.iter()).position(is_its) {
            for holding in holdings(graph, &witnesses) {
                add_holding(&mut holders[index].holds, holding);
            }
            if holders[index].kind == Kind::GrowingBuffer || holders[index].tensors.is_empty() {
                // One line may make several buffers, as it does a cache's keys and values.
                let of_place = buffers.iter().flat_map(|(_, blocks)| blocks.iter().copied());
                let of_place = of_place.filter(|&block| graph.place(block) == places[index]);
                holders[index].tensors = graph.tensors.among(of_place);
            }
            continue;
        }
        let is_regrown = graph.site(largest).regrown;
        let kind = if is_regrown { Kind::GrowingCollection } else { Kind::GrowingBuffer };
        holders.push(Holder {
            holds: holdings(graph, &witnesses),
            sites: sites(graph, &witnesses),
            tensors: graph.tensors.among(blocks.iter().copied()),
            c_function: c_function(graph, blocks.iter().copied()),
            ..made_with(graph, largest, kind, before_loop)
        });
        places.push(graph.place(largest));
    }
}

/// A holder whose line and step are those of a block's birth, with nothing else known yet.
fn made_with(graph: &Graph<'_>, block: usize, kind: Kind, before_loop: Option<StepId>) -> Holder {
    let (site, step) = (graph.site(block), Some(graph.blocks[block].step));
    let kind = match graph.blocks[block].memory {
        Memory::Native => Kind::Native,
        Memory::Mapped => Kind::Mapping,
        _ => kind,
    };
    Holder {
        step: step.filter(|_| step != before_loop),
        inside: site.inside.clone(),
        reserved: step == before_loop,
        container: site.container,
        ..Holder::new(kind, site.path.clone())
    }
}

/// In about how many iterations a holder has taken in blocks of the site that it has most of.
fn intakes(graph: &Graph<'_>, witnesses: &[Witness]) -> Option<u64> {
    let mut by_stack = FxHashMap::<usize, (f64, Vec<usize>)>::default();
    for witness in witnesses {
        let (gained, blocks) = by_stack.entry(graph.blocks[witness.block].stack).or_default();
        *gained += witness.bytes;
        blocks.push(witness.block);
    }
    let (_, (gained, blocks)) =
        by_stack.into_iter().max_by_key(|(stack, (gained, _))| (*gained as u64, *stack))?;
    // The witnesses are a sample of the gain, so their count of births is scaled up to all of it.
    let sampled: u64 = blocks.iter().map(|&block| graph.blocks[block].size).sum();
    let births = graph.iterations_among(blocks.into_iter());
    Some((births as f64 * gained / sampled.max(1) as f64).round() as u64)
}

/// The block whose line and step stand for a group.
fn typical(graph: &Graph<'_>, group: &Group) -> usize {
    let holders = || group.holders.iter().map(|&block| (block, &graph.blocks[block]));
    // A line may lose a large block of one memory, and some bookkeeping of another.
    let memory = holders().max_by_key(|(_, block)| block.size).map(|(_, block)| block.memory);
    let of_memory = || holders().filter(|(_, block)| Some(block.memory) == memory);
    let step = commonest(of_memory().map(|(_, block)| block.step));
    let usual = of_memory().filter(|(_, block)| Some(block.step) == step);
    let fullest = usual.max_by_key(|&(index, block)| (graph.from(index).len(), block.birth));
    fullest.map_or(group.holders[0], |(index, _)| index)
}

fn kind(graph: &Graph<'_>, group: &Group, tensors: &[usize]) -> Kind {
    let has_graph =
        |&&tensor: &&usize| graph.from(tensor).iter().any(|e| graph.is_graph_node(e.to));
    let with_graph = tensors.iter().filter(has_graph).count();
    let innermost = graph.site(group.holders[0]).inside.last();
    if innermost.is_some_and(DependencyCall::is_in_burns_autodiff) {
        Kind::RetainedGraph
    } else if group.shape == Shape::Chain {
        Kind::GraphChain
    } else if graph.scan.stacks.iter().all(|stack| stack.site.path.is_empty()) {
        Kind::Unknown
    } else if with_graph > 0 && 2 * with_graph >= graph.iterations_among(tensors.iter().copied()) {
        Kind::RetainedGraph
    } else {
        Kind::GrowingCollection
    }
}

/// The tensors that a group holds itself, and not through another tensor's graph.
fn stored_tensors(graph: &Graph<'_>, group: &Group) -> Vec<usize> {
    let mut reached = graph.reach(group.holders.iter().copied(), |edge| {
        graph.roles[edge.from] == Role::Other && group.held.contains(edge.to)
    });
    reached.members.retain(|&block| graph.roles[block] == Role::Tensor);
    reached.members
}

fn view(graph: &Graph<'_>, tensor: usize) -> Option<PinnedView> {
    let targets = || graph.from(tensor).iter().map(|edge| edge.to);
    let storage = targets().find(|&block| graph.roles[block] == Role::Storage)?;
    let storage_bytes = graph.blocks[graph.data_of(storage)?].size;
    let elements = match &graph.blocks[tensor].tensor {
        Some(read) => read.0.shape.iter().copied().fold(1, u64::saturating_mul),
        // The dimensions mostly come before the strides, and a scalar has neither.
        None => targets()
            .filter(|&block| graph.roles[block] == Role::Other)
            .find_map(|block| graph.blocks[block].product)
            .unwrap_or(1),
    };
    // No element is wider than 8 bytes.
    (elements > 0 && storage_bytes / 16 >= elements)
        .then_some(PinnedView { elements, storage_bytes })
}

fn c_function(graph: &Graph<'_>, blocks: impl Iterator<Item = usize>) -> Option<String> {
    let foreign = blocks.filter(|&block| graph.blocks[block].memory != Memory::Heap);
    commonest(foreign.filter_map(|block| graph.site(block).c_function.as_ref())).cloned()
}

fn holdings(graph: &Graph<'_>, witnesses: &[Witness]) -> Vec<Holding> {
    let mut sums = FxHashMap::<(Memory, StepId, Gain), f64>::default();
    for witness in witnesses {
        let block = &graph.blocks[witness.block];
        *sums.entry((block.memory, block.step, witness.gain)).or_default() += witness.bytes;
    }
    let mut holdings = Vec::new();
    for ((memory, step, gain), bytes) in in_key_order(sums) {
        add_holding(&mut holdings, Holding { memory, step, gained: bytes.round() as u64, gain });
    }
    holdings
}

/// Of two parts of one account, the larger says how it was gained.
fn add_holding(holdings: &mut Vec<Holding>, new: Holding) {
    match holdings.iter_mut().find(|old| (old.memory, old.step) == (new.memory, new.step)) {
        Some(old) => {
            old.gain = if new.gained > old.gained { new.gain } else { old.gain };
            old.gained = old.gained.saturating_add(new.gained);
        }
        None => holdings.push(new),
    }
}

/// The lines that allocate most of each memory.
fn sites(graph: &Graph<'_>, witnesses: &[Witness]) -> Vec<SiteShare> {
    let (mut totals, mut by_line) = (FxHashMap::<Memory, f64>::default(), FxHashMap::default());
    for witness in witnesses {
        let (memory, step) = (graph.blocks[witness.block].memory, graph.blocks[witness.block].step);
        *totals.entry(memory).or_default() += witness.bytes;
        let Some(frame) = graph.site(witness.block).path.first() else { continue };
        let line = frame.at.as_ref().map(|at| (at.line, &at.file)).ok_or(&frame.function);
        let new = || (SiteShare { frame: frame.clone(), memory, step, share: 0.0 }, 0.0);
        let (site, largest) = by_line.entry((memory, step, line)).or_insert_with(new);
        site.share += witness.bytes;
        // Of the calls on one line, that of the largest block is the one to underline.
        if witness.bytes > *largest {
            (site.frame, *largest) = (frame.clone(), witness.bytes);
        }
    }
    let mut sites: Vec<_> = in_key_order(by_line).into_iter().map(|(_, (site, _))| site).collect();
    for site in &mut sites {
        // A recording gives back so few digits exactly.
        site.share = (1000.0 * site.share / totals[&site.memory].max(1.0)).round() / 1000.0;
    }
    sites.arrange_by(|a, b| a.memory.cmp(&b.memory).then(b.share.total_cmp(&a.share)));
    let top = sites.chunk_by(|a, b| a.memory == b.memory).flat_map(|s| s.iter().take(MAX_SITES));
    top.filter(|site| site.share >= LEAST_SITE).cloned().collect()
}
