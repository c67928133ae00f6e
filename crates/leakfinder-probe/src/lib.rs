//! The allocator, ledger, heap scan and counters of leakfinder.
//!
//! All of leakfinder's `unsafe` code lives here. This crate measures and knows no verdicts. It is
//! a part of [`leakfinder`](https://docs.rs/leakfinder), and only [`Allocator`] is meant for users.

#![allow(unsafe_code)]

mod blocks;
mod candle;
mod ledger;
pub mod os;
mod own;
mod prefetch;
pub mod scan;
mod source;
mod stack;
pub mod symbols;

pub use blocks::{Address, LiveBlock, heap_block, live_blocks};
pub use ledger::amount::Amount;
pub use ledger::peak::{Course, High, PeakPart, PeakWatch};
pub use ledger::scope::{Entered, Forecast, Hub, Lane, MAX_STEPS, Origin, ThreadId, busy_threads};
pub use ledger::{Births, Ledger, Reading, held_by_requests, ledger_tables, live};
pub use os::lock::once;
pub use own::{
    OwnMemory, allocator_installed, has_lost_records, own_in_allocator, own_memory,
    own_memory_ran_short, own_room, reserve,
};
pub use scan::spare::{Marked, resident_bytes};
pub use scan::tripwire::{Store, Tripwire};
pub use source::cuda;
pub use source::failure::{Failure, on_failure};
pub use source::fork::{forks, watch_forks};
pub use source::forwarder::Forwarder;
pub use source::heap::{Allocator, rust_uses_malloc};
pub use source::native::{NoHooks, hook_native_libraries};
pub use stack::{SiteId, scrub_stack, sites_are_full};
