//! The scan as a graph of owners, with as many stale words removed as can be told.

use std::cmp::Reverse;
use std::hash::Hash;

use leakfinder_recording::scan::{Block, Edge, Scan, Site};
use rustc_hash::{FxHashMap, FxHashSet};

/// A line whose blocks point at fewer items of a sort may have only stale words.
const FEWEST_LIKES: usize = 3;

/// What a block is to candle.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    Tensor,
    Storage,
    /// The list of a tensor's operands, as `cat` has one.
    Operands,
    Other,
}

/// Tells keepers apart: the lines of the user's calls, or the step where there are no symbols.
pub(super) type Place = usize;

pub(super) struct Graph<'a> {
    pub(super) scan: &'a Scan,
    pub(super) blocks: &'a [Block],
    pub(super) roles: Vec<Role>,
    /// Sorted by holder and offset.
    edges: Vec<Edge>,
    /// The same, sorted by target.
    incoming: Vec<Edge>,
    /// By block, and one more: where its part of each list begins.
    starts: [Vec<usize>; 2],
    places: Vec<Place>,
}

impl<'a> Graph<'a> {
    pub(super) fn new(scan: &'a Scan) -> Self {
        let mut graph = Self {
            scan,
            blocks: &scan.blocks,
            roles: roles(scan),
            edges: Vec::new(),
            incoming: Vec::new(),
            starts: Default::default(),
            places: places(scan),
        };
        graph.set_edges(graph.possible_edges());
        graph.set_edges(graph.owning_edges());
        graph
    }

    fn set_edges(&mut self, mut edges: Vec<Edge>) {
        edges.sort_unstable_by_key(|edge| (edge.to, edge.from, edge.offset));
        self.incoming.clone_from(&edges);
        edges.sort_unstable_by_key(|edge| (edge.from, edge.offset));
        self.edges = edges;
        let starts = |edges: &[Edge], end: fn(&Edge) -> usize| {
            let mut starts = vec![0; self.blocks.len() + 1];
            edges.iter().for_each(|edge| starts[end(edge) + 1] += 1);
            (1..starts.len()).for_each(|block| starts[block] += starts[block - 1]);
            starts
        };
        self.starts =
            [starts(&self.edges, |edge| edge.from), starts(&self.incoming, |edge| edge.to)];
    }

    /// Drops what candle's types rule out. A tensor never changes, so it points only at its elders.
    fn possible_edges(&self) -> Vec<Edge> {
        let role = |edge: &Edge| (self.roles[edge.from], self.roles[edge.to]);
        let to_storage =
            self.scan.edges.iter().filter(|e| role(e) == (Role::Tensor, Role::Storage));
        let storage_offset = commonest(to_storage.map(|edge| edge.offset));
        let is_leaf = |block| self.site(block).op.as_deref().is_some_and(makes_a_leaf);
        let possible = |edge: &&Edge| match role(edge) {
            (Role::Other, _) => true,
            _ if edge.interior => false,
            (Role::Tensor, Role::Storage) => Some(edge.offset) == storage_offset,
            // Its dimensions and its list of operands are made with it.
            (Role::Tensor, Role::Other) if self.crosses(edge) => false,
            (Role::Tensor, Role::Tensor | Role::Operands) if is_leaf(edge.from) => false,
            (Role::Tensor, _) => edge.to < edge.from,
            (Role::Storage, to) => to == Role::Other && edge.to < edge.from,
            (Role::Operands, to) => to == Role::Tensor,
        };
        self.scan.edges.iter().filter(possible).copied().collect()
    }

