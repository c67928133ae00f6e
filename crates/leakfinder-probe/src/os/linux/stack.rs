//! The bounds of a thread's stack, and a stack of the finder's own for threads that have little.

#[cfg_attr(
    not(all(target_env = "gnu", any(target_arch = "x86_64", target_arch = "aarch64"))),
    path = "stack/no_switch.rs"
)]
mod switch;

use std::cell::Cell;
use std::hint::black_box;
use std::mem::MaybeUninit;
use std::ops::Range;
use std::ptr;

use super::mapping::Mapping;

/// The most that the finder's work takes, in a debug build, with a margin.
const NEEDED: usize = 256 * 1024;
/// Without a limit the main thread's stack reaches to the next mapping, and others may come between.
const LARGEST: usize = 1 << 30;

thread_local! {
    static BOUNDS: Cell<Option<(usize, usize)>> = const { Cell::new(None) };
}

/// Runs `work` with the bounds of the stack unknown, unless they are known already.
#[cfg(has_hooks)]
#[inline]
pub(crate) fn without_asking_for_bounds<T>(work: impl FnOnce() -> T) -> T {
    let known = BOUNDS.get();
    BOUNDS.set(known.or(Some((0, 0))));
    let result = work();
    BOUNDS.set(known);
    result
}

/// The stack that this thread was given. It may be running on another, as in a coroutine.
#[inline]
pub(crate) fn stack_bounds() -> Option<Range<usize>> {
    let (start, end) = BOUNDS.get().unwrap_or_else(ask_bounds);
    (start < end).then_some(start..end)
}

#[cold]
fn ask_bounds() -> (usize, usize) {
    let (mut attributes, mut start, mut size) = (MaybeUninit::uninit(), ptr::null_mut(), 0);
    // SAFETY: the attributes are read and destroyed only if they were filled in.
    unsafe {
        if libc::pthread_getattr_np(libc::pthread_self(), attributes.as_mut_ptr()) == 0 {
            libc::pthread_attr_getstack(attributes.as_ptr(), &mut start, &mut size);
            libc::pthread_attr_destroy(attributes.as_mut_ptr());
        }
    }
    let end = start.addr() + size;
    BOUNDS.set(Some((end - size.min(LARGEST), end)));
    (end - size.min(LARGEST), end)
}

/// The bytes below the caller's frame, if it is on the thread's own stack.
#[inline]
pub(crate) fn stack_left() -> Option<usize> {
    let marker = 0_u8;
    let pointer = ptr::from_ref(black_box(&marker)).addr();
    stack_bounds().filter(|bounds| bounds.contains(&pointer)).map(|bounds| pointer - bounds.start)
}

/// A stack for the finder's work, mapped when a thread first has too little of its own.
#[derive(Debug, Default)]
pub struct SpareStack(Option<Mapping>);

impl SpareStack {
    /// Runs `work`, which must not unwind, and returns `false` if there is no stack for that.
    #[inline]
    pub fn run(&mut self, work: &mut dyn FnMut()) -> bool {
        if stack_left().is_none_or(|left| left < NEEDED) {
            return switch::run_on(&mut self.0, 2 * NEEDED, work);
        }
        work();
        true
    }
}
