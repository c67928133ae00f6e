//! The counts by which a server's ticks are set against its requests.

use serde::Serialize;

/// How far a server's traffic had come at a tick. It is written as `[requests, idle_ticks]`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "read", derive(serde::Deserialize))]
#[serde(from = "[u64; 2]", into = "[u64; 2]")]
pub struct Served {
    /// The iterations that had ended.
    pub requests: u64,
    /// How many ticks so far, this one included, saw no request end.
    pub idle_ticks: u64,
}

impl Served {
    pub(crate) fn moment(self) -> u64 {
        self.requests.saturating_add(self.idle_ticks)
    }
}

impl From<[u64; 2]> for Served {
    fn from([requests, idle_ticks]: [u64; 2]) -> Self {
        Self { requests, idle_ticks }
    }
}

impl From<Served> for [u64; 2] {
    fn from(served: Served) -> Self {
        [served.requests, served.idle_ticks]
    }
}
