//! The hooks of `mmap` and its kin. A mapping is a block, though any part of it may be unmapped.

use std::collections::BTreeMap;
use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;
use std::ops::Range;

use leakfinder_recording::Memory;
use libc::{MAP_FAILED, off_t};

use super::foreign;
use super::hook::{hooks, keeping_errno};
use super::malloc::is_counted;
use crate::blocks::foreign::{Backing, MAPPING_LENGTHS, RESERVATION_LENGTHS};
use crate::os;
use crate::os::lock::Lock;
use crate::own::OwnMemory;

type Start = *mut c_void;
type Lengths = Lock<BTreeMap<usize, usize>>;

hooks! {
    static HOOKS;
    fn mmap(at: Start, len: usize, access: c_int, flags: c_int, file: c_int, offset: off_t) -> Start =
        |real| mapped(real(at, len, access, flags, file, offset), len, access, flags, file);
    fn mmap64(at: Start, len: usize, access: c_int, flags: c_int, file: c_int, offset: off_t) -> Start =
        |real| mapped(real(at, len, access, flags, file, offset), len, access, flags, file);
    fn munmap(start: Start, len: usize) -> c_int = |real| {
        if is_counted() {
            unmapping(start.addr(), len);
            unreserving(start.addr(), len);
        }
        real(start, len)
    };
    fn mprotect(start: Start, len: usize, access: c_int) -> c_int = |real| {
        let status = real(start, len, access);
        if status == 0 && is_counted() {
            keeping_errno(|| protected(start.addr(), len, access));
        }
        status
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
            } else if flags & libc::MAP_ANONYMOUS != 0 && flags & libc::MAP_STACK == 0 {
                reserve(start.addr(), len);
            }
        });
    }
    start
}

/// A part of a reservation is a block while it can be written to.
fn protected(start: usize, len: usize, access: c_int) {
    if len > 0 && is_reserved(start, len) {
        unmapping(start, len);
        if access & libc::PROT_WRITE != 0 {
            count(start, len);
        }
    }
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
    foreign::born(Memory::Mapped, start, len.next_multiple_of(os::page_size()), Backing::Plain);
    remember(&MAPPING_LENGTHS, start, len);
}

fn remember(lengths: &Lengths, start: usize, len: usize) {
    let _own = OwnMemory::enter();
    lengths.lock().insert(!start, len.next_multiple_of(os::page_size()));
}

/// Ends the mappings that overlap a range, and counts the rest of each as a new one. Returns whether
/// there were any.
fn unmapping(start: usize, len: usize) -> bool {
    let mut was_counted = false;
    while let Some((old_start, rest)) = take_overlap(&MAPPING_LENGTHS, start, len) {
        foreign::dying(old_start);
        rest.for_each(|part| count(part.start, part.len()));
        was_counted = true;
    }
    was_counted
}

/// A pool may give a part back by mapping it anew, which leaves its reservation in one piece.
fn reserve(start: usize, len: usize) {
    if !is_reserved(start, len) {
        unreserving(start, len);
        remember(&RESERVATION_LENGTHS, start, len);
    }
}

fn is_reserved(start: usize, len: usize) -> bool {
    let (_own, lengths) = (OwnMemory::enter(), RESERVATION_LENGTHS.lock());
    lengths.range(!start..).next().is_some_and(|(&key, &whole)| !key + whole >= start + len)
}

fn unreserving(start: usize, len: usize) {
    while let Some((_, rest)) = take_overlap(&RESERVATION_LENGTHS, start, len) {
        rest.for_each(|part| remember(&RESERVATION_LENGTHS, part.start, part.len()));
    }
}

/// Removes one mapping that overlaps a range. Gives its start, and its parts outside that range.
fn take_overlap(
    lengths: &Lengths,
    start: usize,
    len: usize,
) -> Option<(usize, impl Iterator<Item = Range<usize>> + use<>)> {
    let page = os::page_size();
    // The kernel refuses any other range.
    let end = start.checked_add(len.checked_next_multiple_of(page)?);
    let end = end.filter(|&end| end > start && start.is_multiple_of(page))?;
    let (_own, mut lengths) = (OwnMemory::enter(), lengths.lock());
    let (&key, &len) =
        lengths.range(!(end - 1)..).next().filter(|&(&key, &len)| !key + len > start)?;
    lengths.remove(&key);
    let rest = [!key..start, end..!key + len].into_iter().filter(|part| !part.is_empty());
    Some((!key, rest))
}
