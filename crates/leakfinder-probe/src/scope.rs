//! Who allocates. A scope owns accounts, and says what each stands for.

mod origin;
mod steps;
mod threads;

pub(crate) use origin::Scope;
pub use origin::{Origin, ThreadId};
pub(crate) use steps::Steps;
pub use steps::{Forecast, MAX_STEPS};
pub(crate) use threads::Threads;
pub use threads::busy_threads;
