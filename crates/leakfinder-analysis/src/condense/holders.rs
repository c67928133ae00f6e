//! The collections, lists and chains that hold what piles up.

use std::cmp::Reverse;

use leakfinder_recording::Arrange;
use leakfinder_recording::scan::Edge;
use rustc_hash::FxHashSet;

use super::gains::Pile;
use super::graph::{BlockSet, Graph};
use super::roles::Role;

/// Each group costs a walk over what it holds.
pub(super) const MAX_GROUPS: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Shape {
    /// A few blocks that do not pile up themselves: a vector's buffer, or a hash table.
    Collection,
    /// Nodes that point at one another: a list, a tree, or the segments of a channel.
    Links,
    /// The same, where the nodes are tensors.
    Chain,
    /// Blocks that nothing in the scan points at.
    Orphans,
}

/// The blocks that one place made to hold memory, and what they hold.
pub(super) struct Group {
    pub(super) shape: Shape,
    pub(super) holders: Vec<usize>,
    /// What they keep alive of the piles.
    pub(super) held: BlockSet,
    /// Whether a collection points at its nodes too, so that the links may not be what keeps them.
    pub(super) has_rival: bool,
}

pub(super) fn find(graph: &Graph<'_>, piles: &[Pile]) -> Vec<Group> {
    let (mut groups, nodes) = linked(graph);
    let mut witnesses = BlockSet::default();
    witnesses.extend(piles.iter().flat_map(|pile| pile.witnesses.iter().copied()));

    // What candle makes for itself does not outlive a tensor, so a word in it holds nothing.
    let may_hold = |&block: &usize| {
        !graph.is_in_a_pile(block)
            && (graph.roles[block] != Role::Other || !graph.site(block).by_candle)
            && graph.from(block).iter().any(|edge| graph.is_in_a_pile(edge.to))
    };
    let mut places = graph.by_place((0..graph.blocks.len()).filter(may_hold));
    places.arrange_by_key(|blocks| Reverse(edges_from(graph, blocks).count()));
    places.truncate(MAX_GROUPS);

    for holders in places {
        let place = graph.place(holders[0]);
        // A channel's first segment has a stack of its own, which does not pile up.
        let is_its_list = |group: &&mut Group| {
            group.shape != Shape::Collection && graph.place(group.holders[0]) == place
        };
        if let Some(list) = groups.iter_mut().find(is_its_list) {
            list.held.extend(graph.reach(holders, |edge| graph.is_in_a_pile(edge.to)).members);
            continue;
        }
        // Whatever has the head of a list does not make it grow, so the walk ends at its nodes.
        let follow = |edge: &Edge| graph.is_in_a_pile(edge.to) && !nodes.contains(edge.to);
        let held = graph.reach(holders.iter().copied(), follow);
        let entries = edges_from(graph, &held.members).map(|edge| edge.to);
        let entries: Vec<_> =
            entries.filter(|&to| nodes.contains(to) && witnesses.contains(to)).collect();
        // In a sample of a few iterations, short chains in a collection pass for one long one.
        if graph.scan.sample_width.is_some() && graph.iterations_among(entries.iter().copied()) > 2
        {
            for group in groups.iter_mut().filter(|group| group.shape != Shape::Collection) {
                group.has_rival |= group.held.count_of(&entries) > 0;
            }
        }
        groups.push(match young_chains(graph, &holders) {
            Some(holders) => Group { shape: Shape::Chain, holders, held, has_rival: false },
            None => Group { shape: Shape::Collection, holders, held, has_rival: false },
        });
    }
    groups
}

