//! Whether a server's growth follows its requests or the clock. Pauses in the traffic tell which.

use leakfinder_recording::Sample;
use serde::Serialize;

/// It takes this many rises to tell, whether they were seen in pauses or were missing from them.
const FEWEST_RISES: f64 = 3.0;
/// Growth follows the clock if it keeps this share of its mean pace during pauses.
const GOES_ON: f64 = 0.5;
/// It follows the requests if it keeps less than this share.
const STOPS: f64 = 0.1;

/// What drives a server's growth.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Follows {
    /// It stops when the traffic does.
    Requests,
    /// It goes on without traffic.
    Clock,
}

/// What an account did during some ticks.
#[derive(Default)]
struct Change {
    ticks: f64,
    bytes: f64,
    rises: f64,
}

impl Change {
    fn add(&mut self, ticks: u64, bytes: f64) {
        self.ticks += ticks as f64;
        self.bytes += bytes;
        self.rises += f64::from(u8::from(bytes > 0.0));
    }
}

/// What an account's growth follows from the tick `onset` on, if the traffic has paused enough.
pub(crate) fn follows(ticks: &[Sample], account: usize, onset: u64) -> Option<Follows> {
    judge_pauses(ticks, account, onset, |earlier, later| ended(earlier) == ended(later))
}

/// True if an account grows even while no request ends and none begins.
pub(crate) fn grows_without_new_requests(ticks: &[Sample], account: usize, onset: u64) -> bool {
    let is_pause = |earlier: &Sample, later: &Sample| {
        ended(earlier) == ended(later) && earlier.in_flight == later.in_flight
    };
    judge_pauses(ticks, account, onset, is_pause) == Some(Follows::Clock)
}

fn ended(tick: &Sample) -> Option<u64> {
    tick.served.map(|served| served.requests)
}

/// Compares the pace in pauses with the mean pace. `is_pause` is given the ticks at its two ends.
fn judge_pauses(
    ticks: &[Sample],
    account: usize,
    onset: u64,
    is_pause: fn(&Sample, &Sample) -> bool,
) -> Option<Follows> {
    let level = |tick: &Sample| tick.level(account).map_or(0.0, |level| level.last as f64);
    let (mut all, mut paused) = (Change::default(), Change::default());
    for window in ticks.windows(3).filter(|window| window[2].end() > onset) {
        let (count, bytes) = (window[2].count, level(&window[2]) - level(&window[1]));
        all.add(count, bytes);
        // The first tick of a pause is left out, since background work may lag behind its request.
        if is_pause(&window[0], &window[2]) {
            paused.add(count, bytes);
        }
    }
    if paused.ticks == 0.0 || all.bytes <= 0.0 {
        return None;
    }
    let share_of_time = paused.ticks / all.ticks;
    let pace = paused.bytes / (all.bytes * share_of_time);
    if pace >= GOES_ON && paused.rises >= FEWEST_RISES {
        Some(Follows::Clock)
    } else if pace < STOPS && all.rises * share_of_time >= FEWEST_RISES {
        Some(Follows::Requests)
    } else {
        None
    }
}

#[cfg(test)]
mod tests {
    use leakfinder_recording::{Level, Served};

    use super::*;

    /// Judges 60 ticks. `level` is given the tick and the requests so far.
    fn judge(is_busy: fn(u64) -> bool, level: fn(u64, u64) -> u64) -> Option<Follows> {
        let mut served = Served::default();
        let mut ticks = Vec::new();
        for first in 0..60 {
            served.requests += if is_busy(first) { 100 } else { 0 };
            let levels = vec![Some(Level::new(level(first, served.requests) as i64, 1))];
            ticks.push(Sample {
                first,
                count: 1,
                levels,
                served: Some(served),
                ..Sample::default()
            });
        }
        follows(&ticks, 0, 0)
    }

    #[test]
    fn pauses_tell_the_requests_from_the_clock() {
        let in_bursts = |tick| tick % 20 < 10;
        assert_eq!(judge(in_bursts, |tick, _| 1000 * tick), Some(Follows::Clock));
        assert_eq!(judge(in_bursts, |_, requests| 1000 * requests), Some(Follows::Requests));
    }

    #[test]
    fn steady_traffic_and_rare_rises_tell_nothing() {
        assert_eq!(judge(|_| true, |tick, _| 1000 * tick), None);
        assert_eq!(judge(|tick| !(11..16).contains(&tick), |tick, _| tick / 10), None);
    }
}
