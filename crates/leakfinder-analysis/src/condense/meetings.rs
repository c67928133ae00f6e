//! The collections and chains in which iterations meet.

use std::collections::{BTreeMap, BTreeSet};

use leakfinder_recording::Arrange;
use leakfinder_recording::scan::Edge;
use rustc_hash::FxHashSet;

use super::graph::{Graph, Place, Role};

/// Each group costs a walk over what it holds.
pub(super) const MAX_GROUPS: usize = 48;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Shape {
    Collection,
    Chain,
    /// The roots are held by nothing in the scan.
    Orphans,
}

/// The blocks that one line made to hold memory, and what they hold.
pub(super) struct Group {
    pub(super) shape: Shape,
    pub(super) holders: Vec<usize>,
    /// What the holders point at, oldest first.
    pub(super) roots: Vec<usize>,
    /// All that it keeps alive, with the holders.
    pub(super) held: FxHashSet<usize>,
}

pub(super) fn groups(graph: &Graph<'_>) -> Vec<Group> {
    let mut groups = collections(graph);
    let collected: FxHashSet<_> = groups.iter().flat_map(|group| &group.held).copied().collect();
    let mut chains = chains(graph, &collected);
    // The map in which chains take turns holds only their heads, and does not grow.
    for chain in chains.iter_mut().filter(|chain| takes_turns(graph, &chain.holders)) {
        let holds_heads = |group: &mut Group| {
            let leads_there = chain.holders.iter().all(|holder| group.held.contains(holder));
            let own = graph.reach(group.roots.iter().copied(), |edge| !graph.crosses(edge));
            leads_there && chain.roots.iter().all(|link| !own.contains(link))
        };
        let heads: Vec<_> = groups.extract_if(.., holds_heads).collect();
        chain.held.extend(heads.into_iter().flat_map(|group| group.held));
    }
    groups.append(&mut chains);
    groups
}

/// Whether one line extends several chains in turn, as with an average for each class.
fn takes_turns(graph: &Graph<'_>, holders: &[usize]) -> bool {
    let place = graph.place(holders[0]);
    let siblings = (0..graph.blocks.len()).filter(|&block| graph.place(block) == place);
    let ran: BTreeSet<_> = siblings.filter_map(|block| graph.blocks[block].birth).collect();
    // An input that was made some iterations ahead is older too, but does not come of this line.
    let recurs = |earlier: usize| {
        let graph_of_it = graph.reach([earlier], |edge| !graph.crosses(edge));
        graph_of_it.into_iter().any(|block| graph.place(block) == place)
    };
    let skips_a_turn = |edge: &Edge| {
        let ends = graph.blocks[edge.to].birth.zip(graph.blocks[edge.from].birth);
        graph.roles[edge.to] == Role::Tensor
            && ends
                .is_some_and(|(then, now)| then < now && ran.range(then + 1..now).next().is_some())
            && recurs(edge.to)
    };
    let skipping = holders.iter().filter(|&&holder| graph.from(holder).iter().any(skips_a_turn));
    let fewest = if holders.iter().all(|&holder| links_to_its_like(graph, holder)) { 1 } else { 2 };
    skipping.count() >= (holders.len() / 2).max(fewest)
}

/// The given blocks by the place of their birth, the most numerous places first.
pub(super) fn by_place(graph: &Graph<'_>, blocks: impl Iterator<Item = usize>) -> Vec<Vec<usize>> {
    let mut places: BTreeMap<Place, Vec<usize>> = BTreeMap::new();
    blocks.for_each(|block| places.entry(graph.place(block)).or_default().push(block));
    let mut places: Vec<_> = places.into_values().collect();
    places.arrange_by_key(|blocks| std::cmp::Reverse(blocks.len()));
    places
}

fn targets(graph: &Graph<'_>, holders: &[usize], keep: impl Fn(&Edge) -> bool) -> Vec<usize> {
    let edges = holders.iter().flat_map(|&holder| graph.from(holder));
    let observed = edges.filter(|edge| graph.blocks[edge.to].birth.is_some() && keep(edge));
    let mut targets: Vec<_> = observed.map(|edge| edge.to).collect();
    targets.sort_unstable();
    targets.dedup();
    targets
}

/// Blocks of the user's types that point at another iteration's: buffers, tables and nodes.
fn collections(graph: &Graph<'_>) -> Vec<Group> {
    let spans_iterations = |&block: &usize| {
        let elsewhen = |edge: &Edge| {
            graph.blocks[edge.to].birth.is_some_and(|i| Some(i) != graph.blocks[block].birth)
        };
        // What candle makes for itself does not outlive a tensor, so such a word in it is stale.
        graph.roles[block] == Role::Other
            && !graph.site(block).by_candle
            && graph.from(block).iter().any(elsewhen)
    };
    let mut places = by_place(graph, (0..graph.blocks.len()).filter(spans_iterations));
    let joined =
        |holders: &[usize]| graph.iterations_among(targets(graph, holders, |_| true).into_iter());
    places.retain(|holders| joined(holders) >= 2);
    // The widest come first, so that a stale word in one of their items cannot pose as a list.
    let width =
        |holders: &Vec<usize>| holders.iter().map(|&block| graph.iterations_held(block)).max();
    places.sort_by_cached_key(|holders| std::cmp::Reverse(width(holders)));
    places.truncate(MAX_GROUPS);

    let wide: Vec<_> = places.iter().filter(|holders| width(holders) > Some(2)).collect();
    let buffers: FxHashSet<_> = wide.into_iter().flatten().copied().collect();
    let mut groups: Vec<Group> = Vec::new();
    for holders in places {
        let is_item = |block: &usize| groups.iter().any(|group| group.held.contains(block));
        if 2 * holders.iter().filter(|block| is_item(block)).count() > holders.len() {
            continue;
        }
        // A map of vectors is left to the vectors, which take the items in.
        let place = graph.place(holders[0]);
        let own = |edge: &Edge| !buffers.contains(&edge.to) || graph.place(edge.to) == place;
        let roots = targets(graph, &holders, own);
        if graph.iterations_among(roots.iter().copied()) >= 2 {
            let held = graph.reach(holders.iter().copied(), own);
            groups.push(Group { shape: Shape::Collection, holders, roots, held });
        }
    }
    groups
}