/// The new items of a table, if they were computed from the values that it was first filled with.
///
/// Each slot is then a chain of its own. With many slots, memory may run out before any has a second
/// link, so the chains cannot be known by their links.
fn young_chains(graph: &Graph<'_>, table: &[usize]) -> Option<Vec<usize>> {
    let items = edges_from(graph, table).map(|edge| edge.to);
    let (new, first): (Vec<_>, Vec<_>) = items
        .filter(|&item| graph.roles[item] == Role::Tensor)
        .partition(|&item| graph.is_in_a_pile(item));
    let first_stacks = FxHashSet::from_iter(first.iter().map(|&item| graph.blocks[item].stack));
    let replaces_its_operand = |&item: &usize| {
        let is_same_line = |edge: &Edge| graph.place(edge.to) == graph.place(item);
        let ops = graph.reach([item], is_same_line).members;
        edges_from(graph, &ops).any(|edge| first_stacks.contains(&graph.blocks[edge.to].stack))
    };
    (!new.is_empty() && !first.is_empty() && new.iter().all(replaces_its_operand)).then_some(new)
}

fn edges_from<'a>(graph: &'a Graph<'_>, blocks: &'a [usize]) -> impl Iterator<Item = &'a Edge> {
    blocks.iter().flat_map(|&block| graph.from(block))
}

/// The places whose blocks keep one another alive, and all the blocks of those places.
fn linked(graph: &Graph<'_>) -> (Vec<Group>, BlockSet) {
    let is_link = |edge: &Edge| {
        let may_link = match graph.roles[edge.from] {
            Role::Other => !graph.site(edge.from).by_candle,
            Role::Storage => false,
            Role::Tensor | Role::Operands => graph.roles[edge.to] == Role::Tensor,
        };
        may_link && graph.crosses(edge) && graph.is_in_a_pile(edge.to)
    };
    let follow = |edge: &Edge| graph.is_in_a_pile(edge.to);
    let has_links = |block: &usize| graph.from(*block).iter().any(is_link);
    let mut places = graph.by_place((0..graph.blocks.len()).filter(|&b| graph.is_in_a_pile(b)));
    places.retain(|blocks| blocks.iter().any(has_links));
    places.arrange_by_key(|blocks| Reverse(blocks.iter().filter(|block| has_links(block)).count()));
    places.truncate(MAX_GROUPS);
    // Of the gates of one recurrent cell, the one that runs first stands for them all.
    places.arrange_by_key(|blocks| {
        blocks
            .iter()
            .filter(|block| has_links(block))
            .filter_map(|&b| graph.blocks[b].ordinal)
            .min()
    });

    let spans = if places.is_empty() { Vec::new() } else { spans(graph) };
    let (mut groups, mut nodes) = (Vec::<Group>::new(), BlockSet::default());
    for blocks in places {
        let links: Vec<_> = edges_from(graph, &blocks).filter(|edge| is_link(edge)).collect();
        let mut held = graph.reach(links.iter().map(|edge| edge.to), follow);
        let candidate = Candidate::new(graph, &links, &held, &spans);
        let sampled: Vec<_> = blocks.iter().copied().filter(|&b| is_in_sample(graph, b)).collect();
        if !candidate.is_unbroken(&blocks) && !candidate.is_unbroken(&sampled) {
            continue;
        }
        let holders: Vec<_> = blocks.iter().copied().filter(has_links).collect();
        held.extend(graph.reach(blocks.iter().copied(), follow).members);
        nodes.extend(blocks);
        let has_most =
            |held: &BlockSet, holders: &[usize]| 2 * held.count_of(holders) >= holders.len();
        let is_same =
            |other: &&mut Group| has_most(&other.held, &holders) && has_most(&held, &other.holders);
        if let Some(same) = groups.iter_mut().find(is_same) {
            same.held.extend(held.members);
            continue;
        }
        let is_chain =
            2 * holders.iter().filter(|&&b| graph.is_graph_node(b)).count() > holders.len();
        let shape = if is_chain { Shape::Chain } else { Shape::Links };
        groups.push(Group { shape, holders, held, has_rival: false });
    }
    (groups, nodes)
}

/// Whether a block is of the iterations for which all of the piles were read.
fn is_in_sample(graph: &Graph<'_>, block: usize) -> bool {
    let block = &graph.blocks[block];
    let first = graph.scan.stacks[block.stack].history.first_birth;
    let sample = first.zip(graph.scan.sample_width).map(|(first, width)| first..first + width);
    sample.zip(block.birth).is_some_and(|(sample, birth)| sample.contains(&birth))
}

