//! Places in the watched program's source.

use std::path::PathBuf;
use std::time::SystemTime;
use std::{fmt, fs};

use serde::Serialize;

use crate::Arrange;

const MAX_SOURCE_BYTES: u64 = 4 << 20;
const MAX_LINE_CHARS: usize = 400;

/// A line of source. Paths are relative to the user's workspace where it is known.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize)]
#[cfg_attr(feature = "read", derive(serde::Deserialize))]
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
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
#[cfg_attr(feature = "read", derive(serde::Deserialize))]
pub struct Frame {
    /// The function, unless the binary is stripped.
    pub function: Option<String>,
    /// The line, if the binary has line tables.
    pub at: Option<Location>,
}

/// One call in a dependency, on the way from the user's line to an allocation.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
#[cfg_attr(feature = "read", derive(serde::Deserialize))]
#[non_exhaustive]
pub struct DependencyCall {
    /// The package, as Cargo names it: `candle-transformers`.
    pub package: String,
    /// The package's version, if its path shows one. That of a git or path dependency does not.
    pub version: Option<String>,
    /// The function, unless the binary is stripped.
    pub function: Option<String>,
    /// The line. Its file is relative to the package's root, as in `src/models/llama.rs`.
    pub at: Option<Location>,
}

impl DependencyCall {
    /// Whether the call is in the crate in which burn records its graphs.
    #[doc(hidden)]
    pub fn is_in_burns_autodiff(&self) -> bool {
        self.package == "burn-autodiff"
    }

    /// Whether the call is in the crate that wraps libtorch.
    #[doc(hidden)]
    pub fn is_in_tch(&self) -> bool {
        self.package == "tch"
    }

    #[doc(hidden)]
    pub fn new(package: String, version: Option<String>, frame: Frame) -> Self {
        Self { package, version, function: frame.function, at: frame.at }
    }

    /// This call's place, with the file named as a recording stores its lines, as in
    /// `candle-transformers-0.11.1/src/models/llama.rs`.
    #[doc(hidden)]
    pub fn source_location(&self) -> Option<Location> {
        let at = self.at.as_ref()?;
        let file = match &self.version {
            Some(version) => format!("{}-{version}/{}", self.package, at.file),
            None => format!("{}/{}", self.package, at.file),
        };
        Some(Location { file, ..*at })
    }
}

/// The text of a line, copied while the program ran so that no reader has to open a source file.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "read", derive(serde::Deserialize))]
pub struct SourceLine {
    /// The file's path, as in [`Location::file`].
    pub file: String,
    /// The line, counted from 1.
    pub line: u32,
    /// Its text, without the line break.
    pub text: String,
}

impl SourceLine {
    /// The text of one line among `sources`.
    pub fn find<'a>(sources: &'a [Self], file: &str, line: u32) -> Option<&'a str> {
        Some(&sources.iter().find(|source| source.line == line && source.file == file)?.text)
    }

    /// Reads each file once, at the first of its `paths` that can be read. A file that was changed after
    /// `started` may no longer be what was compiled, so its name is returned in place of its lines.
    pub(crate) fn read<'a>(
        wanted: impl Iterator<Item = &'a Location>,
        paths: impl Fn(&str) -> Vec<PathBuf>,
        started: SystemTime,
    ) -> (Vec<Self>, Vec<String>) {
        let mut wanted = Vec::from_iter(wanted.map(|at| (at.file.as_str(), at.line)));
        wanted.arrange_by(Ord::cmp);
        wanted.dedup();
        let read = |path: PathBuf| {
            let file = path
                .metadata()
                .ok()
                .filter(|file| file.is_file() && file.len() <= MAX_SOURCE_BYTES)?;
            // A time in the future is a clock's error, and no edit.
            let is_changed =
                file.modified().is_ok_and(|at| started < at && at <= SystemTime::now());
            Some((fs::read_to_string(path).ok()?, is_changed))
        };
        let (mut sources, mut changed) = (Vec::new(), Vec::new());
        for lines in wanted.chunk_by(|a, b| a.0 == b.0) {
            let file = lines[0].0;
            let (source, is_changed) = paths(file).into_iter().find_map(read).unwrap_or_default();
            if is_changed {
                changed.push(file.to_owned());
                continue;
            }
            sources.extend(lines.iter().filter_map(|&(_, line)| {
                let text = source.lines().nth(line.checked_sub(1)? as usize)?;
                Some(Self {
                    file: file.to_owned(),
                    line,
                    text: text.chars().take(MAX_LINE_CHARS).collect(),
                })
            }));
        }
        (sources, changed)
    }
}

/// A function, or an inlined call, as a binary's debug information gives it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Symbol {
    /// The demangled name.
    pub function: Option<String>,
    /// The source file, as a rule with its full path.
    pub file: Option<PathBuf>,
    /// The line.
    pub line: Option<u32>,
    /// The column.
    pub column: Option<u32>,
}
