//! Copies the process's own memory through the kernel, so that a bad address is only an error.

use std::fs::File;
use std::hint::black_box;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::time::Instant;

const WORD: usize = size_of::<usize>();
const CHUNK: usize = 64 * 1024;
const PAGE: usize = 4096;
/// The way round a sandbox or an emulator that has no `process_vm_readv`.
const MEMORY_FILE: &str = "/proc/self/mem";

pub(crate) struct Reader {
    buffer: Vec<u8>,
    /// How much of the buffer has held a copy.
    used: usize,
    /// [`MEMORY_FILE`], if it is needed.
    file: Option<File>,
}

impl Reader {
    pub(crate) fn open() -> io::Result<Self> {
        let mut reader = Self { buffer: Vec::with_capacity(CHUNK), used: 0, file: None };
        let readable = std::ptr::from_ref(&CHUNK).addr();
        if let Err(refusal) = reader.copy(readable, WORD) {
            let explain = |error| {
                io::Error::other(format!("process_vm_readv: {refusal}; /proc/self/mem: {error}"))
            };
            reader.file = Some(File::open(MEMORY_FILE).map_err(explain)?);
            reader.copy(readable, WORD).map_err(explain)?;
        }
        Ok(reader)
    }

    pub(crate) fn buffer_span(&self) -> Range<usize> {
        self.buffer.as_ptr().addr()..self.buffer.as_ptr().addr() + CHUNK
    }

    /// Calls `each` with the address and value of each readable word. Returns `false` if the
    /// deadline passed first.
    pub(crate) fn words(
        &mut self,
        range: Range<usize>,
        deadline: Option<Instant>,
        mut each: impl FnMut(usize, usize),
    ) -> bool {
        let mut at = range.start.next_multiple_of(WORD);
        while range.end.saturating_sub(at) >= WORD {
            if deadline.is_some_and(|deadline| Instant::now() > deadline) {
                return false;
            }
            let copied = self.copy(at, (range.end - at).min(CHUNK)).unwrap_or(0);
            let (words, _) = self.buffer[..copied].as_chunks::<WORD>();
            for word in words {
                each(at, usize::from_ne_bytes(*word));
                at += WORD;
            }
            if words.is_empty() {
                at = (at + 1).next_multiple_of(PAGE);
            }
        }
        true
    }

    fn copy(&mut self, from: usize, len: usize) -> io::Result<usize> {
        self.used = self.used.max(len);
        self.buffer.resize(self.used, 0);
        let buffer = &mut self.buffer[..len];
        if let Some(file) = &self.file {
            return file.read_at(buffer, from as u64);
        }
        process_vm_readv(from, buffer)
    }
}

impl Drop for Reader {
    /// A later scan would take the copied pointers for owners.
    fn drop(&mut self) {
        self.buffer.fill(0);
        black_box(&self.buffer);
    }
}

/// Fills `buffer` from an address, and returns how many bytes could be read.
pub(crate) fn copy_from(from: usize, buffer: &mut [u8]) -> io::Result<usize> {
    match process_vm_readv(from, buffer) {
        Err(error) if error.raw_os_error() != Some(libc::EFAULT) => {
            File::open(MEMORY_FILE)?.read_at(buffer, from as u64)
        }
        result => result,
    }
}

fn process_vm_readv(from: usize, buffer: &mut [u8]) -> io::Result<usize> {
    let len = buffer.len();
    let local = libc::iovec { iov_base: buffer.as_mut_ptr().cast(), iov_len: len };
    let remote = libc::iovec { iov_base: std::ptr::without_provenance_mut(from), iov_len: len };
    // SAFETY: the kernel writes at most `len` bytes to `buffer`, and checks `remote` itself.
    let copied = unsafe { libc::process_vm_readv(libc::getpid(), &local, 1, &remote, 1, 0) };
    usize::try_from(copied).map_err(|_| io::Error::last_os_error())
}
