//! Whether a server's growth follows its requests or the clock. Pauses in the traffic tell which.

use leakfinder_recording::Sample;
use serde::Serialize;

use crate::trend::{MIN_ITERATIONS, Trend};

/// It takes this many rises to tell, whether they were seen in pauses or were missing from them.
const FEWEST_RISES: f64 = 3.0;
/// Growth follows the clock if it keeps this share of its mean pace during pauses.
const GOES_ON: f64 = 0.5;
/// It follows the requests if it keeps less than this share.
const STOPS: f64 = 0.1;
/// Growth at this many times a trend's rate is not that trend's.
const FAR_FASTER: f64 = 10.0;
/// With requests in flight, a pause is a wait of more than this many times the mean.
const TIMES_THE_MEAN_WAIT: f64 = 4.0;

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
///
/// While a slow request runs, none ends. So with requests in flight, a pause begins only once the
/// wait for the next end is far longer than usual.
pub(crate) fn follows(ticks: &[Sample], account: usize, onset: u64) -> Option<Follows> {
    let unusual_wait = TIMES_THE_MEAN_WAIT * mean_wait(ticks, onset);
    let is_pause = |earlier: &Sample, later: &Sample| {
        let waited = later.end().saturating_sub(tick_of_last_end(ticks, later));
        none_ended(earlier, later) && (later.in_flight == Some(0) || waited as f64 > unusual_wait)
    };
    Changes::of(ticks, account, onset, is_pause).follows()
}

/// True if an account's growth has to be judged by the ticks: it follows the clock, or it goes on
/// between the ends of requests, and those are too few to judge it by.
pub(crate) fn needs_the_ticks(ticks: &[Sample], account: usize, onset: u64) -> bool {
    let verdict = if ended_since(ticks, onset) < MIN_ITERATIONS {
        Changes::of(ticks, account, onset, none_ended).follows()
    } else {
        follows(ticks, account, onset)
    };
    verdict == Some(Follows::Clock)
}

/// True if a trend goes on even while no request ends and none begins. Far faster growth in those
/// pauses is a newer one, which says nothing of this trend.
pub(crate) fn goes_on_without_new_requests(
    ticks: &[Sample],
    account: usize,
    trend: &Trend,
) -> bool {
    let is_pause = |earlier: &Sample, later: &Sample| {
        none_ended(earlier, later) && earlier.in_flight == later.in_flight
    };
    let changes = Changes::of(ticks, account, trend.onset, is_pause);
    changes.follows() == Some(Follows::Clock)
        && changes.paused.bytes <= FAR_FASTER * trend.rate * changes.paused.ticks
}

/// How many requests had ended by this tick.
fn ended(tick: &Sample) -> u64 {
    tick.served.map_or(0, |served| served.requests)
}

fn none_ended(earlier: &Sample, later: &Sample) -> bool {
    ended(earlier) == ended(later)
}

fn ended_since(ticks: &[Sample], onset: u64) -> u64 {
    let before = ticks.iter().rfind(|tick| tick.end() <= onset).map_or(0, ended);
    ticks.last().map_or(0, ended).saturating_sub(before)
}

/// The tick in which a request had last ended, as seen from the tick `now`.
fn tick_of_last_end(ticks: &[Sample], now: &Sample) -> u64 {
    ticks.get(ticks.partition_point(|tick| ended(tick) < ended(now))).map_or(0, Sample::end)
}

/// The mean number of ticks from one request's end to the next, from `onset` on.
fn mean_wait(ticks: &[Sample], onset: u64) -> f64 {
    let last_end = ticks.last().map_or(0, |last| tick_of_last_end(ticks, last));
    last_end.saturating_sub(onset) as f64 / ended_since(ticks, onset).max(1) as f64
}

/// What an account did since the onset of its growth: in all, and in the pauses.
struct Changes {
    all: Change,
    paused: Change,
}

impl Changes {
    /// `is_pause` is given the ticks at the two ends of a stretch.
    fn of(
        ticks: &[Sample],
        account: usize,
        onset: u64,
        is_pause: impl Fn(&Sample, &Sample) -> bool,
    ) -> Self {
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
        Self { all, paused }
    }

    /// Compares the pace in pauses with the mean pace.
    fn follows(&self) -> Option<Follows> {
        let Self { all, paused } = self;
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
}

#[cfg(test)]
mod tests {
    use leakfinder_recording::{Level, Served};

    use super::*;

    /// The ticks of a server that always has a request in flight. `ends` says how many end in a
    /// tick, and `level` is given the tick and the requests so far.
    fn ticks(count: u64, ends: impl Fn(u64) -> u64, level: fn(u64, u64) -> u64) -> Vec<Sample> {
        let mut served = Served::default();
        let mut ticks = Vec::new();
        for first in 0..count {
            served.requests += ends(first);
            ticks.push(Sample {
                first,
                count: 1,
                levels: vec![Some(Level::new(level(first, served.requests) as i64, 1))],
                served: Some(served),
                in_flight: Some(1),
                ..Sample::default()
            });
        }
        ticks
    }

    fn judge(is_busy: fn(u64) -> bool, level: fn(u64, u64) -> u64) -> Option<Follows> {
        follows(&ticks(60, |tick| if is_busy(tick) { 100 } else { 0 }, level), 0, 0)
    }

    #[test]
    fn a_slow_request_is_no_pause() {
        let every_two_seconds = |tick| u64::from(tick % 20 == 19);
        let many = ticks(600, every_two_seconds, |tick, _| 1000 * tick);
        assert_eq!((follows(&many, 0, 0), needs_the_ticks(&many, 0, 0)), (None, false));
        let few = &many[..100];
        assert_eq!((follows(few, 0, 0), needs_the_ticks(few, 0, 0)), (None, true));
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
