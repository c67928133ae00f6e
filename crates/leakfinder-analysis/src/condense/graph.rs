//! The scan as a graph of owners, with as many stale words removed as can be told.
//!
//! A scan reads padding and spare capacity too, so some of its edges are only leftovers.

use leakfinder_recording::scan::{Block, Edge, History, Scan, Site};
use leakfinder_recording::{Frame, Memory};
use rustc_hash::FxHashMap;

use super::gains::{net_histories, piles_up};
use super::roles::{Role, commonest, makes_a_leaf, roles};

use super::tensors::ScannedTensors;

/// Collections that point at this share of a site's tensors own them. Stale slots point at fewer.
const OWNED: f64 = 0.75;

/// A number for the lines of a site that tell holders apart: the user's calls, and the innermost
/// line of a dependency. Without symbols it stands for the site itself.
pub(super) type Place = usize;

pub(super) struct Graph<'a> {
    pub(super) scan: &'a Scan,
    pub(super) blocks: &'a [Block],
    pub(super) roles: Vec<Role>,
    pub(super) tensors: ScannedTensors<'a>,
    outgoing: Adjacency,
    incoming: Adjacency,
    /// These are by stack.
    pub(super) histories: Vec<History>,
    places: Vec<Place>,
    piles_up: Vec<bool>,
}

/// Edges, sorted by one of their ends.
#[derive(Default)]
struct Adjacency {
    edges: Vec<Edge>,
    /// By block, and one more: where its edges begin.
    starts: Vec<usize>,
}

impl Adjacency {
    fn new(blocks: usize, edges: &[Edge], end: fn(&Edge) -> usize) -> Self {
        let mut starts = vec![0; blocks + 1];
        for edge in edges {
            starts[end(edge) + 1] += 1;
        }
        for block in 0..blocks {
            starts[block + 1] += starts[block];
        }
        let (mut sorted, mut next) = (edges.to_vec(), starts.clone());
        for edge in edges {
            sorted[next[end(edge)]] = *edge;
            next[end(edge)] += 1;
        }
        Self { edges: sorted, starts }
    }

    fn of(&self, block: usize) -> &[Edge] {
        &self.edges[self.starts[block]..self.starts[block + 1]]
    }
}

/// A set of blocks.
#[derive(Clone, Default)]
pub(super) struct BlockSet {
    /// In the order in which they were added.
    pub(super) members: Vec<usize>,
    bits: Vec<u64>,
}

impl BlockSet {
    pub(super) fn contains(&self, block: usize) -> bool {
        self.bits.get(block / 64).is_some_and(|word| word >> (block % 64) & 1 == 1)
    }

    /// Returns whether it is new.
    pub(super) fn insert(&mut self, block: usize) -> bool {
        if self.contains(block) {
            return false;
        }
        self.bits.resize(self.bits.len().max(block / 64 + 1), 0);
        self.bits[block / 64] |= 1 << (block % 64);
        self.members.push(block);
        true
    }

    /// How many of `blocks` it has.
    pub(super) fn count_of(&self, blocks: &[usize]) -> usize {
        blocks.iter().filter(|&&block| self.contains(block)).count()
    }
}

impl Extend<usize> for BlockSet {
    fn extend<I: IntoIterator<Item = usize>>(&mut self, blocks: I) {
        for block in blocks {
            self.insert(block);
        }
    }
}

impl<'a> Graph<'a> {
    pub(super) fn new(scan: &'a Scan) -> Self {
        let histories = net_histories(scan);
        let mut graph = Self {
            scan,
            blocks: &scan.blocks,
            roles: roles(scan),
            tensors: ScannedTensors::new(scan),
            outgoing: Adjacency::default(),
            incoming: Adjacency::default(),
            places: places(scan),
            piles_up: histories.iter().map(piles_up).collect(),
            histories,
        };
        graph.set_edges(&graph.possible_edges());
        graph.set_edges(&graph.owning_edges());
        graph
    }

    fn set_edges(&mut self, edges: &[Edge]) {
        self.outgoing = Adjacency::new(self.blocks.len(), edges, |edge| edge.from);
        self.incoming = Adjacency::new(self.blocks.len(), edges, |edge| edge.to);
    }

