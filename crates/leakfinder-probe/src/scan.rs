//! Reads the program's memory: the pointers between blocks, and how collections are being filled.
//!
//! Memory is only ever copied by the kernel: reading padding is undefined in Rust, and another
//! thread may free a block at any moment.

mod heads;
mod index;
mod links;
mod pages;
pub(crate) mod spare;
mod sweep;
mod tensors;
pub(crate) mod tripwire;

pub use self::heads::Head;
pub use self::links::{Links, links};
pub use self::pages::{BLOCK_OVERHEAD, LARGEST_ASKED, pages, pins};
pub use self::sweep::{Sweep, sweep};

/// This much of a new block is zeroed, since a scan would take stale words in it for pointers.
/// A larger block is more likely data, and the analysis has to tell stale words anyway.
pub(crate) const WIPED: usize = 16 * 1024;
