//! Kinds, places and amounts of memory.

use std::fmt;

use serde::Serialize;

/// The CUDA driver takes a device's memory in pages of this size.
pub const DEVICE_PAGE: usize = 2 << 20;

/// A kind of memory. It is written as `heap`, `native`, `mapped`, `pinned` or `cuda:N`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize)]
#[cfg_attr(feature = "read", derive(serde::Deserialize))]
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
    /// Host memory that the CUDA driver has page-locked.
    Pinned,
}

impl Memory {
    /// The host or the device that this memory fills.
    pub fn place(self) -> Place {
        match self {
            Self::Heap | Self::Native | Self::Mapped | Self::Pinned => Place::Host,
            Self::Cuda(ordinal) => Place::Cuda(ordinal),
        }
    }

    /// Whether all its blocks are counted all the time, so that its highest moment is known.
    #[doc(hidden)]
    pub fn has_peak(self) -> bool {
        !matches!(self, Self::Native | Self::Mapped)
    }

    /// Whether this memory counts against the host's limit.
    pub fn is_host(self) -> bool {
        self.place() == Place::Host
    }
}

impl fmt::Display for Memory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Heap => f.pad("heap"),
            Self::Native => f.pad("native"),
            Self::Mapped => f.pad("mapped"),
            Self::Pinned => f.pad("pinned"),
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
            "pinned" => Ok(Self::Pinned),
            other => other
                .strip_prefix("cuda:")
                .and_then(|ordinal| ordinal.parse().ok())
                .map(Self::Cuda)
                .ok_or_else(|| format!("unknown kind of memory {other:?}")),
        }
    }
}

/// What can run out of memory. It is written as `host` or `cuda:N`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize)]
#[cfg_attr(feature = "read", derive(serde::Deserialize))]
#[serde(into = "String", try_from = "String")]
#[non_exhaustive]
pub enum Place {
    /// The machine, or the process's cgroup.
    Host,
    /// The CUDA device with this ordinal.
    Cuda(u16),
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Host => f.pad("host"),
            Self::Cuda(ordinal) => Memory::Cuda(ordinal).fmt(f),
        }
    }
}

impl From<Place> for String {
    fn from(place: Place) -> Self {
        place.to_string()
    }
}

impl TryFrom<String> for Place {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        if name == "host" { Ok(Self::Host) } else { Memory::try_from(name).map(Memory::place) }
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
