//! Kinds and amounts of memory.

use std::fmt;

use serde::{Deserialize, Serialize};

/// A kind of memory. It is written as `heap`, `native`, `mapped` or `cuda:N`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
#[non_exhaustive]
pub enum Memory {
    /// Blocks from Rust's global allocator.
    Heap,
    /// Blocks that code outside Rust takes from `malloc`.
    Native,
    /// Anonymous or shared mappings that no allocator owns.
    Mapped,
    /// The memory of the CUDA device with this ordinal.
    Cuda(u16),
}

impl Memory {
    /// Whether this memory counts against the host's limit.
    pub fn is_host(self) -> bool {
        !matches!(self, Self::Cuda(_))
    }
}

impl fmt::Display for Memory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Heap => f.pad("heap"),
            Self::Native => f.pad("native"),
            Self::Mapped => f.pad("mapped"),
            Self::Cuda(ordinal) => f.pad(&format!("cuda:{ordinal}")),
        }
    }
}

impl From<Memory> for String {
    fn from(memory: Memory) -> Self {
        memory.to_string()
    }
}

impl TryFrom<String> for Memory {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        match name.as_str() {
            "heap" => Ok(Self::Heap),
            "native" => Ok(Self::Native),
            "mapped" => Ok(Self::Mapped),
            other => other
                .strip_prefix("cuda:")
                .and_then(|ordinal| ordinal.parse().ok())
                .map(Self::Cuda)
                .ok_or_else(|| format!("unknown kind of memory {other:?}")),
        }
    }
}

/// An amount of memory that displays in binary units.
///
/// ```
/// use leakfinder_recording::Bytes;
///
/// assert_eq!(Bytes(64.0).to_string(), "64 B");
/// assert_eq!(Bytes(43_242.0).to_string(), "42.2 KiB");
/// ```
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub struct Bytes(pub f64);

impl fmt::Display for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (mut amount, mut unit) = (self.0, "B");
        for larger in ["KiB", "MiB", "GiB", "TiB"] {
            if amount.abs() >= 1024.0 {
                (amount, unit) = (amount / 1024.0, larger);
            }
        }
        let whole = amount.abs() >= 100.0 || (unit == "B" && !(0.05..0.95).contains(&amount.abs()));
        let decimals = usize::from(!whole);
        f.pad(&format!("{amount:.decimals$} {unit}"))
    }
}
