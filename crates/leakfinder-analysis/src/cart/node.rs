//! The nodes of a fitted tree.
//!
//! An unlimited tree can be as deep as its dataset is long, so nothing here recurses.

use std::fmt;

/// A leaf of a [`RegressionTree`](super::RegressionTree), or a split with all that is below it.
pub struct Node<F> {
    pub(super) value: F,
    pub(super) samples: usize,
    pub(super) split: Option<Box<Split<F>>>,
}

/// The question that an inner [`Node`] asks of a row.
#[derive(Debug, PartialEq)]
pub struct Split<F> {
    /// The column that it looks at.
    pub feature: usize,
    /// Halfway between the nearest training values on either side.
    pub threshold: F,
    /// Where rows at or below the threshold go.
    pub left: Node<F>,
    /// Where rows above it go.
    pub right: Node<F>,
}

impl<F: Copy> Node<F> {
    /// The weighted mean target of the training rows that reach it.
    pub fn value(&self) -> F {
        self.value
    }
}

impl<F> Node<F> {
    /// How many training rows reach it.
    pub fn samples(&self) -> usize {
        self.samples
    }

    /// How the node divides its rows, unless it is a leaf.
    pub fn split(&self) -> Option<&Split<F>> {
        self.split.as_deref()
    }

    fn preorder(&self) -> impl Iterator<Item = Summary<'_, F>> {
        let mut pending = vec![self];
        std::iter::from_fn(move || {
            let node = pending.pop()?;
            pending.extend(node.split().into_iter().flat_map(|split| [&split.right, &split.left]));
            Some(Summary {
                value: &node.value,
                samples: node.samples,
                split: node.split().map(|split| (split.feature, &split.threshold)),
            })
        })
    }
}

/// A node without its children.
#[derive(Debug, PartialEq)]
struct Summary<'a, F> {
    value: &'a F,
    samples: usize,
    split: Option<(usize, &'a F)>,
}

impl<F: fmt::Debug> fmt::Debug for Node<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.preorder()).finish()
    }
}

impl<F: PartialEq> PartialEq for Node<F> {
    fn eq(&self, other: &Self) -> bool {
        self.preorder().eq(other.preorder())
    }
}

impl<F> Drop for Node<F> {
    fn drop(&mut self) {
        let mut pending = Vec::from_iter(self.split.take());
        while let Some(mut split) = pending.pop() {
            pending.extend(split.left.split.take());
            pending.extend(split.right.split.take());
        }
    }
}