    /// Drops the edges into a block beyond the owners that it can have.
    fn owning_edges(&self) -> Vec<Edge> {
        let is_collection: Vec<_> = (0..self.blocks.len())
            .map(|block| self.roles[block] == Role::Other && self.iterations_held(block) > 2)
            .collect();
        // Spare capacity may still point at an item, but only its owner has most of its like.
        let kind = |edge: &Edge| (self.place(edge.from), self.blocks[edge.to].stack);
        let mut likes: FxHashMap<_, usize> = FxHashMap::default();
        self.edges.iter().for_each(|edge| *likes.entry(kind(edge)).or_default() += 1);
        let mut oldest = FxHashMap::default();
        self.incoming.iter().for_each(|edge| _ = oldest.entry(kind(edge)).or_insert(edge.to));
        let mut kept = Vec::new();
        for edges in self.incoming.chunk_by(|a, b| a.to == b.to) {
            let (target, exact) = (edges[0].to, edges.iter().any(|edge| !edge.interior));
            let edges = edges.iter().copied().filter(|edge| !(exact && edge.interior));
            // A collection that has handed an item on may still have its address in a spare slot.
            // The one that took it has older ones of its sort.
            let is_holder = |edge: &Edge| {
                self.roles[edge.from] == Role::Other && likes[&kind(edge)] >= FEWEST_LIKES
            };
            let mut holders: Vec<_> =
                edges.clone().filter(is_holder).map(|e| (oldest[&kind(&e)], kind(&e))).collect();
            holders.sort_unstable();
            holders.dedup();
            let owners = self.blocks[target].strong.unwrap_or(1).max(1) as usize;
            let latest = holders.get(owners - 1).map_or(usize::MAX, |holder| holder.0);
            let edges = edges.filter(|edge| !is_holder(edge) || oldest[&kind(edge)] <= latest);
            let collected = edges.clone().filter(|edge| is_collection[edge.from]);
            match self.blocks[target].strong.map(u64::from) {
                Some(strong) if collected.clone().count() as u64 >= strong => {
                    kept.extend(collected)
                }
                Some(strong) => {
                    // A stored tensor without a graph may still hold its operand's address.
                    let is_stored = |edge: &Edge| {
                        let mut holders = self.to(edge.from).iter();
                        self.roles[edge.from] == Role::Tensor
                            && holders.all(|holder| !self.is_graph_node(holder.from))
                    };
                    let is_sure = |edge: &Edge| {
                        !is_stored(edge) && (is_collection[edge.from] || !self.crosses(edge))
                    };
                    let is_full = self.roles[target] == Role::Tensor
                        && edges.clone().filter(is_sure).count() as u64 >= strong;
                    kept.extend(edges.filter(|edge| !(is_full && is_stored(edge))));
                }
                None => {
                    let likeliest = edges.clone().min_by_key(|edge| {
                        let role = self.roles[edge.from];
                        let rank = (
                            !is_collection[edge.from],
                            role != Role::Storage,
                            role == Role::Tensor,
                        );
                        (rank, Reverse(likes[&kind(edge)]), edge.from.abs_diff(edge.to))
                    });
                    // The links of a list or tree are no owners, but they tie its nodes together.
                    let is_link = |edge: &Edge| {
                        self.place(edge.from) == self.place(edge.to)
                            && self.roles[edge.from] == Role::Other
                    };
                    kept.extend(edges.filter(|edge| Some(*edge) == likeliest || is_link(edge)));
                }
            }
        }
        kept
    }

    pub(super) fn from(&self, block: usize) -> &[Edge] {
        &self.edges[self.starts[0][block]..self.starts[0][block + 1]]
    }

    pub(super) fn to(&self, block: usize) -> &[Edge] {
        &self.incoming[self.starts[1][block]..self.starts[1][block + 1]]
    }

    pub(super) fn site(&self, block: usize) -> &'a Site {
        &self.scan.stacks[self.blocks[block].stack].site
    }

    pub(super) fn place(&self, block: usize) -> Place {
        self.places[block]
    }

    /// The iteration in which a block was born, if it has outlived it.
    pub(super) fn kept_since(&self, block: usize) -> Option<u64> {
        self.blocks[block].birth.filter(|&birth| birth < self.scan.iteration)
    }

    /// The iteration in which a collection moved to this block.
    pub(super) fn regrown_in(&self, block: usize) -> Option<u64> {
        let Block { birth, untraced_birth, .. } = self.blocks[block];
        birth.or(untraced_birth).filter(|_| self.site(block).regrown)
    }

    /// Whether an edge leads to a block of another iteration.
    pub(super) fn crosses(&self, edge: &Edge) -> bool {
        self.blocks[edge.from].birth != self.blocks[edge.to].birth
    }

    pub(super) fn is_graph_node(&self, block: usize) -> bool {
        matches!(self.roles[block], Role::Tensor | Role::Operands)
    }

    /// From how many traced iterations `blocks` come.
    pub(super) fn iterations_among(&self, blocks: impl Iterator<Item = usize>) -> usize {
        blocks.filter_map(|block| self.blocks[block].birth).collect::<FxHashSet<_>>().len()
    }

    pub(super) fn iterations_held(&self, block: usize) -> usize {
        self.iterations_among(self.from(block).iter().map(|edge| edge.to))
    }

    /// The traced blocks that `roots` lead to along the edges that `follow` accepts.
    pub(super) fn reach(
        &self,
        roots: impl IntoIterator<Item = usize>,
        follow: impl Fn(&Edge) -> bool,
    ) -> FxHashSet<usize> {
        let mut pending: Vec<_> = roots.into_iter().collect();
        let mut seen: FxHashSet<_> = pending.iter().copied().collect();
        while let Some(block) = pending.pop() {
            let onward =
                self.from(block).iter().filter(|e| self.blocks[e.to].birth.is_some() && follow(e));
            pending.extend(onward.map(|edge| edge.to).filter(|&to| seen.insert(to)));
        }
        seen
    }

    /// The block with a storage's elements.
    pub(super) fn data_of(&self, storage: usize) -> Option<usize> {
        let targets = self.from(storage).iter().map(|edge| edge.to);
        targets.max_by_key(|&block| (!self.blocks[block].memory.is_host(), self.blocks[block].size))
    }
}

