//! Counts the tensors among some blocks, by shape.

use std::cmp::Reverse;

use leakfinder_recording::scan::Scan;
use leakfinder_recording::{Arrange, Memory, Tensors, in_key_order};
use rustc_hash::FxHashMap;

/// How many shapes are listed for each memory.
const MAX_SHAPES: usize = 5;

/// The tensors of a scan, one for each storage.
pub(super) struct ScannedTensors<'a> {
    scan: &'a Scan,
    /// By the block that has the elements. It is the oldest tensor, which made the storage.
    by_data: FxHashMap<usize, &'a Tensors>,
    /// By stack: how many tensors one that was read stands for.
    weights: Vec<f64>,
}

impl<'a> ScannedTensors<'a> {
    pub(super) fn new(scan: &'a Scan) -> Self {
        let mut tensors: Vec<_> = scan
            .blocks
            .iter()
            .filter_map(|block| Some((block.ordinal, block.tensor.as_deref()?)))
            .collect();
        tensors.arrange_by_key(|&(ordinal, _)| Reverse(ordinal));
        let by_data: FxHashMap<_, _> =
            tensors.into_iter().map(|(_, (tensor, data))| (*data, tensor)).collect();

        let mut by_stack = vec![Vec::new(); scan.stacks.len()];
        for (&data, &tensor) in &by_data {
            by_stack[scan.blocks[data].stack].push(tensor);
        }
        // A sample speaks for a site's other blocks only if all of them are of one size.
        let weight = |(stack, read): (usize, Vec<&Tensors>)| {
            let live = scan.stacks[stack].history.live;
            let is_alike = |tensor: &&Tensors| {
                tensor.shape == read[0].shape
                    && tensor.bytes.checked_mul(live.blocks) == Some(live.bytes)
            };
            let is_sample = scan.sample_width.is_some() && read.iter().all(is_alike);
            if is_sample { live.blocks as f64 / read.len().max(1) as f64 } else { 1.0 }
        };
        Self { scan, by_data, weights: by_stack.into_iter().enumerate().map(weight).collect() }
    }

    /// The blocks that have a tensor's elements, in no order.
    pub(super) fn data(&self) -> impl Iterator<Item = usize> {
        self.by_data.keys().copied()
    }

    /// The tensors whose elements are among `blocks`: the largest few shapes of each memory.
    pub(super) fn among(&self, blocks: impl Iterator<Item = usize>) -> Vec<(Memory, Tensors)> {
        let mut counts = FxHashMap::default();
        for block in blocks {
            let Some(&tensor) = self.by_data.get(&block) else { continue };
            let block = &self.scan.blocks[block];
            let key = (block.memory, &tensor.shape, tensor.dtype, tensor.bytes, tensor.has_graph);
            counts.entry(key).or_insert((tensor, 0.0)).1 += self.weights[block.stack];
        }
        let mut all = Vec::new();
        for ((memory, ..), (tensor, count)) in in_key_order(counts) {
            all.push((memory, tensor.clone().times(f64::round(count) as u64)));
        }
        all.arrange_by_key(|(memory, tensors)| (*memory, Reverse(tensors.bytes)));
        all.chunk_by(|a, b| a.0 == b.0)
            .flat_map(|of_memory| of_memory.iter().take(MAX_SHAPES))
            .cloned()
            .collect()
    }
}
