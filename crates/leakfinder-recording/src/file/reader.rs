//! Reads a file line by line, within the limits.

mod check;
mod error;
mod keys;
mod limits;
mod version_1;
mod version_3;

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use serde::de::{DeserializeOwned, IgnoredAny};

use self::check::CheckedRecording;
pub use self::error::Error;
use self::error::Problem;
use self::keys::Keys;
use self::limits::{MAX_FILE_BYTES, MAX_LINE_BYTES, MAX_NESTING};
use super::format::{FORMAT, VERSION};
use super::line::{Header, Line};
use crate::{Recording, Run, Snapshot};

const BYTE_ORDER_MARK: &[u8] = b"\xEF\xBB\xBF";
const READ_BUFFER_BYTES: usize = 64 * 1024;

/// Reads a recording, which may still be being written. The result is thinned.
///
/// A cut-off last line, CRLF, a byte-order mark, blank lines and unknown keys are passed over.
///
/// # Errors
///
/// If the file cannot be read, is not a recording, has a newer version, has a damaged line or
/// exceeds a limit.
pub fn read(path: impl AsRef<Path>) -> Result<Recording, Error> {
    let path = path.as_ref();
    let error = |line, problem| Error { path: path.to_owned(), line, problem };
    let file = File::open(path).map_err(|cause| error(None, cause.into()))?;
    let stated_bytes = file.metadata().map_or(0, |metadata| metadata.len());
    let mut lines = Lines::new(file);
    parse(&mut lines, stated_bytes).map_err(|problem| error(Some(lines.number.max(1)), problem))
}

/// Whether a file plainly holds another program's JSON Lines, such as a log of metrics.
///
/// Only its first line is read. A recording that has lost its header is not mistaken for one.
pub fn is_other_json(path: impl AsRef<Path>) -> bool {
    let Ok(mut lines) = File::open(path).map(Lines::new) else { return false };
    let is_ours = |text| {
        serde_json::from_slice::<Keys<Snapshot>>(text)
            .is_ok_and(|keys| Line::try_from(keys).is_ok())
    };
    matches!(lines.advance(), Ok(true))
        && serde_json::from_slice::<IgnoredAny>(lines.text()).is_ok()
        && matches!(parse_header(lines.text()), Err(Problem::Foreign(_)))
        && !is_ours(lines.text())
}

fn parse(lines: &mut Lines, stated_bytes: u64) -> Result<Recording, Problem> {
    let Header { version, run, .. } = match lines.advance() {
        Ok(true) => parse_header(lines.text())?,
        Ok(false) => return Err(Problem::Empty),
        Err(Problem::LineTooLong) if !mentions_format(&lines.buffer) => {
            return Err(Problem::Foreign(describe_foreign(&lines.buffer)));
        }
        Err(problem) => return Err(problem),
    };
    if stated_bytes > MAX_FILE_BYTES {
        return Err(Problem::FileTooLarge);
    }
    match version {
        ..=3 => parse_lines::<version_3::Snapshot>(lines, run),
        _ => parse_lines::<Snapshot>(lines, run),
    }
}

fn parse_lines<S: DeserializeOwned + Into<Snapshot>>(
    lines: &mut Lines,
    run: Run,
) -> Result<Recording, Problem> {
    let mut recording = CheckedRecording::new(run);
    while lines.advance()? {
        check_nesting(lines.text())?;
        match serde_json::from_slice::<Keys<S>>(lines.text()) {
            Ok(mut keys) => {
                if let Some(older) = keys.take_version_1() {
                    recording.set_version_1(older).map_err(Problem::Damaged)?;
                }
                let line = Line::try_from(keys).map_err(|why| Problem::Damaged(why.into()))?;
                recording.add(line).map_err(Problem::Damaged)?;
            }
            Err(error) if error.is_eof() && lines.was_last() => break,
            Err(error) => return Err(error.into()),
        }
    }
    Ok(recording.finish())
}

