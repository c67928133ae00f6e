//! A cheap look at each account, so that a clean loop is seldom tested for growth.

use leakfinder_analysis::{MIN_ITERATIONS, trend};
use leakfinder_recording::Recording;

/// Steady growth is traced for at least so many iterations after each new high.
const FOLLOW: u64 = 3;
/// Rarer rises than this are not worth tracing on a hunch.
const RAREST: u64 = 400;

pub(super) struct Screen {
    tolerance: u64,
    accounts: Vec<Levels>,
    hunch: Option<u64>,
}

#[derive(Clone, Copy, Default)]
struct Levels {
    /// The lowest level since the last look, that before it, and the highest of those.
    low: Option<i64>,
    previous_low: Option<i64>,
    highest_low: Option<i64>,
    /// The highest level, and the iteration at which it last rose by enough to be a leak.
    high: i64,
    rose_at: Option<u64>,
    is_rising: bool,
}

impl Screen {
    pub(super) fn new(tolerance: u64) -> Self {
        Self { tolerance, accounts: Vec::new(), hunch: None }
    }

    pub(super) fn sample_added(&mut self, recording: &Recording) {
        let Some(sample) = recording.samples.last() else { return };
        self.accounts.resize(sample.levels.len(), Levels::default());
        let accounts = self.accounts.iter_mut().zip(&sample.levels).zip(&recording.accounts);
        for ((levels, level), account) in accounts {
            let Some(level) = level.map(|level| level.last) else { continue };
            levels.low = Some(levels.low.map_or(level, |low| low.min(level)));
            let rise = level - levels.high;
            levels.high = levels.high.max(level);
            // The first iteration builds what is built once, and known growth gets a search.
            if rise > 0 && account.step.is_some() && sample.first > 0 && !levels.is_rising {
                let gap = levels.rose_at.map(|at| sample.first - at);
                if 2 * rise as u64 >= self.tolerance.saturating_mul(gap.unwrap_or(1).min(RAREST)) {
                    levels.rose_at = Some(sample.first);
                    let hunch = gap.filter(|&gap| gap <= RAREST).map(|gap| (2 * gap).max(FOLLOW));
                    self.hunch = self.hunch.max(hunch);
                }
            }
        }
    }

    pub(super) fn take_hunch(&mut self) -> Option<u64> {
        self.hunch.take()
    }

    /// Returns whether an account has begun to rise. Only one whose lows rise is worth a test.
    pub(super) fn look(&mut self, recording: &Recording, affordable: bool) -> bool {
        let is_early = recording.sampled_iterations() < 3 * MIN_ITERATIONS;
        let mut has_news = false;
        for (account, levels) in self.accounts.iter_mut().enumerate() {
            let Some(low) = levels.low.take() else { continue };
            let rose = levels.previous_low.replace(low).is_none_or(|previous| low > previous);
            let is_record =
                levels.highest_low < Some(low) && recording.accounts[account].step.is_some();
            levels.highest_low = levels.highest_low.max(Some(low));
            if !levels.is_rising && rose && (affordable || is_early || is_record) {
                levels.is_rising = trend(recording, account).is_some();
                has_news |= levels.is_rising;
            }
        }
        has_news
    }

    /// Forgets the accounts that have stopped rising, so that they can be news again.
    pub(super) fn judged(&mut self, recording: &Recording) {
        for (account, levels) in self.accounts.iter_mut().enumerate() {
            levels.is_rising = levels.is_rising && trend(recording, account).is_some();
        }
    }

    pub(super) fn is_any_rising(&self) -> bool {
        self.accounts.iter().any(|levels| levels.is_rising)
    }
}
