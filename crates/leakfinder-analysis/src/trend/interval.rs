//! The rate of a row of rises, with its interval.
//!
//! Each rise and the wait for the next are one cycle of a renewal process. Steady growth, rare
//! events and a table that doubles all have cycles whose bytes are in proportion to their time.

use super::floor::Rise;

/// A rise this many times the usual one has another cause.
pub(crate) const JUMP: f64 = 8.0;
/// Student's t for an interval of 99%, by degrees of freedom. Beyond these it is about 3.
const STUDENT: [f64; 8] = [63.7, 9.92, 5.84, 4.6, 4.03, 3.71, 3.5, 3.36];
/// A wait at random exceeds its mean by this many deviations once in two hundred times.
const RARE_WAIT: f64 = 4.5;
/// A regular wait may run over by this factor.
const LATE: f64 = 1.25;
/// Rises have thinned out if their mean time is this many standard errors before the middle.
const SIGNIFICANT: f64 = 2.0;
/// It must also be this early, at which the second half has about half the bytes of the first.
const EARLY: f64 = 0.42;
/// This many first iterations are left out of the odds, since nearly each of them makes a new high.
const CROWDED: f64 = 4.0;

#[derive(Clone, Copy, Debug)]
pub(super) struct Interval {
    /// Bytes per iteration.
    pub(super) rate: f64,
    /// The interval reaches from `rate / e^spread` to `rate * e^spread`.
    pub(super) spread: f64,
    /// By how many iterations a wait usually misses what its rise would pay for.
    deviation: f64,
}

impl Interval {
    /// `None` for under three rises, and for a row with a lull that chance does not explain.
    pub(super) fn of(rises: &[Rise]) -> Option<Self> {
        let cycles = || rises.windows(2).map(|p| (p[0].bytes, (p[1].since - p[0].since) as f64));
        let count = cycles().len() as f64;
        let (bytes, time) = cycles().fold((0.0, 0.0), |sum, c| (sum.0 + c.0, sum.1 + c.1));
        let rate = bytes / time;
        let overruns = || cycles().map(|(bytes, wait)| wait - bytes / rate);
        if count < 2.0 || overruns().any(|over| over > time / count * (count.ln() + RARE_WAIT)) {
            return None;
        }
        let deviation = (overruns().map(|over| over * over).sum::<f64>() / (count - 1.0)).sqrt();
        let freedom = effective_count(cycles().map(|cycle| cycle.0)).round() as usize - 1;
        // One cycle that outweighs all the others fits any rate.
        let student = STUDENT.get(freedom.checked_sub(1)?).copied().unwrap_or(3.0);
        Some(Self { rate, spread: student * deviation * count.sqrt() / time, deviation })
    }

    /// The longest that the rise after `last` could take.
    pub(super) fn patience(&self, last: &Rise) -> f64 {
        LATE * last.bytes / self.rate + RARE_WAIT * self.deviation + 2.0
    }
}

/// How many equal parts would tell as much as these, of which a few may outweigh the rest.
fn effective_count(parts: impl Iterator<Item = f64>) -> f64 {
    let (sum, squares) = parts.fold((0.0, 0.0), |sums, part| (sums.0 + part, sums.1 + part * part));
    sum * sum / squares
}

/// Laplace's test: whether the bytes come early in the iterations from `from` up to `to`.
pub(super) fn thins_out(rises: &[Rise], from: u64, to: u64) -> bool {
    let place =
        |rise: &Rise| ((rise.since + rise.at) as f64 / 2.0 - from as f64) / (to - from) as f64;
    let mean = rises.iter().map(|rise| rise.bytes * place(rise)).sum::<f64>() / total(rises);
    let error = (12.0 * effective_count(rises.iter().map(|rise| rise.bytes))).sqrt().recip();
    mean < EARLY.min(0.5 - SIGNIFICANT * error)
}

/// How much likelier the times of `rises` are for the new highs of a random need, as an arena has
/// them, than for events at a constant rate. The chance of a new high in the n-th iteration is 1/n.
pub(super) fn odds_of_highs(rises: &[Rise], end: u64) -> f64 {
    let start = rises.first().map_or(end, |first| first.since);
    let span = (end.saturating_sub(start) as f64).max(2.0 * CROWDED);
    let times = rises.iter().map(|rise| (rise.at - start) as f64).filter(|&time| time > CROWDED);
    times.map(|time| (span / (time * (span / CROWDED).ln())).ln()).sum::<f64>().exp()
}

pub(super) fn total(rises: &[Rise]) -> f64 {
    rises.iter().map(|rise| rise.bytes).sum()
}

/// The lower median, or 0 of nothing.
pub(crate) fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values: Vec<_> = values.collect();
    let Some(last) = values.len().checked_sub(1) else { return 0.0 };
    *values.select_nth_unstable_by(last / 2, f64::total_cmp).1
}
