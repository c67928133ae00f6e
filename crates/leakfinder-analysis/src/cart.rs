//! A CART regression tree on linfa's traits, which linfa-trees lacks.
//!
//! It minimises squared error, honours a dataset's weights, and is deterministic: of equally good
//! splits it takes the lowest feature, then the lowest threshold.
//!
//! ```
//! use leakfinder_analysis::cart::RegressionTree;
//! use linfa::prelude::*;
//! use ndarray::array;
//!
//! let dataset = Dataset::new(array![[0.0], [1.0], [2.0], [3.0]], array![0.0, 0.0, 8.0, 8.0]);
//! let tree = RegressionTree::params().max_depth(Some(2)).fit(&dataset)?;
//!
//! assert_eq!(tree.root().split().map(|split| split.threshold), Some(1.5));
//! assert_eq!(tree.predict(&array![[0.5], [2.5]]), array![0.0, 8.0]);
//! # Ok::<(), leakfinder_analysis::cart::RegressionTreeError>(())
//! ```

mod error;
mod grow;
mod node;
mod params;
mod rows;
mod tree;

pub use error::RegressionTreeError;
pub use node::{Node, Split};
pub use params::{RegressionTreeParams, RegressionTreeValidParams};
pub use tree::RegressionTree;