    /// Drops what candle's types rule out. A tensor never changes, so it points only at its elders.
    fn possible_edges(&self) -> Vec<Edge> {
        let roles = |edge: &Edge| (self.roles[edge.from], self.roles[edge.to]);
        let to_storage =
            self.scan.edges.iter().filter(|e| roles(e) == (Role::Tensor, Role::Storage));
        let storage_offset = commonest(to_storage.map(|edge| edge.offset));
        let is_leaf =
            |block: usize| match self.blocks[block].tensor.as_ref().and_then(|t| t.0.has_graph) {
                Some(has_graph) => !has_graph,
                None => self.site(block).op.as_deref().is_some_and(makes_a_leaf),
            };
        let is_possible = |edge: &&Edge| {
            let (from, to) = (&self.blocks[edge.from], &self.blocks[edge.to]);
            // On a thread beside the loop, an iteration may end in the middle of an op.
            let is_of_same_op = from.birth.unwrap_or(0) <= to.birth.unwrap_or(0) + 1;
            match roles(edge) {
                (Role::Other, _) => true,
                _ if edge.interior => false,
                (Role::Tensor, Role::Storage) => Some(edge.offset) == storage_offset,
                (Role::Operands, to) => to == Role::Tensor,
                _ if to.birth > from.birth => false,
                (Role::Tensor, Role::Other) => is_of_same_op,
                (Role::Tensor, _) if is_leaf(edge.from) => false,
                (Role::Tensor, Role::Operands) => is_of_same_op,
                (Role::Tensor, _) => from.ordinal.zip(to.ordinal).is_none_or(|(a, b)| b < a),
                (Role::Storage, to) => to == Role::Other,
            }
        };
        self.scan.edges.iter().filter(is_possible).copied().collect()
    }

    /// Drops the edges into a tensor beyond what its `Arc`'s count allows, and interior pointers to a
    /// block that also has an exact one, unless that is [an arena's](Self::is_arena).
    ///
    /// A tensor has `strong` owners. Pointers from the user's collections count first. One from
    /// another tensor is kept only if a reference is left over for it, and is otherwise stale padding.
    fn owning_edges(&self) -> Vec<Edge> {
        let stored = self.references_from_collections();
        let owners = (0..self.blocks.len()).filter(|&block| stored[block] > 0);
        let explained = self.reach(owners, |edge| !self.crosses(edge));
        let mut kept = Vec::new();
        for (block, target) in self.blocks.iter().enumerate() {
            if self.is_arena(block) {
                kept.extend(self.edges_from_tenants(block));
                continue;
            }
            let edges = self.to(block);
            let is_exact = edges.iter().any(|edge| !edge.interior);
            let from_graph = |edge: &&Edge| self.is_graph_node(edge.from);
            let within_iteration =
                edges.iter().filter(from_graph).filter(|e| !self.crosses(e)).count();
            let strong = target.strong.map_or(usize::MAX, |strong| strong as usize);
            // A stored result that has no graph may still have its operand's address in its padding.
            let of_graphs =
                edges.iter().filter(from_graph).filter(|edge| stored[edge.from] == 0).count();
            let may_be_operand =
                |of: usize| stored[block] + if stored[of] > 0 { of_graphs } else { 0 } < strong;
            // If a collection explains why a tensor lives, a link from another iteration comes last.
            let may_be_linked =
                !explained.contains(block) || stored[block] + within_iteration < strong;
            let is_owner = |edge: &&Edge| match self.roles[edge.from] {
                _ if edge.interior => !is_exact,
                Role::Tensor if self.roles[block] == Role::Tensor => {
                    may_be_operand(edge.from) && (may_be_linked || !self.crosses(edge))
                }
                _ => true,
            };
            kept.extend(edges.iter().filter(is_owner));
        }
        kept
    }

    /// True for a block of a library's arena, whose parts are used by what piles up in several iterations.
    ///
    /// The arena owns the block, but has to grow only because those parts are not given back. So the
    /// block counts as theirs. Rust's arenas are left out, since they free nothing part by part.
    pub(super) fn is_arena(&self, block: usize) -> bool {
        self.blocks[block].memory != Memory::Heap
            && self.is_in_a_pile(block)
            && self.iterations_among(self.edges_from_tenants(block).map(|edge| edge.from)) > 2
    }

    /// The pointers into the middle of a block from blocks that pile up and are no older than it.
    fn edges_from_tenants(&self, block: usize) -> impl Iterator<Item = &Edge> {
        self.to(block).iter().filter(move |edge| {
            edge.interior
                && self.is_in_a_pile(edge.from)
                && self.blocks[edge.from].birth >= self.blocks[block].birth
        })
    }

