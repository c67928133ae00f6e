//! Why a file could not be read.

use std::path::{Path, PathBuf};
use std::{fmt, io};

use super::limits::{MAX_FILE_BYTES, MAX_LINE_BYTES, MAX_NESTING};
use crate::file::format::{MIB, VERSION};

/// Why a file could not be read. It displays as `FILE:LINE: cause`.
#[derive(Debug)]
pub struct Error {
    pub(super) path: PathBuf,
    pub(super) line: Option<u64>,
    pub(super) problem: Problem,
}

impl Error {
    /// The file.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The line at fault, counted from 1, unless the file could not be opened.
    pub fn line(&self) -> Option<u64> {
        self.line
    }

    /// Whether the file is empty or of another kind, rather than a recording that is damaged.
    pub fn is_not_a_recording(&self) -> bool {
        matches!(self.problem, Problem::Empty | Problem::Foreign(_))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { path, line, problem } = self;
        match line {
            Some(line) => write!(f, "{}:{line}: {problem}", path.display()),
            None => write!(f, "{}: {problem}", path.display()),
        }
    }
}

impl std::error::Error for Error {}

#[derive(Debug, thiserror::Error)]
pub(super) enum Problem {
    #[error("cannot be read: {0}")]
    Io(#[from] io::Error),
    #[error("the file is empty")]
    Empty,
    #[error("not a leakfinder recording: {0}")]
    Foreign(&'static str),
    #[error(
        "format version {0} is newer than version {VERSION}, which this leakfinder reads; update leakfinder"
    )]
    Newer(u64),
    #[error("damaged line: {0}")]
    Damaged(String),
    #[error("the file is larger than the limit of {} MiB", MAX_FILE_BYTES / MIB)]
    FileTooLarge,
    #[error("the line is longer than the limit of {} MiB", MAX_LINE_BYTES / MIB)]
    LineTooLong,
    #[error("the line is nested deeper than the limit of {MAX_NESTING} levels")]
    TooDeep,
}

impl From<serde_json::Error> for Problem {
    fn from(error: serde_json::Error) -> Self {
        /// serde quotes the offending value, which may be megabytes long.
        const MAX_CHARS: usize = 200;
        // Lines are parsed one by one, so serde's own line number is always 1.
        let message = error.to_string();
        let cause = message.rsplit_once(" at line ").map_or(&*message, |(cause, _)| cause);
        let cause: String = cause.chars().take(MAX_CHARS).collect();
        Self::Damaged(format!("{cause} at column {}", error.column()))
    }
}
