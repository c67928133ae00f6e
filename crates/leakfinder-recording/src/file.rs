//! The versioned JSON Lines file that holds a [`Recording`](crate::Recording).
//!
//! A file is only appended to, until it is over 4 MiB and has doubled or the run has ended. Then it is
//! atomically replaced by a thinned copy, in which older iterations are merged.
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

mod format;
mod line;
mod naming;
#[cfg(feature = "read")]
mod reader;
mod sink;
mod writer;

pub use format::EXTENSION;
pub use naming::rank_from_env;
#[cfg(feature = "read")]
pub use reader::{Error, is_other_json, read};
pub use sink::is_being_written;
pub use writer::Writer;
