//! Spreads a server's snapshots and its reading of symbols over time.
//!
//! On busy cores, that work delays every request in the queue. Rests keep the delay of each one
//! short. A [`Budget`](super::budget::Budget) would not, since it saves up time for a burst.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

/// The work then takes at most a fifth of a core.
const REST_PER_WORK: u32 = 4;

/// How long to rest after the work that has gone on since `start`.
pub(crate) fn rest_after(start: Instant) -> Duration {
    start.elapsed() * REST_PER_WORK
}

/// Paces a thread whose work comes in pieces.
pub(crate) struct Pacer {
    working_since: Instant,
    rested: Duration,
    is_awaited: Arc<AtomicBool>,
}

impl Pacer {
    /// The thread rests no more once `is_awaited` is set. Unparking it also ends the current rest.
    pub(crate) fn new(is_awaited: Arc<AtomicBool>) -> Self {
        Self { working_since: Instant::now(), rested: Duration::ZERO, is_awaited }
    }

    /// Rests for the piece of work that has just ended.
    pub(crate) fn rest(&mut self) {
        if self.is_awaited.load(Relaxed) {
            return;
        }
        let start = Instant::now();
        thread::park_timeout(rest_after(self.working_since));
        self.rested += start.elapsed();
        self.working_since = Instant::now();
    }

    /// The time of all rests so far.
    pub(crate) fn rested(&self) -> Duration {
        self.rested
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const WORK: Duration = Duration::from_millis(5);

    fn after_work(is_awaited: bool) -> Pacer {
        let pacer = Pacer::new(Arc::new(AtomicBool::new(is_awaited)));
        Pacer { working_since: Instant::now() - WORK, ..pacer }
    }

    #[test]
    fn a_rest_is_longer_than_its_work() {
        assert!(rest_after(Instant::now() - WORK) >= 4 * WORK);
    }

    #[test]
    fn a_thread_rests_unless_its_result_is_awaited() {
        let has_rested = |mut pacer: Pacer| {
            pacer.rest();
            pacer.rested() > Duration::ZERO
        };
        assert_eq!([has_rested(after_work(false)), has_rested(after_work(true))], [true, false]);
    }
}
