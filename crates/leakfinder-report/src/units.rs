//! Figures as a reader sees them.

use leakfinder_recording::{Arrange, Bytes};

/// Stands in a table for what was not measured.
pub(crate) const UNKNOWN: &str = "-";
/// Less than this is a few stray bytes, which a chart or a peak would show as if they mattered.
pub(crate) const LEAST_BYTES: u64 = 4096;

pub(crate) fn bytes(amount: u64) -> String {
    Bytes(amount as f64).to_string()
}

/// A whole number with its thousands apart.
pub(crate) fn count(number: u64) -> String {
    match number {
        ..1000 => number.to_string(),
        _ => format!("{},{:03}", count(number / 1000), number % 1000),
    }
}

/// A number and a noun whose plural ends in `s`.
pub(crate) fn counted(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", count(number), if number == 1 { "" } else { "s" })
}

/// Rounds down to two digits, which is all that a projection is good for.
pub(crate) fn roughly(number: u64) -> u64 {
    let unit = 10_u64.pow(number.checked_ilog10().unwrap_or(0).saturating_sub(1));
    number / unit * unit
}

pub(crate) fn percent(share: f64) -> String {
    if share > 0.0 && share < 0.005 {
        "<1%".to_owned()
    } else {
        format!("{:.0}%", share.clamp(0.0, 9.99) * 100.0)
    }
}

pub(crate) fn duration(seconds: f64) -> String {
    const MINUTE: f64 = 60.0;
    const HOUR: f64 = 60.0 * MINUTE;
    const DAY: f64 = 24.0 * HOUR;
    match seconds.max(0.0) {
        s if s < 1.0 => format!("{:.0} ms", s * 1000.0),
        s if s < 10.0 => format!("{s:.1} s"),
        s if s < 2.0 * MINUTE => format!("{s:.0} s"),
        s if s < 2.0 * HOUR => format!("{:.0} min", s / MINUTE),
        s if s < 2.0 * DAY => format!("{:.0} h", s / HOUR),
        s if s < 365.0 * DAY => format!("{:.0} days", s / DAY),
        _ => "over a year".to_owned(),
    }
}

/// A statistic of any magnitude in a few characters.
pub(crate) fn statistic(value: f64) -> String {
    match value.abs() {
        0.0 => "0".to_owned(),
        0.001..10.0 => format!("{value:.3}"),
        10.0..100_000.0 => format!("{value:.0}"),
        _ => format!("{value:.1e}"),
    }
}

/// Numbers with their runs joined: `0-2, 5`.
pub(crate) fn ranges(numbers: &[u32]) -> String {
    let mut sorted = numbers.to_vec();
    sorted.arrange_by(Ord::cmp);
    sorted.dedup();
    let runs = sorted.chunk_by(|earlier, later| later - earlier == 1).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        alone => alone.iter().map(u32::to_string).collect(),
    });
    runs.collect::<Vec<_>>().join(", ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_read_well_at_their_edges() {
        assert_eq!([0, 999, 1_000, 12_003_004].map(count), ["0", "999", "1,000", "12,003,004"]);
        assert_eq!([0, 99, 8_463].map(roughly), [0, 99, 8_400]);
        assert_eq!([0.0, 0.001, 0.81].map(percent), ["0%", "<1%", "81%"]);
        assert_eq!([0.04, 840.0, 1e300].map(duration), ["40 ms", "14 min", "over a year"]);
        assert_eq!([0.0, 0.9871, 3.2e9].map(statistic), ["0", "0.987", "3.2e9"]);
        assert_eq!(ranges(&[5, 1, 0, 2, 2, u32::MAX]), "0-2, 5, 4294967295");
    }
}
