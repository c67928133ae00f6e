//! Facts about the process and thread. None of this allocates, so the allocator may ask.

use std::ffi::CStr;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;

use crate::os::types::THREAD_NAME_LEN;

/// Has functions called before each fork, and after it in the parent and in the child.
#[cold]
pub(crate) fn around_each_fork([before, in_parent, in_child]: [unsafe extern "C" fn(); 3]) {
    // SAFETY: the C library calls each just where it expects to be called.
    unsafe { libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child)) };
}

/// Whether `LEAKFINDER=off`. `std::env` would allocate under a lock that the caller may hold.
#[inline]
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

/// The soft limits on all address space and on its private, writable part.
pub(super) fn space_limits() -> [Option<u64>; 2] {
    [libc::RLIMIT_AS, libc::RLIMIT_DATA].map(|resource| {
        let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
        // SAFETY: the pointer is to a live `rlimit`.
        let is_known = unsafe { libc::getrlimit(resource, &mut limit) } == 0;
        #[allow(clippy::useless_conversion, reason = "it has 32 bits on some systems")]
        (is_known && limit.rlim_cur != libc::RLIM_INFINITY).then(|| limit.rlim_cur.into())
    })
}

/// The lower of the limits on address space.
pub(crate) fn space_limit() -> Option<u64> {
    space_limits().into_iter().flatten().min()
}

/// The width of the terminal that stderr goes to, if it goes to one.
pub fn terminal_columns() -> Option<usize> {
    let mut size = libc::winsize { ws_row: 0, ws_col: 0, ws_xpixel: 0, ws_ypixel: 0 };
    // SAFETY: this request fills in a `winsize`, and nothing else.
    let is_known =
        unsafe { libc::ioctl(libc::STDERR_FILENO, libc::TIOCGWINSZ, &raw mut size) } == 0;
    (is_known && size.ws_col > 0).then_some(size.ws_col.into())
}
