//! A cheap look at each account, so that a clean loop is seldom tested for growth.

use leakfinder_analysis::{FEWEST_HIGHS, LEAST_HELD, MIN_ITERATIONS, trend};
use leakfinder_recording::{Aged, Recording};

#[derive(Default)]
pub(super) struct Screen {
    tolerance: u64,
    accounts: Vec<Levels>,
    /// The sum of the lows at the last look, and when growth was last judged.
    total: i64,
    total_when_judged: i64,
    /// The most that an account has built up in one climb, and that when growth was last judged.
    built_up: i64,
    built_up_when_judged: i64,
}

#[derive(Clone, Copy, Default)]
struct Levels {
    /// The lowest level since the last look, that before it, and the highest of those.
    low: Option<i64>,
    previous_low: Option<i64>,
    highest_low: Option<i64>,
    /// The highest level of each age class, and whether one is from since the last look.
    aged_highs: [i64; 16],
    has_aged: bool,
    /// The last level, and the rises since it last fell, but for the first, and their bytes.
    last: i64,
    climb: (usize, i64),
    is_rising: bool,
}

impl Screen {
    pub(super) fn new(tolerance: u64) -> Self {
        Self { tolerance, ..Self::default() }
    }

    pub(super) fn sample_added(&mut self, recording: &Recording) {
        let Some(sample) = recording.samples.last() else { return };
        self.accounts.resize(recording.accounts.len(), Levels::default());
        let accounts = self.accounts.iter_mut().zip(&sample.levels).zip(&recording.accounts);
        for ((levels, level), account) in accounts {
            let Some(level) = level.map(|level| level.last) else { continue };
            levels.low = Some(levels.low.map_or(level, |low| low.min(level)));
            // The first iteration builds what is built once.
            let is_news = account.step.is_some() && sample.first > 0;
            levels.climb = match level - std::mem::replace(&mut levels.last, level) {
                0 => levels.climb,
                rise if rise > 0 && is_news => (levels.climb.0 + 1, levels.climb.1 + rise),
                _ => (0, 0),
            };
            if levels.climb.0 + 1 >= FEWEST_HIGHS {
                self.built_up = self.built_up.max(levels.climb.1);
            }
        }
        for aged in &sample.aged {
            let levels = &mut self.accounts[aged.account];
            let high = &mut levels.aged_highs[(aged.age / Aged::YOUNGEST).ilog2() as usize % 16];
            // A class that fills for the first time is only getting the blocks of the one before.
            levels.has_aged |= aged.bytes > *high && *high > 0;
            *high = aged.bytes.max(*high);
        }
    }

    /// Whether more has built up in one climb than is worth a search, and twice as much as before.
    pub(super) fn has_built_up(&self) -> bool {
        self.built_up > (LEAST_HELD as i64 / 4).max(2 * self.built_up_when_judged)
    }

    /// Whether the accounts together have risen by more than the tolerance allows in a short while.
    pub(super) fn is_total_rising(&self) -> bool {
        self.total - self.total_when_judged > self.tolerance.saturating_mul(MIN_ITERATIONS) as i64
    }

    /// Returns whether an account has begun to rise. Only one whose lows rise is worth a test.
    pub(super) fn look(&mut self, recording: &Recording, affordable: bool) -> bool {
        let is_early = recording.sampled_iterations() < 3 * MIN_ITERATIONS;
        let mut has_news = false;
        self.total = 0;
        for (account, levels) in self.accounts.iter_mut().enumerate() {
            let Some(low) = levels.low.take() else { continue };
            self.total += recording.accounts[account].step.map_or(0, |_| low);
            let rose = levels.previous_low.replace(low).is_none_or(|previous| low > previous);
            let is_record =
                levels.highest_low < Some(low) && recording.accounts[account].step.is_some();
            levels.highest_low = levels.highest_low.max(Some(low));
            let has_aged = std::mem::take(&mut levels.has_aged);
            if !levels.is_rising && (has_aged || (rose && (affordable || is_early || is_record))) {
                levels.is_rising = trend(recording, account).is_some();
                has_news |= levels.is_rising;
            }
        }
        has_news
    }

    /// Forgets the accounts that have stopped rising, so that they can be news again.
    pub(super) fn judged(&mut self, recording: &Recording) {
        (self.total_when_judged, self.built_up_when_judged) = (self.total, self.built_up);
        for (account, levels) in self.accounts.iter_mut().enumerate() {
            levels.is_rising = levels.is_rising && trend(recording, account).is_some();
        }
    }

    pub(super) fn is_any_rising(&self) -> bool {
        self.accounts.iter().any(|levels| levels.is_rising)
    }
}
