//! Ask a candle tensor what it keeps alive, and store it safely.
//!
//! A tensor can hold far more than its own values: the autograd graph that it was computed from,
//! and all of a storage of which it shows a part.
//!
//! ```
//! use candle_core::{DType, Device, Var};
//! use leakfinder_candle::{compact, footprint, has_graph};
//!
//! let weights = Var::ones((100, 100), DType::F32, &Device::Cpu)?;
//! let loss = weights.sqr()?.sum_all()?;
//! assert!(has_graph(&loss));
//! assert!(footprint(&loss)?.bytes > 40_000);
//!
//! let stored = compact(&loss)?;
//! assert!(!has_graph(&stored));
//! assert_eq!(footprint(&stored)?.bytes, 4);
//! # Ok::<(), candle_core::Error>(())
//! ```
//!
//! Enable the `cuda` feature to read the size of storages on a CUDA device.

mod deep_stack;
mod graph;
mod storage;

pub use graph::{Footprint, drop_graph, footprint, has_graph};
pub use storage::{compact, is_view, storage_bytes};
