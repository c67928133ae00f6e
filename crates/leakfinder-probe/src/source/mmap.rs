//! The hooks of `mmap` and its kin. A mapping is a block, though any part of it may be unmapped.

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;

use leakfinder_recording::Memory;
use libc::{MAP_FAILED, off_t};

use super::foreign;
use super::hook::{hooks, keeping_errno};
use super::malloc::is_counted;
use crate::blocks::foreign::{Backing, MAPPING_LENGTHS};
use crate::os;
use crate::own::OwnMemory;

type Start = *mut c_void;

hooks! {
    static HOOKS;
    fn mmap(at: Start, len: usize, access: c_int, flags: c_int, file: c_int, offset: off_t) -> Start =
        |real| mapped(real(at, len, access, flags, file, offset), len, access, flags, file);
    fn mmap64(at: Start, len: usize, access: c_int, flags: c_int, file: c_int, offset: off_t) -> Start =
        |real| mapped(real(at, len, access, flags, file, offset), len, access, flags, file);
    fn munmap(start: Start, len: usize) -> c_int = |real| {
        if is_counted() {
            unmapping(start.addr(), len);
        }
        real(start, len)
    };
    // Its last argument is variadic, which these processors pass like any other.
    fn mremap(start: Start, len: usize, new_len: usize, flags: c_int, to: Start) -> Start = |real| {
        let was_counted = is_counted() && unmapping(start.addr(), len);
        let moved = real(start, len, new_len, flags, to);
        let (now, len) = if moved == MAP_FAILED { (start, len) } else { (moved, new_len) };
        if was_counted {
            keeping_errno(|| count(now.addr(), len));
        }
        moved
    };
}

fn mapped(start: Start, len: usize, access: c_int, flags: c_int, file: c_int) -> Start {
    if start != MAP_FAILED && is_counted() {
        keeping_errno(|| {
            // A fixed mapping replaces what was there.
            unmapping(start.addr(), len);
            if takes_memory(access, flags, file) {
                count(start.addr(), len);
            }
        });
    }
    start
}

/// The counter has the same rule, so that what is counted here can be taken off it. Stacks are left
/// to the counter, which also has those that the C library maps past any hook.
fn takes_memory(access: c_int, flags: c_int, file: c_int) -> bool {
    let (is_writable, is_shared) = (access & libc::PROT_WRITE != 0, flags & libc::MAP_SHARED != 0);
    if flags & libc::MAP_ANONYMOUS != 0 {
        return (is_writable || is_shared) && flags & libc::MAP_STACK == 0;
    }
    let mut status = MaybeUninit::uninit();
    // SAFETY: the status is read only if it was filled in. Only a file in memory has seals to ask for.
    unsafe {
        let is_file = libc::fstat(file, status.as_mut_ptr()) == 0
            && status.assume_init().st_mode & libc::S_IFMT == libc::S_IFREG;
        is_file && (is_writable || (is_shared && libc::fcntl(file, libc::F_GET_SEALS) >= 0))
    }
}

fn count(start: usize, len: usize) {
    let len = len.next_multiple_of(os::page_size());
    foreign::born(Memory::Mapped, start, len, Backing::Plain);
    let _own = OwnMemory::enter();
    MAPPING_LENGTHS.lock().insert(!start, len);
}

/// Ends the mappings that overlap a range, and counts the rest of each as a new one. Returns whether
/// there were any.
fn unmapping(start: usize, len: usize) -> bool {
    let page = os::page_size();
    // The kernel refuses any other range.
    let end = len.checked_next_multiple_of(page).and_then(|len| start.checked_add(len));
    let Some(end) = end.filter(|&end| end > start && start.is_multiple_of(page)) else {
        return false;
    };
    let take_last = || {
        let (_own, mut lengths) = (OwnMemory::enter(), MAPPING_LENGTHS.lock());
        let (&key, &len) =
            lengths.range(!(end - 1)..).next().filter(|&(&key, &len)| !key + len > start)?;
        lengths.remove(&key).map(|_| !key..!key + len)
    };
    let mut was_counted = false;
    while let Some(old) = take_last() {
        foreign::dying(old.start);
        let rest = [old.start..start, end..old.end].into_iter().filter(|part| !part.is_empty());
        rest.for_each(|part| count(part.start, part.len()));
        was_counted = true;
    }
    was_counted
}
