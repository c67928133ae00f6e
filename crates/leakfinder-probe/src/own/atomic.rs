//! The atomics of the parts that `tests/model.rs` builds with a model checker's instead.

pub(crate) use std::sync::atomic::AtomicPtr;