/// Graph nodes that point at an earlier iteration's, which in turn lead to an earlier one still.
fn chains(graph: &Graph<'_>, collected: &FxHashSet<usize>) -> Vec<Group> {
    let iteration = |block: usize| graph.blocks[block].birth;
    // If a collection explains why a node lives, a link to it needs a reference to spare.
    let is_counted = |edge: &Edge| {
        let others = graph.to(edge.to).iter().filter(|other| {
            !graph.is_graph_node(other.from) || iteration(other.from) == iteration(edge.to)
        });
        !collected.contains(&edge.to) || graph.blocks[edge.to].strong > Some(others.count() as u32)
    };
    let is_link = |edge: &Edge| {
        graph.is_graph_node(edge.from)
            && graph.roles[edge.to] == Role::Tensor
            && iteration(edge.to).is_some_and(|earlier| Some(earlier) < iteration(edge.from))
            && is_counted(edge)
    };
    let mut places =
        by_place(graph, (0..graph.blocks.len()).filter(|&b| graph.from(b).iter().any(is_link)));
    places.truncate(MAX_GROUPS);
    places.arrange_by_key(|holders| holders[0]);

    let has_only_two = graph.scan.traced.last().is_some_and(|range| range.end - range.start <= 2);
    let mut groups: Vec<Group> = Vec::new();
    for holders in places {
        let follow = |edge: &Edge| graph.roles[edge.from] != Role::Other || !graph.crosses(edge);
        // A link to an iteration that was not traced cannot be followed.
        let stretch = |block: usize| {
            let starts = graph.scan.traced.iter().map(|range| Some(range.start));
            starts.filter(|&start| start <= iteration(block)).count()
        };
        let stretches = holders.chunk_by(|&a, &b| stretch(a) == stretch(b));
        let Some(together @ &[.., newest]) = stretches.max_by_key(|holders| holders.len()) else {
            continue;
        };
        let behind = graph.reach([newest], follow);
        let linked =
            graph.iterations_among(together.iter().copied().filter(|b| behind.contains(b)));
        // Truncated back-propagation links a few iterations at a time, never most of them.
        let is_unbroken = 2 * linked > graph.iterations_among(together.iter().copied())
            && (linked >= 2 || (has_only_two && links_to_its_like(graph, newest)));
        if !is_unbroken && !takes_turns(graph, &holders) {
            continue;
        }
        // The gates of one recurrent cell lead to one another. The first stands for them all.
        let same_recurrence = |group: &Group| {
            group.held.contains(&holders[0])
                && group.holders.iter().any(|block| behind.contains(block))
        };
        if !groups.iter().any(same_recurrence) {
            let held = graph.reach(with_heads(graph, &holders), follow);
            groups.push(Group {
                shape: Shape::Chain,
                roots: targets(graph, &holders, is_link),
                holders,
                held,
            });
        }
    }
    // A sum over a chain's outputs reaches that chain too, but does not keep it going.
    for later in 1..groups.len() {
        let (earlier, rest) = groups.split_at_mut(later);
        let upstream = earlier.iter().filter(|group| rest[0].held.contains(&group.holders[0]));
        let theirs: FxHashSet<_> = upstream.flat_map(|group| &group.held).collect();
        rest[0].held.retain(|block| !theirs.contains(block));
    }
    groups
}

/// Whether a node's link leads to a tensor from its own line, which is all that one link can show.
fn links_to_its_like(graph: &Graph<'_>, node: usize) -> bool {
    let is_link = |edge: &&Edge| graph.roles[edge.to] == Role::Tensor && graph.crosses(edge);
    graph.from(node).iter().filter(is_link).any(|edge| graph.place(edge.to) == graph.place(node))
}

/// A chain's links, and what their line went on to compute from them: the next link will keep that.
fn with_heads(graph: &Graph<'_>, links: &[usize]) -> FxHashSet<usize> {
    let (mut nodes, mut pending): (FxHashSet<_>, _) =
        (links.iter().copied().collect(), links.to_vec());
    while let Some(node) = pending.pop() {
        let goes_on = |edge: &&Edge| {
            graph.is_graph_node(edge.from)
                && !graph.crosses(edge)
                && graph.place(edge.from) == graph.place(node)
        };
        pending.extend(
            graph.to(node).iter().filter(goes_on).map(|e| e.from).filter(|&n| nodes.insert(n)),
        );
    }
    nodes
}
