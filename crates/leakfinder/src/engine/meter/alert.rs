//! Decides when to read the process's gauges, since they take far longer to read than the ledger.

/// For this many iterations after a sharp rise to a new high, the gauges are read each time.
const ALERT_ITERATIONS: u64 = 16;

pub(super) struct Alert {
    /// The ledger's level after the latest iteration, and the highest after any sharp rise.
    level: i64,
    high: i64,
    /// The first iteration after the alert.
    until: u64,
}

impl Alert {
    pub(super) fn new(level: i64) -> Self {
        Self { level, high: level, until: 0 }
    }

    /// Takes the ledger's level after an iteration, and returns whether it rose by `sharp_rise` or more.
    #[inline]
    pub(super) fn ledger_was_read(&mut self, iteration: u64, level: i64, sharp_rise: i64) -> bool {
        let is_sharp = level - std::mem::replace(&mut self.level, level) >= sharp_rise;
        if is_sharp && level > self.high {
            (self.high, self.until) = (level, iteration + ALERT_ITERATIONS);
        }
        is_sharp
    }

    /// True during an alert, and whenever the run's length has doubled. `ended` iterations have ended
    /// now, and `ended_before` had at the last call.
    #[inline]
    pub(super) fn wants_gauges(&self, ended_before: u64, ended: u64) -> bool {
        ended <= self.until || ended.checked_ilog2() > ended_before.checked_ilog2()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The iterations of the first hundred after which the gauges are read, where a rise of 10 is sharp.
    fn read_after(level: impl Fn(u64) -> i64) -> Vec<u64> {
        let mut alert = Alert::new(0);
        let is_read = |&iteration: &u64| {
            alert.ledger_was_read(iteration, level(iteration), 10);
            alert.wants_gauges(iteration, iteration + 1)
        };
        (0..100).filter(is_read).collect()
    }

    #[test]
    fn slow_growth_is_read_only_when_the_run_has_doubled() {
        assert_eq!(read_after(|iteration| 9 * iteration as i64), [0, 1, 3, 7, 15, 31, 63]);
        // A server's requests may pass a power of two between two calls.
        assert!(Alert::new(0).wants_gauges(60, 70));
    }

    #[test]
    fn a_sharp_rise_is_followed_closely_only_if_it_makes_a_new_high() {
        let read = read_after(|iteration| if [40, 80].contains(&iteration) { 10 } else { 0 });
        assert_eq!(read[6..], Vec::from_iter((40..56).chain([63])));
    }
}
