//! The versioned JSON Lines file that holds a [`Recording`](crate::Recording).
//!
//! ```
//! use leakfinder_recording::{Recording, Sample, file};
//!
//! # let folder = tempfile::tempdir()?;
//! let mut recording = Recording::default();
//! let mut writer = file::Writer::create(folder.path(), &recording.run)?;
//!
//! recording.push(Sample { first: 0, count: 1, ..Sample::default() });
//! writer.stage(&recording);
//! writer.flush()?;
//!
//! assert_eq!(file::read(writer.path())?, recording);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod check;
mod error;
mod line;
mod naming;
mod reader;
mod sink;
mod writer;

pub use error::Error;
pub use naming::rank_from_env;
pub use reader::{is_other_json, read};
pub use writer::Writer;

/// The extension of the files that a [`Writer`] makes in a folder.
pub const EXTENSION: &str = "jsonl";

const FORMAT: &str = "leakfinder";
/// Raised for a change that an older reader would misread or refuse, such as a new kind of line or
/// a new variant of an enum. A new key with a default needs none.
const VERSION: u64 = 1;

const MIB: u64 = 1 << 20;
const MAX_FILE_BYTES: u64 = 128 * MIB;
const MAX_LINE_BYTES: u64 = 16 * MIB;
const MAX_NESTING: usize = 32;
/// The most steps, accounts or fields, and the most visits or flows in one sample.
const MAX_ENTRIES: usize = 65_536;
/// The largest level or iteration. No real one comes near it, and it leaves room for sums.
const MAX_AMOUNT: u64 = 1 << 50;
