//! How an account grows.

/// Where the last third of so many iterations begins.
pub(crate) fn last_third(iterations: u64) -> u64 {
    iterations / 3 * 2
}

/// Lasting growth in one account.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Trend {
    /// Bytes per iteration.
    pub rate: f64,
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
}

/// How growth is spread over the iterations.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pace {
    /// In rises at most so many iterations apart.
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