fn parse_header(text: &[u8]) -> Result<Header, Problem> {
    let version = match serde_json::from_slice::<Header<Option<IgnoredAny>>>(text) {
        Ok(header) if header.format == FORMAT => header.version,
        Err(error) if mentions_format(text) => return Err(error.into()),
        _ => return Err(Problem::Foreign(describe_foreign(text))),
    };
    check_nesting(text)?;
    match version {
        1..=VERSION => Ok(serde_json::from_slice(text)?),
        0 => Err(Problem::Damaged("there is no format version 0".into())),
        newer => Err(Problem::Newer(newer)),
    }
}

/// Whether a first line that does not parse was at least meant as a header.
fn mentions_format(text: &[u8]) -> bool {
    text.starts_with(format!(r#"{{"format":"{FORMAT}""#).as_bytes())
}

fn describe_foreign(first_line: &[u8]) -> &'static str {
    match first_line {
        [0xFF, 0xFE, ..] | [0xFE, 0xFF, ..] => "it is UTF-16 text; convert it to UTF-8",
        [0x1F, 0x8B, ..] | [0x28, 0xB5, 0x2F, 0xFD, ..] | [b'P', b'K', 3, 4, ..] => {
            "it is compressed; unpack it first"
        }
        _ => r#"its first line is not a JSON object with "format":"leakfinder""#,
    }
}

/// serde_json skips unknown keys to any depth, so the limit is applied here.
fn check_nesting(text: &[u8]) -> Result<(), Problem> {
    let (mut depth, mut in_string) = (0_usize, false);
    let mut bytes = text.iter();
    while let Some(byte) = bytes.next() {
        match (byte, in_string) {
            (b'"', _) => in_string = !in_string,
            (b'\\', true) => _ = bytes.next(),
            (b'[' | b'{', false) if depth == MAX_NESTING => return Err(Problem::TooDeep),
            (b'[' | b'{', false) => depth += 1,
            (b']' | b'}', false) => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    Ok(())
}

/// The lines of a file that are not blank.
struct Lines {
    input: BufReader<File>,
    buffer: Vec<u8>,
    /// The number of the line last read, counted from 1.
    number: u64,
    /// Counted here because a pipe states no size.
    bytes_read: u64,
}

impl Lines {
    fn new(file: File) -> Self {
        let input = BufReader::with_capacity(READ_BUFFER_BYTES, file);
        Self { input, buffer: Vec::new(), number: 0, bytes_read: 0 }
    }

    /// Moves to the next line, if there is one.
    fn advance(&mut self) -> Result<bool, Problem> {
        loop {
            self.buffer.clear();
            let mut input = self.input.by_ref().take(MAX_LINE_BYTES + 1);
            let length = input.read_until(b'\n', &mut self.buffer)? as u64;
            if length == 0 {
                return Ok(false);
            }
            self.number += 1;
            self.bytes_read += length;
            if length > MAX_LINE_BYTES {
                return Err(Problem::LineTooLong);
            }
            if self.bytes_read > MAX_FILE_BYTES {
                return Err(Problem::FileTooLarge);
            }
            if !self.text().is_empty() {
                return Ok(true);
            }
        }
    }

    /// Whether the line last read was the file's last at that moment. This may consume the next
    /// line, so reading must stop afterwards.
    fn was_last(&mut self) -> bool {
        // What follows an unfinished line is only its rest, written since.
        if !self.buffer.ends_with(b"\n") {
            return true;
        }
        let number = self.number;
        let nothing_follows = matches!(self.advance(), Ok(false));
        self.number = number;
        nothing_follows
    }

    /// The current line, without surrounding whitespace, a byte-order mark, or the zeros that a
    /// machine's crash can leave in place of the last write.
    fn text(&self) -> &[u8] {
        let line = self.buffer.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&self.buffer);
        let end = line.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1);
        line[..end].trim_ascii()
    }
}
