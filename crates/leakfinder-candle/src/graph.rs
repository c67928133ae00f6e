//! The autograd graph behind a tensor.

use std::collections::HashMap;

use candle_core::{Result, Tensor};

use crate::{deep_stack, storage};

/// Whether `tensor` was computed from a `Var`, and so keeps all that lies between them alive.
///
/// A `Var` itself has no graph. This takes constant time.
///
/// ```
/// use candle_core::{Device, Var};
/// use leakfinder_candle::has_graph;
///
/// let loss = Var::new(3_f32, &Device::Cpu)?.sqr()?;
/// assert!(has_graph(&loss));
/// assert!(!has_graph(&loss.detach()));
/// # Ok::<(), candle_core::Error>(())
/// ```
pub fn has_graph(tensor: &Tensor) -> bool {
    tensor.track_op() && !tensor.is_variable()
}

/// What a tensor keeps alive, apart from the `Var`s that it was computed from.
///
/// With a graph these are lower bounds, because candle lists only the nodes through which a
/// gradient flows. That leaves out constant operands, such as the input batch, and all that is
/// behind an integer tensor, a rounding or a multiplication by zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Footprint {
    /// The operations in its graph, its own included; 0 without a graph.
    pub nodes: usize,
    /// The bytes in the storages of the tensor and of those operations, each counted once. A
    /// storage of [unknown size](crate::storage_bytes) counts as its largest view.
    pub bytes: usize,
}

/// Measures what `tensor` keeps alive.
///
/// A graph is walked on a thread with a stack of up to 4 GiB of address space, so that a chain
/// of 100,000 nodes does not overflow the caller's.
///
/// ```
/// use candle_core::{DType, Device, Var};
///
/// let weights = Var::ones(1000, DType::F32, &Device::Cpu)?;
/// let squares = leakfinder_candle::footprint(&weights.sqr()?.sqr()?)?;
/// assert_eq!((squares.nodes, squares.bytes), (2, 8000));
/// # Ok::<(), candle_core::Error>(())
/// ```
///
/// # Errors
///
/// If the system refuses to start the thread that walks the graph.
pub fn footprint(tensor: &Tensor) -> Result<Footprint> {
    if !has_graph(tensor) {
        return Ok(Footprint { nodes: 0, bytes: storage::pinned_bytes(tensor) });
    }
    let mut nodes = deep_stack::run(|| tensor.sorted_nodes())?;
    if nodes.is_empty() {
        nodes.push(tensor);
    }
    let (variables, operations): (Vec<_>, Vec<_>) =
        nodes.into_iter().partition(|node| node.is_variable());

    let mut storages = HashMap::new();
    for node in &operations {
        let bytes = storages.entry(storage::identity(node)).or_insert(0);
        *bytes = storage::pinned_bytes(node).max(*bytes);
    }
    // A transposed weight is a node, but its storage is the model's.
    for variable in variables {
        storages.remove(&storage::identity(variable));
    }
    Ok(Footprint { nodes: operations.len(), bytes: storages.values().sum() })
}

/// Drops `tensor` on a deep stack. A plain `drop` of a long chain overflows the stack and aborts.
///
/// It helps only if this is the chain's last handle: a clone that outlives it drops the chain.
///
/// ```
/// use candle_core::{Device, Var};
///
/// let loss = Var::new(1_f32, &Device::Cpu)?;
/// let mut total = loss.as_tensor().clone();
/// for _ in 0..100_000 {
///     total = (total + loss.as_tensor())?;
/// }
/// leakfinder_candle::drop_graph(total)?;
/// # Ok::<(), candle_core::Error>(())
/// ```
///
/// # Errors
///
/// If the system refuses the thread. The tensor is then leaked, since dropping it might abort.
pub fn drop_graph(tensor: Tensor) -> Result<()> {
    if !has_graph(&tensor) {
        return Ok(());
    }
    let mut held = Some(tensor);
    let result = deep_stack::run(|| held = None);
    std::mem::forget(held);
    result
}
