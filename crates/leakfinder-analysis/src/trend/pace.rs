//! How an account grows.

/// Growth that is this many times the most that was given back cannot be a swing.
pub(super) const DWARFS_NOISE: f64 = 16.0;

/// The first iteration of a run's last third.
pub(crate) fn last_third(iterations: u64) -> u64 {
    iterations / 3 * 2
}

/// Lasting growth in one account.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Trend {
    /// Bytes per iteration, at the end.
    pub rate: f64,
    /// The width of the rate's 99% interval, which reaches from `rate / e^spread` to `rate * e^spread`.
    pub spread: f64,
    /// By how much that rate rises in each iteration.
    pub quickening: f64,
    /// The iteration at which it began.
    pub onset: u64,
    /// The bytes that have built up since.
    pub total: u64,
    /// How it comes.
    pub pace: Pace,
    /// The most that the account has risen and given back.
    pub noise: u64,
    /// The most iterations that it took to give something back.
    pub settling: u64,
    /// True if only the account's older blocks show the growth, because the others hide it in the total.
    pub is_of_old_blocks: bool,
}

impl Trend {
    /// The upper end of the rate's interval.
    pub(crate) fn highest_rate(&self) -> f64 {
        self.rate * self.spread.exp()
    }

    /// The rate that the evidence vouches for.
    ///
    /// A bounded structure that swings can drift upwards for a while by chance. So unless the growth
    /// dwarfs the account's swings, only the lower end of the interval counts.
    pub(crate) fn assured_rate(&self) -> f64 {
        if self.total as f64 > DWARFS_NOISE * self.noise as f64 {
            self.rate
        } else {
            self.rate / self.spread.exp()
        }
    }

    /// The rate in an earlier iteration. Its total tells for how long it has quickened.
    pub(crate) fn rate_in(&self, iteration: u64) -> f64 {
        let at_onset =
            (self.rate.powi(2) - 2.0 * self.quickening * self.total as f64).max(0.0).sqrt();
        let since = iteration.saturating_sub(self.onset) as f64 + 0.5;
        (at_onset + self.quickening * since).min(self.rate)
    }

    /// Growth at an even rate, in every iteration.
    pub(crate) const fn steady(rate: f64, onset: u64, total: u64) -> Self {
        Self {
            rate,
            spread: 0.0,
            quickening: 0.0,
            onset,
            total,
            pace: Pace::Every(1),
            noise: 0,
            settling: 0,
            is_of_old_blocks: false,
        }
    }
}

/// How growth is spread over the iterations.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pace {
    /// In rises at most this many iterations apart.
    Every(u64),
    /// In jumps of twice the size after twice the time, as a `Vec` of plain data grows.
    Doubling,
}

impl Pace {
    /// The most iterations between two rises, unless they get ever rarer.
    pub fn gap(self) -> Option<u64> {
        match self {
            Self::Every(gap) => Some(gap),
            Self::Doubling => None,
        }
    }

    /// Whether nearly every iteration adds to it.
    pub fn is_steady(self) -> bool {
        matches!(self, Self::Every(0..=3))
    }
}
