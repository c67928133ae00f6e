//! The hooks of `malloc` and its kin. Most of the C library calls those too.

pub(super) mod in_libc;
pub(super) mod operators;

use std::ffi::{c_int, c_void};

use leakfinder_recording::Memory;

use super::foreign;
use super::hook::{hooks, keeping_errno};
use crate::blocks::foreign::Backing;
use crate::os::bypass::{is_unhooked, unhooked};
use crate::own::OwnMemory;
use crate::scan::WIPED;

type Block = *mut c_void;

hooks! {
    static HOOKS;
    fn malloc(size: usize) -> Block = |real| fresh(size, move || real(size));
    fn aligned_alloc(align: usize, size: usize) -> Block = |real| fresh(size, move || real(align, size));
    fn memalign(align: usize, size: usize) -> Block = |real| fresh(size, move || real(align, size));
    fn valloc(size: usize) -> Block = |real| fresh(size, move || real(size));
    fn calloc(count: usize, size: usize) -> Block = |real| fresh(count.wrapping_mul(size), move || real(count, size));
    fn posix_memalign(block: *mut Block, align: usize, size: usize) -> c_int = |real| {
        let mut status = 0;
        fresh(size, || {
            status = real(block, align, size);
            if status == 0 { block.read() } else { std::ptr::null_mut() }
        });
        status
    };
    fn realloc(block: Block, size: usize) -> Block = |real| resize(block, size, || real(block, size));
    fn free(block: Block) -> () = |real| {
        if is_counted() { free_counted(block, real) } else { real(block) }
    };
}

/// Whether this thread's call is C's, and neither the finder's nor that of Rust's allocator.
#[inline]
pub(super) fn is_counted() -> bool {
    !is_unhooked() && !OwnMemory::is_entered()
}

/// # Safety
/// `allocate` gives null, or a new block of `size` whose bytes may all be zero.
#[inline]
unsafe fn fresh(size: usize, allocate: impl FnOnce() -> Block) -> Block {
    // SAFETY: passed on to the caller.
    if is_counted() { unsafe { fresh_counted(size, allocate) } } else { allocate() }
}

/// Each of Rust's blocks passes the hooks too. With the counting out of line, those only jump on.
///
/// # Safety
/// As for [`fresh`].
#[inline(never)]
unsafe fn fresh_counted(size: usize, allocate: impl FnOnce() -> Block) -> Block {
    let block = unhooked(allocate);
    if count(block, size) {
        // SAFETY: passed on to the caller. A scan would take stale pointers for real ones.
        unsafe { block.cast::<u8>().write_bytes(0, size.min(WIPED)) };
    }
    block
}

/// # Safety
/// As for `free`, which `real` is.
#[inline(never)]
unsafe extern "C" fn free_counted(block: Block, real: unsafe extern "C" fn(Block)) {
    if !block.is_null() {
        foreign::dying(block.addr());
    }
    // SAFETY: passed on to the caller.
    unsafe { real(block) }
}

#[inline]
fn resize(block: Block, size: usize, reallocate: impl FnOnce() -> Block) -> Block {
    if !is_counted() {
        return reallocate();
    }
    let old = foreign::dying(block.addr());
    let moved = unhooked(reallocate);
    match old {
        Some(old) if moved.is_null() && size > 0 => count(block, old.size),
        _ => count(moved, size),
    };
    moved
}

#[inline(never)]
fn count(block: Block, size: usize) -> bool {
    !block.is_null()
        && keeping_errno(|| foreign::born(Memory::Native, block.addr(), size, Backing::Plain))
}
