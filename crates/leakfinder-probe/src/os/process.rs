//! Facts about the process and thread. None of this allocates, so the allocator may ask.

use std::ffi::CStr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU8};

use super::THREAD_NAME_LEN;

static FORKED: AtomicBool = AtomicBool::new(false);
static WATCHES_FORKS: AtomicBool = AtomicBool::new(false);

/// Whether this is a child of `fork`, in which locks may be held by threads that no longer exist.
///
/// Its first call comes before any lock is taken.
#[inline]
pub fn forked() -> bool {
    if !WATCHES_FORKS.load(Relaxed) {
        watch_forks();
    }
    FORKED.load(Relaxed)
}

#[cold]
fn watch_forks() {
    extern "C" fn in_child() {
        FORKED.store(true, Relaxed);
    }
    if !WATCHES_FORKS.swap(true, Relaxed) {
        // SAFETY: the handler only stores to an atomic.
        unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
    }
}

/// Whether `LEAKFINDER=off`. `std::env` would allocate under a lock that the caller may hold.
pub(crate) fn switched_off() -> bool {
    const UNKNOWN: u8 = 2;
    static OFF: AtomicU8 = AtomicU8::new(UNKNOWN);
    if OFF.load(Relaxed) == UNKNOWN {
        // SAFETY: the result is null or a C string. Whoever changes the environment has to rule
        // out readers on other threads.
        let off = unsafe {
            let value = libc::getenv(c"LEAKFINDER".as_ptr());
            !value.is_null() && CStr::from_ptr(value).to_bytes().eq_ignore_ascii_case(b"off")
        };
        OFF.store(u8::from(off), Relaxed);
    }
    OFF.load(Relaxed) == 1
}

pub(crate) fn thread_name() -> [u8; THREAD_NAME_LEN] {
    let mut name = [0; THREAD_NAME_LEN];
    // SAFETY: the kernel writes at most 16 bytes.
    unsafe { libc::prctl(libc::PR_GET_NAME, name.as_mut_ptr()) };
    name
}

/// A number that two threads share only if one has taken over the other's stack.
pub(crate) fn thread_token() -> Option<usize> {
    // SAFETY: it has no preconditions.
    Some(unsafe { libc::pthread_self() } as usize)
}

/// Whether code lies in the shared C library.
pub(crate) fn is_in_c_library(address: usize) -> bool {
    // SAFETY: all zeroes is a valid `Dl_info`. The address is only compared, and the name that
    // comes back is null or a C string.
    let path = unsafe {
        let mut object: libc::Dl_info = std::mem::zeroed();
        let found = libc::dladdr(std::ptr::without_provenance(address), &mut object) != 0;
        (found && !object.dli_fname.is_null()).then(|| CStr::from_ptr(object.dli_fname))
    };
    path.is_some_and(|path| path.to_bytes().ends_with(b"/libc.so.6"))
}
