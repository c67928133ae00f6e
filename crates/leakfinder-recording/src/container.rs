//! The sorts of collection that a stack can show.

use serde::Serialize;

/// The type of a holder, as far as its fix depends on that.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[cfg_attr(feature = "read", derive(serde::Deserialize))]
#[serde(rename_all = "snake_case")]
pub enum Container {
    /// A hash table or a search tree.
    Map,
    /// A `VecDeque` or a heap.
    Queue,
    /// A channel.
    Channel,
    /// Nodes in a `Box`, `Rc` or `Arc`, each of which owns the one before.
    Links,
    /// The tasks of an async runtime.
    Tasks,
}
