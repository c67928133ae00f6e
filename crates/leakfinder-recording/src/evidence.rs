//! What a run learned beyond its samples and snapshots.

use serde::Serialize;

use crate::{
    Bisection, Census, Gap, Join, Note, OutOfMemory, Pages, Requests, Reservation, SourceLine,
    StepId, Stores,
};

/// Findings of the probes that are replaced, not appended, as the run goes on.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[cfg_attr(feature = "read", derive(serde::Deserialize))]
#[serde(default)]
pub struct Evidence {
    /// What could be measured.
    pub coverage: Coverage,
    /// The CUDA devices in use.
    pub devices: Vec<Device>,
    /// Who writes to the holders that were made ahead of their items.
    pub stores: Vec<Stores>,
    /// In which steps the blocks that last were seen to join older ones.
    pub joins: Vec<Join>,
    /// The reservations that are being filled.
    pub reservations: Vec<Reservation>,
    /// The latest reading of what the resident pages hold.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pages: Option<Pages>,
    /// The same early in the run. It is missing if the process had little memory then.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub first_pages: Option<Pages>,
    /// What each sort of request has left behind lately.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub requests: Vec<Requests>,
    /// For each step of open requests: how many of them were growing at the latest snapshot.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub open_requests: Vec<(StepId, u64)>,
    /// The latest failed allocation.
    pub out_of_memory: Option<OutOfMemory>,
    /// The latest census.
    pub census: Option<Census>,
    /// The search by cuts, if it was asked for.
    pub bisection: Option<Bisection>,
    /// The text of the lines that the rest refers to.
    pub sources: Vec<SourceLine>,
    /// What keeps the binary itself from giving lines, if anything does.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub debug_info: Option<DebugInfo>,
    /// Probes that failed, and uses that were ignored.
    pub notes: Vec<Note>,
    /// How the run ended. It is missing while the loop runs, and if the process was killed.
    pub ending: Option<Ending>,
}

impl Evidence {
    /// Adds a note, unless it is there already.
    pub fn note(&mut self, note: Note) {
        if !self.notes.contains(&note) {
            self.notes.push(note);
        }
    }
}

/// What could and could not be measured.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "read", derive(serde::Deserialize))]
#[serde(default)]
pub struct Coverage {
    /// Whether leakfinder's allocator is the global one.
    pub ledger: bool,
    /// Whether the global allocator maps its own memory, which then blurs `mapped`.
    pub allocator_maps: bool,
    /// Whether blocks knew the iteration of their birth, which they did not in format version 1.
    pub births: bool,
    /// Whether `malloc` and `mmap` were hooked.
    pub hooks: bool,
    /// The devices whose counter has all that this process takes of them, not only the pool's part.
    pub counted_devices: Vec<u16>,
    /// Why some memory went unmeasured. It rules out `no_leak`.
    pub unmeasured: Option<Gap>,
    /// The last iteration at which another finder was alive, rounded up.
    pub overlapped_until: Option<u64>,
}

/// Why a binary does not have its own debug information at hand.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "read", derive(serde::Deserialize))]
#[serde(rename_all = "snake_case")]
pub enum DebugInfo {
    /// It is in other files, as with `split-debuginfo`.
    Separate,
    /// The file at this path is no longer the one that was loaded.
    Replaced(String),
}

/// A CUDA device.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "read", derive(serde::Deserialize))]
pub struct Device {
    /// Its ordinal.
    pub ordinal: u16,
    /// The name that the driver gives it.
    pub name: Option<String>,
    /// Its memory.
    pub capacity: Option<u64>,
}

/// The orderly end of a run.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "read", derive(serde::Deserialize))]
pub struct Ending {
    /// How many iterations began, cut ones aside.
    pub iterations: u64,
    /// The nanoseconds spent on loading debug symbols and looking up lines.
    pub symbol_nanos: u64,
}
