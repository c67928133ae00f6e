//! A peak as a short tree of the model's own calls.

use std::cmp::Reverse;

use leakfinder_recording::{
    Arrange, DependencyCall, Location, Part, PeakShare, SourceLine, Tensors,
};

use super::call_name::call_name;
use super::dependency;

use crate::text::shortened;

/// A call with less than one part in this many of the peak gets no row.
const SMALLEST_ONE_IN: u64 = 100;
/// The most rows directly below one call.
const MAX_CHILDREN: usize = 8;
/// A path in a recording may be of any length.
const DEEPEST: usize = 24;

/// One call, with all that was allocated below it.
pub(super) struct Node<'a> {
    /// What the line calls: `attn`, `matmul` or `q_proj: matmul`.
    name: String,
    /// Its file and line, or else its function.
    pub(super) place: String,
    /// The call, if it is in a dependency.
    pub(super) dependency: Option<&'a DependencyCall>,
    pub(super) bytes: u64,
    pub(super) tensors: Option<Tensors>,
    /// What its largest share is to the iteration.
    pub(super) part: Part,
    children: Vec<Node<'a>>,
    is_open: bool,
}

/// A row of the tree.
pub(super) struct Row<'a, 'n> {
    pub(super) depth: usize,
    /// The names of the calls that lead from the row above to `node`, where they do not branch.
    pub(super) names: Vec<&'n str>,
    pub(super) node: &'n Node<'a>,
    /// Whether rows follow that divide it further.
    pub(super) is_divided: bool,
}

pub(super) struct CallTree<'a> {
    root: Node<'a>,
    smallest: u64,
}

impl<'a> CallTree<'a> {
    /// `shares` come largest first. The largest calls are opened for as long as `most_rows` allows.
    pub(super) fn new(shares: &'a [PeakShare], sources: &[SourceLine], most_rows: usize) -> Self {
        let mut root = Node::new(String::new(), String::new(), None, Part::Rest);
        for share in shares {
            root.add(calls(share, sources), share);
        }
        root.sort();
        root.is_open = true;
        let mut tree = Self { smallest: root.bytes / SMALLEST_ONE_IN, root };
        loop {
            let left = most_rows.saturating_sub(tree.rows().len());
            let half = tree.root.bytes / 2;
            // How a model was loaded matters only if that is most of the peak.
            let is_worth_it =
                |node: &&mut Node<'a>| node.part != Part::BeforeLoop || node.bytes > half;
            let Some(node) = tree.root.next_to_open(tree.smallest, left).filter(is_worth_it) else {
                return tree;
            };
            node.is_open = true;
        }
    }

    pub(super) fn rows(&self) -> Vec<Row<'a, '_>> {
        let mut rows = Vec::new();
        for child in self.root.shown(self.smallest) {
            child.add_rows(0, self.smallest, &mut rows);
        }
        rows
    }

    /// The bytes that have a line, and no row.
    pub(super) fn unshown(&self) -> u64 {
        self.root.bytes - self.root.shown(self.smallest).map(|child| child.bytes).sum::<u64>()
    }
}

/// The calls that lead to a share's blocks, outermost first, each without bytes yet.
fn calls<'a>(share: &'a PeakShare, sources: &[SourceLine]) -> Vec<Node<'a>> {
    // A library's own thread has no other calls than the library's.
    let inside =
        if share.path.is_empty() { &share.inside } else { dependency::of_model(&share.inside) };
    let users = share
        .path
        .iter()
        .take(DEEPEST)
        .rev()
        .map(|frame| (frame.at.as_ref(), &frame.function, None));
    let others =
        inside.iter().take(DEEPEST).map(|call| (call.at.as_ref(), &call.function, Some(call)));
    let all: Vec<_> = users.chain(others).collect();

    let mut calls = Vec::new();
    for (index, &(at, function, call)) in all.iter().enumerate() {
        let text = match call {
            Some(call) => dependency::source_line(call, sources),
            None => at.and_then(|at| SourceLine::find(sources, &at.file, at.line)),
        };
        let written = text.zip(at).and_then(|(text, at)| call_name(text, at.column?));
        let name = match (all.get(index + 1), &share.op, written) {
            // A call such as `try_fold`, or an `await`, only leads to code whose own calls say more.
            (Some((_, Some(callee), _)), ..) if has_no_name(callee) => continue,
            (Some((_, callee, _)), _, written) => written.map(Into::into).or((*callee).clone()),
            (None, Some(op), Some(name)) if !name.ends_with(op) => Some(format!("{name}: {op}")),
            (None, op, written) => op.clone().or(written.map(Into::into)),
        };
        let place = match call {
            Some(call) => dependency::short_name(call),
            None => at.map(short_line).or(function.as_deref().map(shortened)).unwrap_or_default(),
        };
        calls.push(Node::new(shortened(&name.unwrap_or_default()), place, call, share.part));
    }
    calls
}

