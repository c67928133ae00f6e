//! Small candle models, seeded synthetic data, and the command line that the examples share.
//!
//! Nothing is downloaded, and no control flow depends on a computed value, so every loop also runs
//! on a CUDA driver whose kernels do nothing.
//!
//! ```
//! use candle_core::{Device, Module};
//! use candle_nn::{Optimizer, loss::cross_entropy};
//! use trainer::{Batching, Clusters, Mlp, Weights};
//!
//! let weights = Weights::new(0, &Device::Cpu);
//! let model = Mlp::new(64, weights.builder())?;
//! let mut optimizer = weights.adamw(1e-2)?;
//! for batch in Clusters::new(0, Batching::Fixed(32), &Device::Cpu).take(10) {
//!     let (x, y) = batch?;
//!     optimizer.backward_step(&cross_entropy(&model.forward(&x)?, &y)?)?;
//! }
//! # Ok::<(), candle_core::Error>(())
//! ```

mod batching;
mod data;
mod device;
mod models;
mod options;
mod weights;

pub use batching::Batching;
pub use data::{Batch, CLASSES, Clusters, FEATURES, IMAGE_SIDE, Text, VOCABULARY};
pub use device::DeviceChoice;
pub use models::{Cnn, Lstm, Mlp, Transformer, TransformerConfig, next_token_loss};
pub use options::Options;
pub use weights::Weights;
