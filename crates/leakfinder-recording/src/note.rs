//! What went wrong while measuring, as facts. The report has the words for them.

use serde::Serialize;

/// A probe that failed, or a use that was ignored.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "read", derive(serde::Deserialize))]
#[serde(rename_all = "snake_case")]
pub enum Note {
    /// `/proc/self/statm` gave this error, so mappings went unmeasured.
    NoStatm(String),
    /// `/proc/self/smaps` gave this error while resident memory was rising, so the rise is unexplained.
    NoPages(String),
    /// The blocks that pin free pages could not be listed, for this reason.
    NoPins(String),
    /// The C library gives no totals of `malloc`.
    NoMallocTotals,
    /// `malloc` and `mmap` cannot be hooked in this build or on this system.
    NoHooks,
    /// More and more files were mapped for reading.
    MappedFiles,
    /// The table of stacks is full, so new ones have no line.
    TooManyStacks,
    /// The finder's own memory ran short, and it gave up looking for lines.
    ShortOfMemory,
    /// Steps beyond this many were pooled.
    TooManySteps(usize),
    /// Fields beyond this many were left out.
    TooManyFields(usize),
    /// So many runs of steps have live blocks that new blocks are put in the likeliest step.
    StepsGuessed,
    /// A checkpoint ran on a thread without a finder.
    StrayCheckpoint,
    /// A thread that runs another finder's loop tried to count iterations.
    StrayIteration,
    /// So many requests were in flight that some had no accounts of their own.
    TooManyRequests,
    /// The process may not read its own memory, and got this error.
    NoScan(String),
    /// This source file was changed while the program ran.
    SourceChanged(String),
    /// A scan ran out of time or room.
    PartialScan,
    /// A census ran out of time or room.
    PartialCensus,
    /// The recording could not be written.
    NotRecorded {
        /// The file or folder.
        path: String,
        /// The system's error.
        error: String,
    },
    /// A sentence, as format version 1 stored them.
    #[serde(untagged)]
    Text(String),
}

/// Why some memory went unmeasured.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "read", derive(serde::Deserialize))]
#[serde(rename_all = "snake_case")]
pub enum Gap {
    /// The allocator is not installed, and no counter can stand in for it.
    NoAllocator,
    /// `/proc` gave this error, so mappings went unmeasured.
    NoMappings(String),
    /// The program uses CUDA, and the feature `cuda` is off.
    NoCudaFeature,
    /// The program uses CUDA, past the hook and without pool counters.
    HookBypassed,
    /// The thread had no ledger, for want of memory or among too many threads.
    NoLedger,
    /// Some blocks went uncounted, because there was no memory for their records.
    NoRecords,
    /// Another finder was running on the thread.
    ThreadTaken,
    /// The finder panicked.
    InternalError,
    /// The finder belongs to the parent of this process.
    Forked,
    /// `LEAKFINDER=off`.
    SwitchedOff,
    /// The feature `off`.
    CompiledOut,
    /// A sentence, as format version 1 stored them.
    #[serde(untagged)]
    Text(String),
}
