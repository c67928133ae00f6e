//! An open file that stops short of the process's limit on file size.

use std::fs::{self, File, TryLockError};
use std::io::{self, BufWriter, Write};
use std::path::Path;

use super::line::Line;

const WRITE_BUFFER_BYTES: usize = 64 * 1024;

#[derive(Debug)]
pub(super) struct Sink {
    file: File,
    length: u64,
    /// `ulimit -f`. A write beyond it would kill the process with SIGXFSZ.
    limit: u64,
}

impl Sink {
    /// Starts an empty file with its first line.
    pub(super) fn start(file: File, header: &[u8]) -> io::Result<Self> {
        // The lock shows a reader that the writer is alive. It is taken only on Unix: on Windows it
        // would keep even its owner from writing.
        #[cfg(unix)]
        let _ = file.try_lock_shared();
        let mut sink = Self { file, length: 0, limit: file_size_limit().unwrap_or(u64::MAX) };
        sink.write_all(header)?;
        Ok(sink)
    }

    pub(super) fn length(&self) -> u64 {
        self.length
    }

    pub(super) fn append(&mut self, lines: Vec<Line>) -> io::Result<()> {
        let mut output = BufWriter::with_capacity(WRITE_BUFFER_BYTES, self);
        for line in lines {
            serde_json::to_writer(&mut output, &line)?;
            output.write_all(b"\n")?;
        }
        output.flush()
    }
}

impl Write for Sink {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let room = usize::try_from(self.limit.saturating_sub(self.length)).unwrap_or(usize::MAX);
        if room == 0 {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        let written = self.file.write(&bytes[..bytes.len().min(room)])?;
        self.length += written as u64;
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

fn file_size_limit() -> Option<u64> {
    let limits = fs::read_to_string("/proc/self/limits").ok()?;
    let columns = limits.lines().find_map(|line| line.strip_prefix("Max file size"))?;
    columns.split_whitespace().next()?.parse().ok()
}

/// Whether a process still has a recording open for writing, if the file system can tell.
pub fn is_being_written(path: &Path) -> Option<bool> {
    if !cfg!(unix) {
        return None;
    }
    match File::open(path).ok()?.try_lock() {
        Ok(()) => Some(false),
        Err(TryLockError::WouldBlock) => Some(true),
        Err(TryLockError::Error(_)) => None,
    }
}