/// A place whose blocks point at those of other iterations.
struct Candidate<'a> {
    graph: &'a Graph<'a>,
    links: &'a [&'a Edge],
    /// What those links lead to.
    linked: &'a BlockSet,
    spans: &'a [u64],
    /// How many different blocks the links point at, if they all come from tensors.
    tensor_targets: Option<usize>,
}

impl<'a> Candidate<'a> {
    fn new(
        graph: &'a Graph<'a>,
        links: &'a [&'a Edge],
        linked: &'a BlockSet,
        spans: &'a [u64],
    ) -> Self {
        let are_tensors = links.iter().all(|link| graph.is_graph_node(link.from));
        let tensor_targets =
            are_tensors.then(|| FxHashSet::from_iter(links.iter().map(|link| link.to)).len());
        Self { graph, links, linked, spans, tensor_targets }
    }

    /// Whether the links lead back to most of the place's `blocks`, and tie most of their time
    /// together. A prefetched input fails the first test, and truncated back-propagation the second.
    fn is_unbroken(&self, blocks: &[usize]) -> bool {
        let birth = |block: usize| self.graph.blocks[block].birth.unwrap_or(0);
        let births = || blocks.iter().map(|&block| birth(block));
        let Some((first, last)) = births().min().zip(births().max()) else { return false };
        let mut gaps: Vec<_> =
            self.links.iter().map(|e| birth(e.from).abs_diff(birth(e.to))).collect();
        gaps.sort_unstable();
        // Where several chains take turns, the newest blocks have not had theirs yet.
        let has_had_its_turn = |block: &usize| birth(*block) + gaps[gaps.len() / 2] <= last;
        let older: Vec<_> = blocks.iter().copied().filter(has_had_its_turn).collect();
        let leads_back = |blocks: &[usize]| {
            !blocks.is_empty()
                && 2 * self.linked.count_of(blocks) >= blocks.len()
                && self.has_links_for(blocks)
        };
        let span = blocks.iter().map(|&block| self.spans[block]).max().unwrap_or(0);
        (leads_back(blocks) || leads_back(&older)) && span > 0 && 2 * span >= last - first
    }

    /// Whether the links have a target for at least half of the iterations in which `blocks` were born.
    ///
    /// One stale word in a tensor that hits a real chain leads back as far as that chain does, but
    /// has only one target. Nodes that are not tensors always pass, since a tree's leaves have no links.
    fn has_links_for(&self, blocks: &[usize]) -> bool {
        self.tensor_targets.is_none_or(|targets| {
            2 * targets >= self.graph.iterations_among(blocks.iter().copied())
        })
    }
}

/// By block: how many iterations lie between the oldest and the newest block that it leads to.
fn spans(graph: &Graph<'_>) -> Vec<u64> {
    let births = graph.blocks.iter().enumerate().filter(|&(block, _)| graph.is_in_a_pile(block));
    let mut by_birth: Vec<_> = births.filter_map(|(index, b)| Some((b.birth?, index))).collect();
    by_birth.sort_unstable();
    // Walking up from each block in turn, the first to reach another is the extreme that it leads to.
    let extremes = |order: &mut dyn Iterator<Item = &(u64, usize)>| {
        let (mut extremes, mut pending) = (vec![None; graph.blocks.len()], Vec::new());
        for &(birth, start) in order {
            pending.push(start);
            while let Some(block) = pending.pop() {
                if extremes[block].is_none() && graph.is_in_a_pile(block) {
                    extremes[block] = Some(birth);
                    pending.extend(graph.to(block).iter().map(|edge| edge.from));
                }
            }
        }
        extremes
    };
    let (oldest, newest) = (extremes(&mut by_birth.iter()), extremes(&mut by_birth.iter().rev()));
    newest.into_iter().zip(oldest).map(|(new, old)| new.unwrap_or(0) - old.unwrap_or(0)).collect()
}
