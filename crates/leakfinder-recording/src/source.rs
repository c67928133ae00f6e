//! Places in the watched program's source.

use std::fmt;

use serde::{Deserialize, Serialize};

/// A line of source. Paths are relative to the user's workspace where it is known.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Location {
    /// The file's path.
    pub file: String,
    /// The line, counted from 1.
    pub line: u32,
    /// The column in characters, counted from 1.
    pub column: Option<u32>,
}

impl Location {
    /// Whether both are on one line, whatever their columns.
    pub fn same_line(&self, other: &Self) -> bool {
        self.line == other.line && self.file == other.file
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.line)
    }
}

/// One call in the user's own code.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Frame {
    /// The function, unless the binary is stripped.
    pub function: Option<String>,
    /// The line, if the binary has line tables.
    pub at: Option<Location>,
}

/// The text of a line, copied while the program ran so that no reader has to open a source file.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SourceLine {
    /// The file's path, as in [`Location::file`].
    pub file: String,
    /// The line, counted from 1.
    pub line: u32,
    /// Its text, without the line break.
    pub text: String,
}