    /// By block: how many references to it lie in the user's collections, if it is a tensor.
    fn references_from_collections(&self) -> Vec<usize> {
        let is_store = |edge: &&Edge| {
            let (from, to) = (self.roles[edge.from], self.roles[edge.to]);
            (from, to) == (Role::Other, Role::Tensor)
                && !edge.interior
                && !self.site(edge.from).by_candle
        };
        let kind = |edge: &Edge| (self.place(edge.from), self.blocks[edge.to].stack);
        let (mut stores, mut made) = (FxHashMap::<_, usize>::default(), vec![0; self.places.len()]);
        for edge in self.outgoing.edges.iter().filter(is_store) {
            *stores.entry(kind(edge)).or_default() += 1;
        }
        for block in self.blocks {
            made[block.stack] += 1;
        }
        let mut stored = vec![0; self.blocks.len()];
        for edge in self.outgoing.edges.iter().filter(is_store) {
            let (place, stack) = kind(edge);
            stored[edge.to] +=
                usize::from(stores[&(place, stack)] as f64 >= OWNED * made[stack] as f64);
        }
        stored
    }

    pub(super) fn from(&self, block: usize) -> &[Edge] {
        self.outgoing.of(block)
    }

    pub(super) fn to(&self, block: usize) -> &[Edge] {
        self.incoming.of(block)
    }

    pub(super) fn site(&self, block: usize) -> &'a Site {
        &self.scan.stacks[self.blocks[block].stack].site
    }

    pub(super) fn place(&self, block: usize) -> Place {
        self.places[self.blocks[block].stack]
    }

    /// Whether a block's site has gained blocks.
    pub(super) fn is_in_a_pile(&self, block: usize) -> bool {
        self.piles_up[self.blocks[block].stack]
    }

    /// Whether an edge leads to a block of another iteration.
    pub(super) fn crosses(&self, edge: &Edge) -> bool {
        self.blocks[edge.from].birth != self.blocks[edge.to].birth
    }

    pub(super) fn is_graph_node(&self, block: usize) -> bool {
        matches!(self.roles[block], Role::Tensor | Role::Operands)
    }

    /// From how many iterations `blocks` come.
    pub(super) fn iterations_among(&self, blocks: impl Iterator<Item = usize>) -> usize {
        let mut births: Vec<_> = blocks.filter_map(|block| self.blocks[block].birth).collect();
        births.sort_unstable();
        births.dedup();
        births.len()
    }

    /// `roots`, and the blocks that they lead to along the edges that `follow` accepts.
    pub(super) fn reach(
        &self,
        roots: impl IntoIterator<Item = usize>,
        follow: impl Fn(&Edge) -> bool,
    ) -> BlockSet {
        let mut reached = BlockSet::default();
        reached.extend(roots);
        let mut visited = 0;
        while let Some(&block) = reached.members.get(visited) {
            visited += 1;
            reached.extend(self.from(block).iter().filter(|edge| follow(edge)).map(|edge| edge.to));
        }
        reached
    }

    /// The given blocks by place, in the order of the places.
    pub(super) fn by_place(&self, blocks: impl Iterator<Item = usize>) -> Vec<Vec<usize>> {
        let mut places = vec![Vec::new(); self.places.len()];
        for block in blocks {
            places[self.place(block)].push(block);
        }
        places.retain(|blocks| !blocks.is_empty());
        places
    }

    /// The block with a storage's elements.
    pub(super) fn data_of(&self, storage: usize) -> Option<usize> {
        let targets = self.from(storage).iter().map(|edge| edge.to);
        targets.max_by_key(|&block| (!self.blocks[block].memory.is_host(), self.blocks[block].size))
    }
}

fn places(scan: &Scan) -> Vec<Place> {
    fn line(frame: &Frame) -> Result<(&str, u32), Option<&str>> {
        frame.at.as_ref().map(|at| (&*at.file, at.line)).ok_or(frame.function.as_deref())
    }

    let (mut known, mut places) = (FxHashMap::default(), Vec::new());
    for (index, stack) in scan.stacks.iter().enumerate() {
        let (path, inside) = (&stack.site.path, stack.site.inside.last());
        let inside =
            inside.map(|call| (&call.package, call.at.as_ref().map(|at| (&at.file, at.line))));
        // Without lines, all of a function's calls would pass for one.
        let has_line = path.first().map_or(inside.is_some(), |frame| frame.at.is_some());
        let key = (Vec::from_iter(path.iter().map(line)), inside, (!has_line).then_some(index));
        let next = known.len();
        places.push(*known.entry(key).or_insert(next));
    }
    places
}
