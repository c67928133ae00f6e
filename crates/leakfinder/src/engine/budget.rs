//! Keeps a probe's cost to a share of the run's time.

use std::time::{Duration, Instant};

#[derive(Debug)]
pub(crate) struct Budget {
    /// When the run will have earned all that was spent.
    paid_off: Instant,
    /// What may still be spent without being earned.
    advance: Duration,
    one_in: u32,
}

impl Budget {
    /// Allows `advance` at once, and one part in `one_in` of the time from now on.
    pub(crate) fn new(advance: Duration, one_in: u32) -> Self {
        Self { paid_off: Instant::now(), advance, one_in }
    }

    #[inline]
    pub(crate) fn allows(&self, now: Instant) -> bool {
        now >= self.paid_off
    }

    /// Charges the time since `start`, and returns it.
    pub(crate) fn charge(&mut self, start: Instant) -> Duration {
        let cost = start.elapsed();
        self.paid_off += cost.saturating_sub(self.advance) * self.one_in;
        self.advance = self.advance.saturating_sub(cost);
        cost
    }
}
