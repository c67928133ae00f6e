//! The one place that decides whether memory is bounded or still growing.
//!
//! An account is read as several series: all its bytes, and those over each age. Work in flight
//! never gets old, so a leak that drowns in the total stands alone in an older class. Each series
//! gets the same test, which estimates the rate with an interval.

mod floor;
mod interval;
mod lasting;
mod lows;
mod pace;
mod series;
#[cfg(test)]
mod tests;

use leakfinder_recording::Recording;

use floor::UNLUCKY;
pub(crate) use floor::{CLEARLY_FEWER, Floor, WARM_UP, floor_of};
pub(crate) use interval::{JUMP, median};
use lasting::{Lasting, lasting};
pub(crate) use lows::rising_lows;
pub(crate) use pace::last_third;
pub use pace::{Pace, Trend};
pub(crate) use series::{Class, Series};

/// The fewest iterations that can be judged.
pub const MIN_ITERATIONS: u64 = 20;

/// What memory does at the end of a run.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Course {
    Flat,
    Rising(Trend),
    /// It has risen as a leak does, but too seldom or for too short a time to tell.
    Unclear(Trend),
    /// It rose until near the end of the run: up to this iteration.
    Stopped(Trend, u64),
}

impl Course {
    pub(crate) fn trend(self) -> Option<Trend> {
        match self {
            Self::Flat => None,
            Self::Rising(trend) | Self::Unclear(trend) | Self::Stopped(trend, _) => Some(trend),
        }
    }
}

/// The growth of one account, if it is still growing at the end of the recording.
pub fn trend(recording: &Recording, account: usize) -> Option<Trend> {
    match course(&Series::of(recording, &[account])) {
        Course::Rising(trend) => Some(trend),
        _ => None,
    }
}

pub(crate) fn course(series: &Series) -> Course {
    let total = &series.all.bytes;
    if total.end < MIN_ITERATIONS {
        return Course::Flat;
    }
    // The noise may hide rises of its own size.
    let usual_rise = total.usual_rise().max(total.noise_since(last_third(total.end)));
    let in_class = |(index, class): (usize, &Class)| {
        let found = lasting(&class.bytes, class.bytes.end)?;
        // A class is read seldom, so the size of the total's rises tells its pace better.
        let gap = (found.usual_gap as f64).min(UNLUCKY * usual_rise / found.trend.rate);
        let mut younger = [&series.all].into_iter().chain(&series.older[..index]);
        younger
            .all(|younger| allows(younger, class, &found, gap))
            .then(|| class.in_iterations(found))
    };
    let in_classes = series.older.iter().enumerate().filter_map(in_class);
    let in_total = lasting(total, total.end);
    let is_of_old_blocks = !in_total.is_some_and(|found| found.is_shown);
    match in_total.into_iter().chain(in_classes).reduce(Lasting::better) {
        Some(found) if found.is_shown => {
            Course::Rising(Trend { is_of_old_blocks, ..series.with_noise(found.trend) })
        }
        found => stopped(total).or(found.map(|f| Course::Unclear(f.trend))).unwrap_or(Course::Flat),
    }
}

/// A fixed set of blocks grows older too, but then the younger series stand still.
fn allows(younger: &Class, older: &Class, found: &Lasting, gap: f64) -> bool {
    let has_room = |floor: &Floor, rate: f64| {
        floor.has_room(rate, gap, found.trend.onset, last_third(floor.end).min(older.bytes.end))
    };
    found.blocks_per_iteration > 0.0
        && has_room(&younger.bytes, found.trend.rate)
        && has_room(&younger.blocks, found.blocks_per_iteration)
}

fn stopped(floor: &Floor) -> Option<Course> {
    // What has followed the stop must be long enough to be judged, before the stop is forgotten.
    let lately = last_third(floor.end).min(floor.end.saturating_sub(MIN_ITERATIONS));
    let last_rise = floor.rises.last().map(|rise| rise.at).filter(|&at| at > lately)?;
    let found = lasting(floor, last_rise + 1).filter(|found| found.is_shown && found.is_dense)?;
    Some(Course::Stopped(found.trend, last_rise))
}

/// The fastest leak that a floor has room for, if it lasted through the last third or longer.
///
/// Age classes cannot narrow that: a buffer that is replaced by a larger one never gets old.
pub(crate) fn could_hide(floor: &Floor) -> f64 {
    let over = |from: u64| {
        let rises = floor.between(from, floor.end).iter().map(|rise| rise.bytes);
        // Rises that come at random may have been fewer than usual. This is Poisson's upper limit.
        let largest = rises.clone().fold(0.0, f64::max);
        let deviation =
            rises.clone().chain([largest]).map(|bytes| bytes * bytes).sum::<f64>().sqrt();
        (rises.sum::<f64>() + UNLUCKY * (deviation + largest) + floor.noise_since(from))
            / (floor.end - from).max(1) as f64
    };
    over(last_third(floor.end)).max(over(floor.end / 3))
}
