//! What was read of candle's tensors.

use std::fmt;

use serde::Serialize;

/// The type of a tensor's elements. It is written and displayed as candle spells it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[cfg_attr(feature = "read", derive(serde::Deserialize))]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
#[allow(missing_docs, reason = "they have candle's names")]
pub enum DType {
    U8,
    U32,
    I16,
    I32,
    I64,
    BF16,
    F16,
    F32,
    F64,
    F8E4M3,
    F8E8M0,
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

/// One or more tensors that are alike. It displays as `30 × f32[32, 6, 256]`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "read", derive(serde::Deserialize))]
#[non_exhaustive]
pub struct Tensors {
    /// The dimensions of each.
    pub shape: Vec<u64>,
    /// The type of their elements.
    pub dtype: DType,
    /// How many they are. Views of one storage count once.
    pub count: u64,
    /// The size of their storages together.
    pub bytes: u64,
    /// Whether candle has recorded the op that made them. It is `None` where that could not be read.
    pub has_graph: Option<bool>,
}

impl Tensors {
    /// One tensor, whose storage has `bytes`.
    #[doc(hidden)]
    pub fn one(shape: Vec<u64>, dtype: DType, bytes: u64, has_graph: Option<bool>) -> Self {
        Self { shape, dtype, count: 1, bytes, has_graph }
    }

    /// The size of one storage.
    pub fn bytes_each(&self) -> u64 {
        self.bytes / self.count.max(1)
    }

    /// The same, but `count` of them.
    #[doc(hidden)]
    #[must_use]
    pub fn times(mut self, count: u64) -> Self {
        (self.bytes, self.count) = (self.bytes_each().saturating_mul(count), count);
        self
    }

    /// Whether both have the same shape and dtype.
    #[doc(hidden)]
    pub fn is_like(&self, other: &Self) -> bool {
        (&self.shape, self.dtype) == (&other.shape, other.dtype)
    }

    /// Adds more tensors that are like these.
    #[doc(hidden)]
    pub fn absorb(&mut self, other: &Self) {
        self.count = self.count.saturating_add(other.count);
        self.bytes = self.bytes.saturating_add(other.bytes);
        self.has_graph = self.has_graph.max(other.has_graph);
    }

    /// Of two groups, the one whose tensors are larger, or both together if they have one shape.
    #[doc(hidden)]
    pub fn larger(a: Option<Self>, b: Option<&Self>) -> Option<Self> {
        match (a, b) {
            (Some(mut a), Some(b)) if a.is_like(b) => {
                a.absorb(b);
                Some(a)
            }
            (Some(a), Some(b)) if a.bytes_each() >= b.bytes_each() => Some(a),
            (a, b) => b.cloned().or(a),
        }
    }
}

impl fmt::Display for Tensors {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.count > 1 {
            write!(f, "{} × ", self.count)?;
        }
        write!(f, "{}{:?}", self.dtype, self.shape)
    }
}
