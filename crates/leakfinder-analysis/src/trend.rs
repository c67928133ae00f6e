//! Whether one account's floor is still rising at the end of a run.
//!
//! The floor at an iteration is the lowest level from there to the end: the bytes that never came
//! back. Its rises are tested for three shapes, and each must stand out from what the account has
//! been seen to give back.

mod floor;
mod shapes;
#[cfg(test)]
mod tests;

use leakfinder_recording::Recording;

pub(crate) use floor::{Floor, WARM_UP};

/// The fewest iterations that can be judged.
pub const MIN_ITERATIONS: u64 = 20;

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
    /// Whether nearly every iteration adds to it.
    pub fn is_steady(self) -> bool {
        matches!(self, Self::Every(0..=3))
    }
}

/// What an account's floor does at the end.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Course {
    Flat,
    Rising(Trend),
    /// It rose into the last third of the run, up to this iteration.
    Stopped(Trend, u64),
}

/// The growth of one account, if its floor is still rising at the end of the recording.
pub fn trend(recording: &Recording, account: usize) -> Option<Trend> {
    match course(&Floor::of(recording, account)) {
        Course::Rising(trend) => Some(trend),
        Course::Flat | Course::Stopped(..) => None,
    }
}

pub(crate) fn course(floor: &Floor) -> Course {
    let Some(last_rise) = floor.rises.last().map(|rise| rise.at) else { return Course::Flat };
    if floor.end < MIN_ITERATIONS {
        return Course::Flat;
    }
    if let Some(trend) = shapes::rising(floor) {
        return Course::Rising(trend);
    }
    let stopped_late = last_rise > last_third(floor.end);
    match stopped_late.then(|| shapes::frequent(floor, last_rise + 1)).flatten() {
        Some(trend) => Course::Stopped(trend, last_rise),
        None => Course::Flat,
    }
}
