//! The process's memory counters.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::OnceLock;

use super::loader::{Library, exported_at};
use super::proc_text;
use crate::os::lock::once;
use crate::os::types::{AddressSpace, Malloc, Resident};

/// An open `/proc/self/statm`, which takes about a microsecond to read.
#[derive(Debug)]
pub struct Statm(File);

impl Statm {
    /// Opens it.
    ///
    /// # Errors
    /// If `/proc` cannot be read.
    pub fn open() -> io::Result<Self> {
        File::open("/proc/self/statm").map(Self)
    }

    /// Reads the size of the address space.
    ///
    /// # Errors
    /// If the file cannot be read or is not in the kernel's format.
    pub fn read(&self) -> io::Result<AddressSpace> {
        let mut buffer = [0; 160];
        let len = self.0.read_at(&mut buffer, 0)?;
        let statm = String::from_utf8_lossy(&buffer[..len]);
        proc_text::address_space(&statm, page_size() as u64, || status().ok()).ok_or_else(malformed)
    }
}

/// Reads resident memory from `/proc/self/status`.
///
/// # Errors
/// If the file cannot be read or lacks those lines.
pub fn resident() -> io::Result<Resident> {
    proc_text::resident(&status()?).ok_or_else(malformed)
}

/// The size of the main thread's stack, as far as it counts as private address space.
///
/// # Errors
/// If `/proc/self/status` cannot be read.
pub fn main_stack() -> io::Result<u64> {
    Ok(proc_text::main_stack(&status()?))
}

fn status() -> io::Result<String> {
    // The thread's name in it may be any bytes.
    fs::read("/proc/self/status").map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
}

/// glibc's `struct mallinfo2`.
#[repr(C)]
struct Mallinfo2 {
    _arenas_and_counts: [usize; 4],
    in_mapped_blocks: usize,
    _fast_bins: [usize; 2],
    in_use: usize,
    free: usize,
    _trimmable: usize,
}

/// Asks glibc 2.33 or later for its totals. This walks its free lists, so it can take long.
pub fn malloc() -> Option<Malloc> {
    type Function = unsafe extern "C" fn() -> Mallinfo2;
    static MALLINFO2: OnceLock<Option<Function>> = OnceLock::new();
    // Looked up late, so that programs still link and run on other C libraries.
    let function = once(&MALLINFO2, || {
        // SAFETY: the symbol has this signature, and null becomes `None`.
        unsafe {
            let symbol = libc::dlsym(libc::RTLD_DEFAULT, c"mallinfo2".as_ptr());
            std::mem::transmute::<*mut libc::c_void, Option<Function>>(symbol)
        }
    });
    // SAFETY: it takes no arguments, and locks each arena itself.
    let info = unsafe { (*function)?() };
    // SAFETY: an increment of 0 only asks where the main heap ends.
    let heap_end = unsafe { libc::sbrk(0) }.addr();
    Some(Malloc {
        in_use: (info.in_use + info.in_mapped_blocks) as u64,
        free: info.free as u64,
        extent: heap_end.wrapping_add(info.in_mapped_blocks) as u64,
    })
}

/// Whether C's blocks come from the allocator that [`malloc`] asks, and not from a preloaded one.
pub fn c_uses_malloc() -> bool {
    static ANSWER: OnceLock<bool> = OnceLock::new();
    *once(&ANSWER, || {
        let owner = Library::loaded(c"")
            .and_then(|program| exported_at(program.symbol(c"malloc")?.addr().get()));
        owner.is_none_or(|(file, _)| file.ends_with("/libc.so.6"))
    })
}

/// Fills this thread's cache of freed blocks, in a few microseconds.
///
/// glibc counts that cache as in use. Left alone it takes hundreds of iterations to fill, which
/// looks like a leak of a few KiB in each.
pub fn fill_thread_cache() {
    const SIZES: usize = 64;
    let mut blocks = [std::ptr::null_mut(); 16];
    let blocks = &mut blocks[..cached_blocks_per_size()];
    for size in (0..SIZES).map(|class| 24 + 16 * class) {
        // SAFETY: each block is freed once and never used, and null may be freed too.
        unsafe {
            blocks.fill_with(|| libc::malloc(size));
            std::hint::black_box(&*blocks).iter().for_each(|&block| libc::free(block));
        }
    }
}

/// Recent versions of glibc cache more. Too high a guess only costs time.
#[cfg(target_env = "gnu")]
fn cached_blocks_per_size() -> usize {
    // SAFETY: the version is a static C string.
    let version = unsafe { std::ffi::CStr::from_ptr(libc::gnu_get_libc_version()) };
    if version.to_bytes() < b"2.42".as_slice() { 7 } else { 16 }
}

#[cfg(not(target_env = "gnu"))]
fn cached_blocks_per_size() -> usize {
    0
}

pub(crate) fn page_size() -> usize {
    // SAFETY: it has no preconditions.
    usize::try_from(unsafe { libc::sysconf(libc::_SC_PAGESIZE) }).unwrap_or(4096)
}

fn malformed() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "it is not in the kernel's format")
}
