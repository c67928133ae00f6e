//! What a reader should know beside the leaks, as facts.

use leakfinder_recording::{Account, Gap, Memory};

/// Why the verdict is inconclusive.
#[derive(Clone, Debug, PartialEq)]
pub enum Doubt {
    /// Some memory went unmeasured.
    Unmeasured(Gap),
    /// There were too few iterations. This is what they did show.
    TooShort(Vec<Seen>),
    /// An account grew until too near the end to be called flat.
    JustStopped {
        /// The account.
        account: Account,
        /// Its bytes per iteration.
        rate: f64,
        /// The iteration of its last rise.
        at: u64,
    },
    /// An account grew by the clock until its memory was freed, in what may be the server's shutdown.
    DroppedAtTheEnd {
        /// The account.
        account: Account,
        /// Its bytes per tick.
        rate: f64,
    },
    /// An account has risen as a leak does, but too seldom or for too short a time to tell.
    Unclear {
        /// The account.
        account: Account,
        /// Its bytes per iteration.
        rate: f64,
    },
    /// An account grows, and its rate may be on either side of the tolerance.
    NearTolerance {
        /// The account.
        account: Account,
        /// Its likeliest bytes per iteration.
        rate: f64,
    },
    /// An account outside the loop's thread grows, and another finder's loop may be the cause.
    Unassigned {
        /// The account.
        account: Account,
        /// Its bytes per iteration.
        rate: f64,
    },
    /// An account outside the requests' steps grows while ever more of them are in flight, and no
    /// holder was measured that would tell a leak from their connections.
    Crowding {
        /// The account.
        account: Account,
        /// Its bytes per iteration.
        rate: f64,
    },
    /// Resident memory rises by this many bytes per iteration, and the cause is unknown.
    Resident(f64),
    /// Memory rose fast in the last few iterations, and no one holder took it in.
    NoHolder {
        /// The memory.
        memory: Memory,
        /// Its bytes per iteration.
        rate: f64,
    },
}

/// What one memory did in a short run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Seen {
    /// The memory.
    pub memory: Memory,
    /// The live bytes after the first iteration.
    pub first: u64,
    /// The most after any iteration.
    pub highest: u64,
    /// Those after the last.
    pub last: u64,
}

/// Something that was seen and not blamed.
#[derive(Clone, Debug, PartialEq)]
pub enum Remark {
    /// An account grows by this many bytes per iteration, but only the loop's thread is judged.
    OtherThread(Account, f64),
    /// An account grew until this iteration.
    Stopped(Account, u64),
    /// New memory replaces older memory at the same rate.
    Turnover(Memory),
    /// How a declared bound stands.
    Bound {
        /// Its step or its place.
        name: String,
        /// The most that may be kept there.
        bytes: u64,
        /// How it stands.
        state: BoundState,
    },
    /// Ever more requests are in flight, and the memory outside their steps grows with them.
    Crowding,
    /// A device has lost this many bytes to something that no hook saw, in this process or another.
    DeviceTaken(Memory, u64),
    /// Only counters were read.
    NoAllocator,
    /// The loop's whole body is one step.
    NoCheckpoints,
    /// The symbols of the stacks have no lines.
    NoLineTables,
    /// The binary's debug information is in other files, and a line is missing.
    DebugFileMissing,
    /// The binary at this path was replaced while it ran.
    BinaryReplaced(String),
    /// The symbols of the stacks are still to be read.
    Unresolved,

    /// A device's pool has given out memory that the hook has not seen.
    PastHook {
        /// The device.
        memory: Memory,
        /// The bytes not seen.
        unseen: f64,
        /// All that the pool has in use.
        used: u64,
    },
}

/// How a declared bound stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BoundState {
    /// Its step is still growing, and has kept this many bytes.
    Filling(u64),
    /// Its step has kept more.
    Outgrown,
    /// No step has its name.
    NoSuchStep,
    /// Memory leaks, but not at the declared place, which may be mistyped.
    GrowthIsElsewhere,
}
