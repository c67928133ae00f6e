//! Why a tree cannot be fitted.

/// A parameter or a dataset from which no tree can be fitted.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum RegressionTreeError {
    /// A limit is so low that no tree meets it.
    #[error("{0} must be at least 1, but is 0")]
    ZeroLimit(&'static str),
    /// The dataset is empty, or all its weights are zero.
    #[error("the dataset must have a row of positive weight, but has none")]
    NoRows,
    /// The targets or the weights do not pair up with the rows.
    #[error("there must be one {of} for each of the {rows} rows, but there are {found}")]
    Length {
        /// `target` or `weight`.
        of: &'static str,
        /// How many rows there are.
        rows: usize,
        /// How many of the other there are.
        found: usize,
    },
    /// A feature is NaN or infinite.
    #[error("features must be finite, but feature {feature} of row {row} is {value}")]
    Feature {
        /// Its row.
        row: usize,
        /// Its column.
        feature: usize,
        /// Its value.
        value: f64,
    },
    /// A target is NaN or infinite.
    #[error("targets must be finite, but that of row {row} is {value}")]
    Target {
        /// Its row.
        row: usize,
        /// Its value.
        value: f64,
    },
    /// A weight is negative, NaN or infinite.
    #[error("weights must be finite and not negative, but that of row {row} is {value}")]
    Weight {
        /// Its row.
        row: usize,
        /// Its value.
        value: f64,
    },
    /// An error of linfa's own, as from cross-validation.
    #[error(transparent)]
    Linfa(#[from] linfa::Error),
}
