//! Grows a tree, always dividing the leaf that gains most.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;

use linfa::Float;

use super::rows::{Division, Rows};
use super::{Node, RegressionTreeValidParams, Split};

/// A node while the tree grows. Two children lie side by side, after their parent.
struct GrowingNode<F> {
    range: Range<usize>,
    depth: usize,
    value: F,
    division: Option<Division<F>>,
}

struct Grower<'a, F> {
    params: &'a RegressionTreeValidParams<F>,
    rows: Rows<F>,
    nodes: Vec<GrowingNode<F>>,
    /// The leaves that can be divided, by gain and then by age. Gains are not negative, so their
    /// bits sort as they do.
    frontier: BinaryHeap<(u64, Reverse<usize>)>,
}

/// Returns the root, and the gain of each of the `features`.
pub(super) fn grow<F: Float>(
    params: &RegressionTreeValidParams<F>,
    rows: Rows<F>,
    features: usize,
) -> (Node<F>, Vec<f64>) {
    let mut grower = Grower { params, rows, nodes: Vec::new(), frontier: BinaryHeap::new() };
    grower.add_leaf(grower.rows.all(), 0);

    let mut gains = vec![0.0; features];
    let mut divided = Vec::new();
    while divided.len() + 1 < params.max_leaf_nodes().unwrap_or(usize::MAX)
        && let Some((_, Reverse(parent))) = grower.frontier.pop()
        && let Some(division) = grower.nodes[parent].division
    {
        grower.divide(parent, &division);
        gains[division.feature] += division.gain;
        divided.push((parent, division));
    }
    (assemble(&grower.nodes, &divided), gains)
}

impl<F: Float> Grower<'_, F> {
    fn add_leaf(&mut self, range: Range<usize>, depth: usize) {
        let moments = self.rows.moments(range.clone());
        let division = if self.params.max_depth().is_none_or(|limit| depth < limit) {
            self.rows.best_division(range.clone(), &moments, self.params.min_samples_leaf())
        } else {
            None
        };
        if let Some(division) = &division {
            self.frontier.push((division.gain.to_bits(), Reverse(self.nodes.len())));
        }
        self.nodes.push(GrowingNode { range, depth, value: self.rows.value(&moments), division });
    }

    fn divide(&mut self, parent: usize, division: &Division<F>) {
        let GrowingNode { range: Range { start, end }, depth, .. } = self.nodes[parent];
        self.rows.divide(start..end, division);
        self.add_leaf(start..division.middle, depth + 1);
        self.add_leaf(division.middle..end, depth + 1);
    }
}

/// Links the nodes into a tree. Divisions are taken latest first, so the two children of each are
/// always the last nodes in the list.
fn assemble<F: Float>(grown: &[GrowingNode<F>], divided: &[(usize, Division<F>)]) -> Node<F> {
    let leaf =
        |node: &GrowingNode<F>| Node { value: node.value, samples: node.range.len(), split: None };
    let mut nodes: Vec<_> = grown.iter().map(leaf).collect();
    for &(parent, Division { feature, threshold, .. }) in divided.iter().rev() {
        if let (Some(right), Some(left)) = (nodes.pop(), nodes.pop()) {
            nodes[parent].split = Some(Box::new(Split { feature, threshold, left, right }));
        }
    }
    nodes.swap_remove(0)
}
