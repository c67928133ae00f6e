//! Who allocates. A scope owns accounts, and says what each stands for.

mod lanes;
mod open_requests;
mod origin;
mod ring;
mod steps;
mod threads;

pub use lanes::{Entered, Hub, Lane};
pub(crate) use open_requests::OpenRequests;
pub(crate) use origin::Scope;
pub use origin::{Origin, ThreadId};
pub use steps::{Forecast, MAX_STEPS};
pub(crate) use steps::{StepOrigins, Steps};
pub(crate) use threads::Threads;
pub use threads::busy_threads;
