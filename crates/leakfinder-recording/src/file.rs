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
mod format;
mod line;
mod naming;
mod reader;
mod sink;
mod version_1;
mod version_3;
mod writer;

pub use error::Error;
pub use format::EXTENSION;
pub use naming::rank_from_env;
pub use reader::{is_other_json, read};
pub use sink::is_being_written;
pub use writer::Writer;
