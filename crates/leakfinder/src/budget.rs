//! Keeps a probe's cost to a share of the run's time.

use std::time::{Duration, Instant};

#[derive(Debug)]
pub(crate) struct Budget {
    start: Instant,
    spent: Duration,
    advance: Duration,
    one_in: u32,
}

impl Budget {
    /// Allows `advance` at once, and one part in `one_in` of the time from now on.
    pub(crate) fn new(advance: Duration, one_in: u32) -> Self {
        Self { start: Instant::now(), spent: Duration::ZERO, advance, one_in }
    }

    pub(crate) fn allows(&self, now: Instant) -> bool {
        self.spent <= self.advance + now.saturating_duration_since(self.start) / self.one_in
    }

    /// Charges the time since `start`, and returns it.
    pub(crate) fn charge(&mut self, start: Instant) -> Duration {
        let cost = start.elapsed();
        self.spent += cost;
        cost
    }
}
