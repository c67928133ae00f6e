//! The allocator, ledger, heap scan and counters of leakfinder.
//!
//! All of leakfinder's `unsafe` code lives here. This crate measures and knows no verdicts. It is
//! a part of [`leakfinder`](https://docs.rs/leakfinder), and only [`Allocator`] is meant for users.

#![allow(unsafe_code)]

mod accounting;
mod allocator;
mod arena;
mod book;
mod capture;
pub mod cuda;
mod large;
mod ledger;
mod novelty;
pub mod os;
mod own;
mod registry;
pub mod scan;
mod slot;
mod stack;
mod tag;

pub use allocator::Allocator;
pub use capture::Capture;
pub use ledger::{
    Amount, Forecast, Ledger, MAX_STEPS, Origin, ThreadId, busy_threads, ledger_tables, threads,
};
pub use own::{OwnMemory, allocator_installed, own_in_allocator, own_memory};
pub use registry::{Address, LiveBlock, traced_blocks};
pub use stack::{RawFrame, StackId, release_symbols, resolve, scrub_stack};

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Locks without regard to poison: no probe may panic in the program that it watches.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
