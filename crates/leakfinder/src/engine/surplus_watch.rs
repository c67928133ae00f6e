//! Decides when to check for memory that is charged beyond the live blocks, and when to warn of it.

/// A surplus is warned of from this size on, and before that if it would fill memory soon.
const WORTH_A_WARNING: u64 = 256 << 20;
/// "Soon" is within this many times the iterations so far.
const SOON: u64 = 8;

#[derive(Default)]
pub(crate) struct SurplusWatch {
    /// The iteration of the last check, and that of the last reading of the pages.
    pub(crate) checked_at: u64,
    pub(crate) read_at: u64,
    has_warned_of_leak: bool,
    has_warned_of_slack: bool,
}

impl SurplusWatch {
    /// A check is due each time that the run has grown by a quarter.
    pub(crate) fn is_check_due(&self, iteration: u64) -> bool {
        iteration > self.checked_at + self.checked_at / 4
    }

    /// True if the run has gone on for so long that the report needs a new reading of the pages.
    pub(crate) fn is_reading_stale(&self, iteration: u64) -> bool {
        iteration > self.read_at + self.read_at / 16
    }

    /// Returns `true` once for slack and once for a leak: the first time that its `bytes` are worth a warning.
    pub(crate) fn should_warn_once(
        &mut self,
        is_slack: bool,
        bytes: u64,
        iteration: u64,
        iterations_left: Option<u64>,
    ) -> bool {
        let is_due =
            bytes >= WORTH_A_WARNING || iterations_left.is_some_and(|left| left / SOON < iteration);
        let has_warned =
            if is_slack { &mut self.has_warned_of_slack } else { &mut self.has_warned_of_leak };
        is_due && !std::mem::replace(has_warned, true)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn checks_and_readings_get_rarer_as_the_run_grows() {
        let watch = SurplusWatch { checked_at: 160, read_at: 160, ..SurplusWatch::default() };
        assert_eq!([200, 201].map(|now| watch.is_check_due(now)), [false, true]);
        assert_eq!([170, 171].map(|now| watch.is_reading_stale(now)), [false, true]);
    }

    #[test]
    fn a_large_or_pressing_surplus_is_warned_of_once() {
        let mut watch = SurplusWatch::default();
        assert!(!watch.should_warn_once(true, 255 << 20, 100, Some(800)));
        assert!(watch.should_warn_once(true, 1 << 20, 100, Some(799)));
        assert!(!watch.should_warn_once(true, 256 << 20, 100, None));
        assert!(watch.should_warn_once(false, 256 << 20, 100, None));
    }
}
