//! A cheap look at each account, so that a clean loop is seldom tested for growth.

use leakfinder_analysis::{FEWEST_HIGHS, LEAST_HELD, MIN_ITERATIONS, trend};
use leakfinder_recording::{Aged, Recording};

#[derive(Default)]
pub(super) struct Screen {
    tolerance: u64,
    accounts: Vec<Levels>,
    /// The sum of the ledger's lows at the last look, and its value when growth was last judged.
    total: i64,
    total_when_judged: i64,
    /// The bytes of the largest [`Climb`] so far, and their value when growth was last judged.
    built_up: i64,
    built_up_when_judged: i64,
}

/// The rises of an account since it last fell.
#[derive(Clone, Copy, Default)]
struct Climb {
    rises: usize,
    bytes: i64,
}

/// What the screen remembers of one account.
#[derive(Clone, Copy, Default)]
struct Levels {
    /// The lowest level since the last look.
    low: Option<i64>,
    /// The low that the last look saw, and the highest that any look has seen.
    previous_low: Option<i64>,
    highest_low: Option<i64>,
    /// The highest level of each age class, and whether any has set a new high since the last look.
    aged_highs: [i64; 16],
    has_aged_high: bool,
    /// The level in the latest sample.
    last: i64,
    climb: Climb,
    /// True if the account had a trend when it was last tested.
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
            // A counter has no blocks to search for, and the first iteration sets things up.
            let can_climb = account.step.is_some() && sample.first > 0;
            levels.climb = match level - std::mem::replace(&mut levels.last, level) {
                0 => levels.climb,
                rise if rise > 0 && can_climb => {
                    Climb { rises: levels.climb.rises + 1, bytes: levels.climb.bytes + rise }
                }
                _ => Climb::default(),
            };
            if levels.climb.rises + 1 >= FEWEST_HIGHS {
                self.built_up = self.built_up.max(levels.climb.bytes);
            }
        }
        for aged in &sample.aged {
            let levels = &mut self.accounts[aged.account];
            let high = &mut levels.aged_highs[(aged.age / Aged::YOUNGEST).ilog2() as usize % 16];
            // A class that fills for the first time is only getting the blocks of the one before.
            levels.has_aged_high |= aged.bytes > *high && *high > 0;
            *high = aged.bytes.max(*high);
        }
    }

    /// True if the largest climb is worth a search, and has doubled since growth was last judged.
    pub(super) fn has_built_up(&self) -> bool {
        self.built_up > (LEAST_HELD as i64 / 4).max(2 * self.built_up_when_judged)
    }

    /// True if, since growth was last judged, the accounts together have risen by more than the
    /// tolerance allows in [`MIN_ITERATIONS`]. A leak may be spread too thinly to show in any one.
    pub(super) fn is_total_rising(&self) -> bool {
        let risen = u64::try_from(self.total - self.total_when_judged).unwrap_or(0);
        risen > self.tolerance.saturating_mul(MIN_ITERATIONS)
    }

    /// Returns whether an account has begun to rise. A test for a trend is costly, so an account
    /// gets one only if its low or one of its age classes has risen.
    pub(super) fn look(&mut self, recording: &Recording, affordable: bool) -> bool {
        let is_early = recording.sampled_iterations() < 3 * MIN_ITERATIONS;
        let mut has_begun_to_rise = false;
        self.total = 0;
        for (account, levels) in self.accounts.iter_mut().enumerate() {
            let Some(low) = levels.low.take() else { continue };
            self.total += recording.accounts[account].step.map_or(0, |_| low);
            let rose = levels.previous_low.replace(low).is_none_or(|previous| low > previous);
            let is_highest_low =
                levels.highest_low < Some(low) && recording.accounts[account].step.is_some();
            levels.highest_low = levels.highest_low.max(Some(low));
            let has_aged_high = std::mem::take(&mut levels.has_aged_high);
            if !levels.is_rising
                && (has_aged_high || (rose && (affordable || is_early || is_highest_low)))
            {
                levels.is_rising = trend(recording, account).is_some();
                has_begun_to_rise |= levels.is_rising;
            }
        }
        has_begun_to_rise
    }

    /// Forgets the accounts that have stopped rising, so that a look reports them if they rise again.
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::fixtures::{RATE, leak, push, recording};

    fn feed(screen: &mut Screen, recording: &mut Recording, levels: impl IntoIterator<Item = i64>) {
        for level in levels {
            push(recording, level);
            screen.sample_added(recording);
        }
    }

    /// A screen with a tolerance of 100 bytes that has seen these levels.
    fn screened(levels: impl IntoIterator<Item = i64>) -> (Screen, Recording) {
        let (mut screen, mut recording) = (Screen::new(100), recording([]));
        feed(&mut screen, &mut recording, levels);
        (screen, recording)
    }

    #[test]
    fn a_build_up_takes_three_rises_without_a_fall_and_over_a_quarter_of_a_mebibyte() {
        let has_built_up = |kib: &[i64]| screened(kib.iter().map(|kib| kib << 10)).0.has_built_up();
        assert!(has_built_up(&[0, 100, 100, 200, 257]));
        assert!(!has_built_up(&[0, 100, 100, 200, 256]));
        assert!(!has_built_up(&[0, 500, 1000]));
        assert!(!has_built_up(&[0, 500, 1000, 999, 1500]));
        assert!(!has_built_up(&[500, 1000, 1500]), "the first iteration does not count");
    }

    #[test]
    fn a_build_up_that_was_judged_must_double_to_count_again() {
        let (mut screen, mut recording) = screened([0, 100_000, 200_000, 300_000]);
        screen.judged(&recording);
        feed(&mut screen, &mut recording, [600_000]);
        assert!(!screen.has_built_up());
        feed(&mut screen, &mut recording, [600_001]);
        assert!(screen.has_built_up());
    }

    #[test]
    fn a_counter_neither_builds_up_nor_adds_to_the_total() {
        let (mut screen, mut recording) = screened([]);
        recording.accounts[0].step = None;
        feed(&mut screen, &mut recording, (1..6).map(|mib| mib << 20));
        screen.look(&recording, true);
        assert!(!screen.has_built_up() && !screen.is_total_rising());
    }

    #[test]
    fn the_total_rises_if_its_low_gains_more_than_twenty_iterations_of_the_tolerance() {
        let (mut screen, mut recording) = screened([5000]);
        screen.look(&recording, true);
        screen.judged(&recording);
        for (low, is_rising) in [(7000, false), (7001, true)] {
            feed(&mut screen, &mut recording, [90_000, low, 90_000]);
            screen.look(&recording, true);
            assert_eq!(screen.is_total_rising(), is_rising);
        }
    }

    #[test]
    fn a_rising_account_is_reported_once_and_forgotten_when_it_has_stopped() {
        let (mut screen, mut recording) = screened(leak(40));
        assert!(screen.look(&recording, true));
        feed(&mut screen, &mut recording, leak(60).skip(40));
        assert!(!screen.look(&recording, true));
        screen.judged(&recording);
        assert!(screen.is_any_rising());
        feed(&mut screen, &mut recording, [60 * RATE; 100]);
        screen.judged(&recording);
        assert!(!screen.is_any_rising());
    }

    /// Whether a look finds a leak whose low is now 1,000, in an account with this past.
    fn finds_leak(iterations: i64, past: Levels, affordable: bool) -> bool {
        let accounts = vec![Levels { low: Some(1000), ..past }];
        Screen { accounts, ..Screen::default() }.look(&recording(leak(iterations)), affordable)
    }

    fn lows(previous: i64, highest: i64) -> Levels {
        Levels { previous_low: Some(previous), highest_low: Some(highest), ..Levels::default() }
    }

    #[test]
    fn an_account_is_tested_only_if_its_low_or_an_age_class_has_risen() {
        assert!(finds_leak(60, lows(999, 1000), true));
        assert!(!finds_leak(60, lows(1000, 1000), true));
        assert!(finds_leak(60, Levels { has_aged_high: true, ..lows(1000, 1000) }, false));
    }

    #[test]
    fn without_a_budget_an_account_is_tested_only_early_or_at_its_highest_low() {
        assert!(!finds_leak(60, lows(999, 1000), false));
        assert!(finds_leak(59, lows(999, 1000), false));
        assert!(finds_leak(60, lows(999, 999), false));
    }

    #[test]
    fn an_age_class_sets_a_high_only_after_it_has_first_filled() {
        let (mut screen, mut recording) = screened([0]);
        for (age, bytes, is_high) in
            [(16, 500, false), (32, 900, false), (16, 500, false), (16, 501, true)]
        {
            recording.samples[0].aged = vec![Aged { account: 0, age, bytes, blocks: 1 }];
            screen.sample_added(&recording);
            assert_eq!(screen.accounts[0].has_aged_high, is_high, "{bytes} bytes over {age}");
        }
    }
}
