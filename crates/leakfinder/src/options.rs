//! The options of a finder.

use std::path::PathBuf;
use std::time::Duration;

use leakfinder_recording::{Bound, BoundAt, Run};

use crate::caller::Caller;

/// The clock whose ticks are the iterations.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Ticks {
    pub(crate) period: Duration,
    /// The line that asked for it. It tells the finder which code is the user's.
    pub(crate) caller: Caller,
}

#[derive(Clone, Debug)]
pub(crate) struct Options {
    pub(crate) tolerance: Option<u64>,
    pub(crate) predict_every: u64,
    pub(crate) verbose: bool,
    pub(crate) bounds: Vec<Bound>,
    pub(crate) bounds_at: Vec<BoundAt>,
    pub(crate) census: bool,
    pub(crate) record_to: Option<PathBuf>,
    pub(crate) bisect: bool,
    /// Whether `leakfinder bisect` started the process, which then ends with the search.
    pub(crate) exit_after_bisection: bool,
    pub(crate) this_thread_only: bool,
    pub(crate) low_memory_within: Option<u64>,
    pub(crate) warn: bool,
    pub(crate) rank: Option<u32>,
    pub(crate) ticks: Option<Ticks>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            tolerance: None,
            predict_every: 20,
            verbose: false,
            bounds: Vec::new(),
            bounds_at: Vec::new(),
            census: false,
            record_to: None,
            bisect: false,
            exit_after_bisection: false,
            this_thread_only: false,
            low_memory_within: None,
            warn: true,
            rank: None,
            ticks: None,
        }
    }
}

impl Options {
    #[cfg_attr(feature = "off", allow(dead_code))]
    pub(crate) fn tolerance(&self) -> u64 {
        self.tolerance.unwrap_or(Run::DEFAULT_TOLERANCE)
    }

    /// The options as the environment changes them, unless it turns the finder off.
    pub(crate) fn with_environment(mut self) -> Option<Self> {
        let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty());
        self.record_to = variable("LEAKFINDER_OUT").map(PathBuf::from).or(self.record_to);
        self.exit_after_bisection = variable("LEAKFINDER_BISECT").is_some_and(|value| value != "0");
        self.bisect |= self.exit_after_bisection;
        variable("LEAKFINDER")
            .is_none_or(|value| !value.eq_ignore_ascii_case("off"))
            .then_some(self)
    }
}
