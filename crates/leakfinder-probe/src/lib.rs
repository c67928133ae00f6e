//! The allocator, ledger, heap scan and counters of leakfinder.
//!
//! All of leakfinder's `unsafe` code lives here. This crate measures and knows no verdicts. It is
//! a part of [`leakfinder`](https://docs.rs/leakfinder), and only [`Allocator`] is meant for users.

#![allow(unsafe_code)]

mod account;
mod ages;
mod amount;
mod arena;
mod atomic;
mod bins;
mod bypass;
mod capture;
mod displaced;
mod failure;
mod fork;
mod forwarder;
mod gate;
mod large;
mod ledger;
mod lock;
mod novelty;
pub mod os;
mod own;
mod peak;
mod registry;
pub mod reserve;
pub mod scan;
mod scope;
mod slot;
mod source;
mod spare;
mod stack;
pub mod symbols;
mod table;
mod tag;
mod thread;
mod tripwire;

pub use amount::Amount;
pub use capture::{Capture, EndlessCapture, scrub_stack};
pub use failure::{Failure, on_failure};
pub use fork::forks;
pub use forwarder::Forwarder;
pub use ledger::{Births, Ledger, Reading, binned_bytes, ledger_tables, live};
pub use lock::once;
pub use novelty::RESERVATION;
pub use own::{
    OwnMemory, allocator_installed, own_in_allocator, own_memory, own_memory_ran_short, own_room,
};
pub use peak::{Course, High, PeakBlock, PeakWatch};
pub use registry::{Address, LiveBlock, listed_blocks};
pub use scope::{Entered, Forecast, Hub, Lane, MAX_STEPS, Origin, ThreadId, busy_threads};
pub use source::cuda;
pub use source::heap::{Allocator, rust_uses_malloc};
pub use source::native::{Hooked, NativeHooks, NoHooks};
pub use spare::{Marked, resident_bytes};
pub use stack::{StackId, stacks_are_full};
pub use tripwire::{Bracket, Tripwire};
