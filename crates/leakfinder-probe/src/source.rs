//! Where blocks come from. A source counts each birth and death, and reports each failure.

mod book;
pub mod cuda;
mod dying_tensor;
pub(crate) mod failure;
mod foreign;
pub(crate) mod fork;
pub(crate) mod forwarder;
pub(crate) mod heap;
#[cfg(has_hooks)]
mod hook;
#[cfg(has_hooks)]
mod malloc;
#[cfg(has_hooks)]
mod mmap;
#[cfg(has_hooks)]
mod naming;
pub(crate) mod native;