/// Whether a function is a closure or an async block, which the compiler names in braces.
pub(super) fn has_no_name(function: &str) -> bool {
    function.starts_with('{') || function.ends_with('}')
}

/// A line with no more than the last folder of its file, since a table has little room.
fn short_line(at: &Location) -> String {
    let start = at.file.rmatch_indices('/').nth(1).map_or(0, |(slash, _)| slash + 1);
    format!("{}:{}", shortened(&at.file[start..]), at.line)
}

impl<'a> Node<'a> {
    fn new(
        name: String,
        place: String,
        dependency: Option<&'a DependencyCall>,
        part: Part,
    ) -> Self {
        Self {
            name,
            place,
            dependency,
            bytes: 0,
            tensors: None,
            part,
            children: Vec::new(),
            is_open: false,
        }
    }

    fn add(&mut self, calls: Vec<Self>, share: &PeakShare) {
        if calls.is_empty() {
            return;
        }
        let mut node = self;
        node.bytes = node.bytes.saturating_add(share.bytes);
        for call in calls {
            let known =
                node.children.iter().position(|c| (&c.name, &c.place) == (&call.name, &call.place));
            let index = known.unwrap_or(node.children.len());
            node.children.extend(known.is_none().then_some(call));
            node = &mut node.children[index];
            node.bytes = node.bytes.saturating_add(share.bytes);
            node.tensors = Tensors::larger(node.tensors.take(), share.tensors.as_ref());
        }
    }

    fn sort(&mut self) {
        self.children.arrange_by_key(|child| Reverse(child.bytes));
        for child in &mut self.children {
            child.sort();
        }
    }

    fn count_shown(&self, smallest: u64) -> usize {
        self.children.iter().take(MAX_CHILDREN).take_while(|child| child.bytes > smallest).count()
    }

    fn shown(&self, smallest: u64) -> impl Iterator<Item = &Self> {
        self.children[..self.count_shown(smallest)].iter()
    }

    /// True if one call has all of its bytes, so that the two share a row.
    fn is_link(&self, smallest: u64) -> bool {
        self.children.first().is_some_and(|child| self.bytes - child.bytes <= smallest)
    }

    fn add_rows<'n>(&'n self, depth: usize, smallest: u64, rows: &mut Vec<Row<'a, 'n>>) {
        let (mut node, mut names) = (self, vec![self.name.as_str()]);
        // The user's call into a dependency keeps a row of its own, so that its line is shown.
        while node.is_link(smallest)
            && (node.dependency.is_some() || node.children[0].dependency.is_none())
        {
            node = &node.children[0];
            names.push(&node.name);
        }
        let is_divided = node.is_open && node.count_shown(smallest) > 0;
        rows.push(Row { depth, names, node, is_divided });
        for child in node.shown(smallest).filter(|_| is_divided) {
            child.add_rows(depth + 1, smallest, rows);
        }
    }

    /// The largest closed call in sight whose children take no more than `rows`. What the iteration
    /// has made comes before the weights.
    fn next_to_open(&mut self, smallest: u64, rows: usize) -> Option<&mut Self> {
        let count = self.count_shown(smallest);
        if !self.is_open {
            return (count > 0 && (count <= rows || self.is_link(smallest))).then_some(self);
        }
        let candidates = self.children[..count]
            .iter_mut()
            .filter_map(|child| child.next_to_open(smallest, rows));
        candidates.max_by_key(|node| (node.part != Part::BeforeLoop, node.bytes))
    }
}
