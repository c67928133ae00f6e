//! Whether one account's floor is still rising at the end of a run.
//!
//! The floor at an iteration is the lowest level from there to the end: the bytes that never came
//! back. Its rises are tested for three shapes, and each must stand out from what the account has
//! been seen to give back.

mod floor;
mod pace;
mod shapes;
#[cfg(test)]
mod tests;

use leakfinder_recording::Recording;

pub(crate) use floor::{Floor, WARM_UP};
pub(crate) use pace::last_third;
pub use pace::{Pace, Trend};

/// The fewest iterations that can be judged.
pub const MIN_ITERATIONS: u64 = 20;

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
