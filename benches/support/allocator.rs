//! A global allocator that is chosen when the process starts.
//!
//! Both sides of a comparison then run the same machine code for the model, and the bare side has
//! nothing of leakfinder's between it and `malloc`.

#![allow(unsafe_code, reason = "a global allocator cannot be written without it")]

use std::alloc::{GlobalAlloc, Layout, System};
use std::ffi::CStr;
use std::sync::OnceLock;

use leakfinder::Allocator;
#[cfg(feature = "bench-allocators")]
use {mimalloc::MiMalloc, tikv_jemallocator::Jemalloc};

/// The environment variable whose one byte is a [`Choice`].
pub(crate) const VARIABLE: &CStr = c"BENCH_ALLOCATOR";

/// An allocator, named by a letter: a capital one stands for leakfinder's around it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub(crate) struct Choice(pub(crate) u8);

impl Choice {
    pub(crate) const SYSTEM: Self = Self(b's');
    pub(crate) const JEMALLOC: Self = Self(b'j');
    pub(crate) const MIMALLOC: Self = Self(b'm');
    pub(crate) const DHAT: Self = Self(b'd');

    pub(crate) const fn watched(self) -> Self {
        Self(self.0.to_ascii_uppercase())
    }

    pub(crate) fn is_watched(self) -> bool {
        self.0.is_ascii_uppercase()
    }
}

/// The allocator of this process. Each is reached by one indirect jump, and saves its own registers.
#[inline]
fn chosen() -> &'static (dyn GlobalAlloc + Sync) {
    static CHOSEN: OnceLock<&(dyn GlobalAlloc + Sync)> = OnceLock::new();
    *CHOSEN.get_or_init(|| {
        // SAFETY: the name ends in a zero, no benchmark changes its own environment, and a value
        // that is not null has at least one byte. `std::env` would allocate.
        let letter = unsafe { libc::getenv(VARIABLE.as_ptr()).cast::<u8>().as_ref() };
        match letter.map_or(Choice::SYSTEM, |&letter| Choice(letter)) {
            choice if choice == Choice::SYSTEM.watched() => &const { Allocator::system() },
            #[cfg(feature = "bench-allocators")]
            Choice::JEMALLOC => &Jemalloc,
            #[cfg(feature = "bench-allocators")]
            choice if choice == Choice::JEMALLOC.watched() => &const { Allocator::new(Jemalloc) },
            #[cfg(feature = "bench-allocators")]
            Choice::MIMALLOC => &MiMalloc,
            #[cfg(feature = "bench-allocators")]
            choice if choice == Choice::MIMALLOC.watched() => &const { Allocator::new(MiMalloc) },
            #[cfg(feature = "bench-profilers")]
            Choice::DHAT => &dhat::Alloc,
            _ => &System,
        }
    })
}

/// Forwards to the allocator that [`VARIABLE`] names.
pub(crate) struct Chosen;

// SAFETY: the choice never changes, so one allocator gets every call, with its arguments unchanged.
unsafe impl GlobalAlloc for Chosen {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises are passed on.
        unsafe { chosen().alloc(layout) }
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises are passed on.
        unsafe { chosen().alloc_zeroed(layout) }
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller's promises are passed on.
        unsafe { chosen().realloc(block, layout, size) }
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller's promises are passed on.
        unsafe { chosen().dealloc(block, layout) }
    }
}
