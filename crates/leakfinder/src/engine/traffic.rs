//! What requests have in common: their lanes, the names of their steps, and the ledger's clock.
//!
//! Its lock is never held while the user's code runs. A request that has ended is only put in a
//! channel. It is *settled* by the next request that starts, or else by the finder's own thread: its
//! lane is closed, and the ledger is read. What was measured is then queued until the session takes it.

mod catalog;
mod family;
mod queue;
pub(crate) mod running;
mod shared;
mod work;

pub(crate) use self::catalog::{Ending, Sort};
pub(crate) use self::family::{Handoff, Parent};
pub(crate) use self::queue::Ended;
pub(crate) use self::shared::Traffic;
pub(crate) use self::work::Work;
