//! The test for a figure that swings by more than it rises, or that is read seldom.

/// The lowest of `readings` in each quarter of the run, if each is higher than the one before.
/// A reading is an iteration and a value.
pub(crate) fn rising_lows(readings: &[(u64, i64)]) -> Option<[i64; 4]> {
    let quarter = (readings.last()?.0 / 4).max(1);
    let low = |index: u64| {
        let within = readings.iter().filter(|reading| (reading.0 / quarter).min(3) == index);
        within.map(|reading| reading.1).min()
    };
    Some([low(0)?, low(1)?, low(2)?, low(3)?]).filter(|lows| lows.is_sorted_by(|a, b| a < b))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::mix::mix;

    #[test]
    fn a_slow_rise_shows_under_wide_swings() {
        let lows = |one_in: u64| {
            rising_lows(&Vec::from_iter((0..8000).map(|i| (i, (i / one_in + mix(i) % 256) as i64))))
        };
        assert!(lows(40).is_some_and(|lows| (120..180).contains(&(lows[3] - lows[0]))));
        assert_eq!(lows(u64::MAX), None);
    }
}
