//! Spreads a server's snapshots and its reading of symbols over time.
//!
//! On busy cores this work delays queued requests. Resting between its pieces limits how long any
//! one request waits. A [`Budget`](super::budget::Budget) does not, because it saves up time and
//! spends it in one burst.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

/// A rest lasts this many times as long as the work before it, so the work uses a fifth of a core.
const REST_PER_WORK: u32 = 4;
/// Warnings wait for the rest, and work seems very long if the process was stopped during it.
const LONGEST_REST: Duration = Duration::from_secs(1);

/// How long to rest after the work that has gone on since `start`.
pub(crate) fn rest_for_work_since(start: Instant) -> Duration {
    (start.elapsed() * REST_PER_WORK).min(LONGEST_REST)
}

/// Paces a thread whose work comes in pieces.
pub(crate) struct Pacer {
    working_since: Instant,
    rested: Duration,
    is_hurried: Arc<AtomicBool>,
}

impl Pacer {
    /// Setting `is_hurried` skips all later rests. To end the current rest too, unpark the thread.
    pub(crate) fn new(is_hurried: Arc<AtomicBool>) -> Self {
        Self { working_since: Instant::now(), rested: Duration::ZERO, is_hurried }
    }

    /// Rests for the piece of work that has just ended.
    pub(crate) fn rest(&mut self) {
        if self.is_hurried.load(Relaxed) {
            return;
        }
        let start = Instant::now();
        thread::park_timeout(rest_for_work_since(self.working_since));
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

    fn after_work(is_hurried: bool) -> Pacer {
        let pacer = Pacer::new(Arc::new(AtomicBool::new(is_hurried)));
        Pacer { working_since: Instant::now() - WORK, ..pacer }
    }

    #[test]
    fn a_rest_is_longer_than_its_work_up_to_a_limit() {
        assert_eq!(rest_for_work_since(Instant::now() - LONGEST_REST), LONGEST_REST);
        assert!(rest_for_work_since(Instant::now() - WORK) >= 4 * WORK);
    }

    #[test]
    fn a_thread_rests_unless_it_is_hurried() {
        let (mut paced, mut hurried) = (after_work(false), after_work(true));
        // A parked thread may wake early, so one rest may not be enough.
        for _ in 0..3 {
            paced.rest();
            hurried.rest();
        }
        assert!(paced.rested() >= WORK);
        assert_eq!(hurried.rested(), Duration::ZERO);
    }
}
