//! Where blocks come from. A source counts each birth and death, and reports each failure.

mod book;
pub mod cuda;
pub(crate) mod heap;