/// Whether a candle function's results have no graph, so that the room for one holds stale words.
fn makes_a_leaf(op: &str) -> bool {
    const PREFIXES: [&str; 7] =
        ["from_vec", "from_slice", "from_iter", "rand", "zeros", "ones", "arange"];
    ["detach", "new", "full", "eye"].contains(&op) || PREFIXES.iter().any(|p| op.starts_with(p))
}

/// Knows tensors by their shape, not by a layout: an `Arc` that candle made, around another `Arc`.
/// So this holds for any version or fork of candle.
fn roles(scan: &Scan) -> Vec<Role> {
    let blocks = &scan.blocks;
    let by_candle = |block: usize| scan.stacks[blocks[block].stack].site.by_candle;
    let is_arc = |block: usize| blocks[block].strong.is_some() && blocks[block].size >= 48;
    let nested = scan.edges.iter().filter(|e| !e.interior && is_arc(e.from) && is_arc(e.to));
    let sizes = nested
        .filter(|e| by_candle(e.from) && e.to < e.from)
        .map(|e| (blocks[e.from].size, blocks[e.to].size));
    let Some((tensor, storage)) = commonest(sizes.filter(|(outer, inner)| outer > inner)) else {
        return vec![Role::Other; blocks.len()];
    };
    let role = |block: usize| match blocks[block].size {
        size if size == tensor && is_arc(block) => Role::Tensor,
        size if size == storage && is_arc(block) && by_candle(block) => Role::Storage,
        _ => Role::Other,
    };
    let mut roles: Vec<_> = (0..blocks.len()).map(role).collect();
    let holds_tensors = |e: &&Edge| {
        roles[e.from] == Role::Other && roles[e.to] == Role::Tensor && by_candle(e.from)
    };
    let lists: FxHashSet<_> =
        scan.edges.iter().filter(holds_tensors).map(|edge| edge.from).collect();
    for edge in scan.edges.iter().filter(|edge| !edge.interior && lists.contains(&edge.to)) {
        if roles[edge.from] == Role::Tensor {
            roles[edge.to] = Role::Operands;
        }
    }
    roles
}

fn places(scan: &Scan) -> Vec<Place> {
    let mut known = FxHashMap::default();
    let mut number = |key| {
        let next = known.len();
        *known.entry(key).or_insert(next)
    };
    let mut by_stack = FxHashMap::default();
    let place = |block: &Block| {
        *by_stack.entry((block.stack, block.step)).or_insert_with(|| {
            let path = &scan.stacks[block.stack].site.path;
            let lines = path.iter().map(|frame| frame.at.as_ref().map(|at| (&at.file, at.line)));
            let lines: Vec<_> = lines.collect();
            let unlined = lines.first().is_none_or(Option::is_none);
            number((lines, unlined.then(|| (block.step, path.first()))))
        })
    };
    scan.blocks.iter().map(place).collect()
}

/// The most frequent value, and of several the largest.
pub(super) fn commonest<T: Copy + Hash + Ord>(values: impl Iterator<Item = T>) -> Option<T> {
    let mut counts = FxHashMap::default();
    values.for_each(|value| *counts.entry(value).or_insert(0_usize) += 1);
    counts.into_iter().max_by_key(|&(value, count)| (count, value)).map(|(value, _)| value)
}
