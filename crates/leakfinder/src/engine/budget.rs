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

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[test]
    fn a_cost_within_the_advance_only_uses_that_up() {
        let mut budget = Budget::new(Duration::MAX, 100);
        let made = budget.paid_off;
        let cost = budget.charge(Instant::now() - SECOND);
        assert!(budget.allows(made));
        assert_eq!(budget.advance, Duration::MAX - cost);
    }

    #[test]
    fn what_exceeds_the_advance_must_be_earned_before_more_is_allowed() {
        let mut budget = Budget::new(SECOND, 100);
        let made = budget.paid_off;
        let costs = [(); 2].map(|()| budget.charge(Instant::now() - 2 * SECOND));
        let earned = made + (costs[0] + costs[1] - SECOND) * 100;
        assert!(!budget.allows(earned - Duration::from_micros(1)));
        assert!(budget.allows(earned));
    }
}
