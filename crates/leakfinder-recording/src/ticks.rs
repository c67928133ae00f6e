//! A server's second history: its ledger as read by the clock, whether or not requests come.
//!
//! Blocks are dated by *moments*. A moment passes when a request ends, and at each tick in which
//! none has. In a loop, a moment is an iteration.

use std::sync::Arc;
use std::time::Duration;

use crate::{Recording, Run, Served, Snapshot};

/// The time between two readings by the clock.
pub const TICK: Duration = Duration::from_millis(100);

impl Recording {
    /// The same run with its ticks as the iterations, so that growth without traffic can be judged
    /// like any other. It is `None` if traffic has never paused.
    pub fn by_the_clock(&self) -> Option<Self> {
        if self.served_before(self.ticks.len()).idle_ticks == 0 {
            return None;
        }
        let in_ticks = |snapshot: &Arc<Snapshot>| {
            // Only a snapshot that counts from the start of the run has a `since` of 0.
            let since = self.ticks_at(snapshot.since).max(snapshot.since.min(1));
            let iteration = self.ticks_at(snapshot.iteration).max(since);
            Arc::new(Snapshot { iteration, since, ..Snapshot::clone(snapshot) })
        };
        let mut evidence = self.evidence.clone();
        (evidence.out_of_memory, evidence.bisection, evidence.ending) = (None, None, None);
        (evidence.requests, evidence.reservations, evidence.pages) = (Vec::new(), Vec::new(), None);
        if let Some(until) = &mut evidence.coverage.overlapped_until {
            *until = self.ticks_at(self.moment_of_iteration(*until));
        }
        Some(Self {
            run: Run { tick_seconds: Some(TICK.as_secs_f64()), ..self.run.clone() },
            steps: self.steps.clone(),
            accounts: self.accounts.clone(),
            samples: self.ticks.clone(),
            snapshots: self.snapshots.iter().map(in_ticks).collect(),
            evidence,
            ..Self::default()
        })
    }

    /// True if this recording was made by [`Self::by_the_clock`].
    pub fn is_by_the_clock(&self) -> bool {
        self.samples.last().is_some_and(|sample| sample.served.is_some())
    }

    /// How many moments have been sampled.
    pub fn moments(&self) -> u64 {
        self.sampled_iterations().saturating_add(self.served_before(self.ticks.len()).idle_ticks)
    }

    /// How many moments had passed when this iteration was about to end.
    pub fn moment_of_iteration(&self, iteration: u64) -> u64 {
        let earlier = self.ticks_until(|served| served.requests > iteration);
        iteration.saturating_add(self.served_before(earlier).idle_ticks)
    }

    /// How many moments had passed when this tick began.
    pub fn moment_of_tick(&self, tick: u64) -> u64 {
        self.served_before(self.ticks.partition_point(|sample| sample.end() <= tick)).moment()
    }

    /// How many iterations had ended by a moment.
    pub fn iterations_at(&self, moment: u64) -> u64 {
        let earlier = self.ticks_until(|served| served.moment() > moment);
        let iterations = moment.saturating_sub(self.served_before(earlier).idle_ticks);
        // Where ticks have been merged, some of the idle ones that came before are in the next sample.
        let next = self.ticks.get(earlier).and_then(|sample| sample.served);
        next.map_or(iterations, |next| iterations.min(next.requests))
    }

    /// How many ticks had been read by a moment.
    pub fn ticks_at(&self, moment: u64) -> u64 {
        let earlier = &self.ticks[..self.ticks_until(|served| served.moment() > moment)];
        earlier.last().map_or(0, |sample| sample.end())
    }

    /// The index of the first tick for which `is_later` is true.
    fn ticks_until(&self, is_later: impl Fn(Served) -> bool) -> usize {
        self.ticks.partition_point(|sample| !sample.served.is_some_and(&is_later))
    }

    fn served_before(&self, index: usize) -> Served {
        self.ticks[..index].last().and_then(|sample| sample.served).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Sample;

    /// 100 requests, three idle ticks, and 50 more requests.
    fn with_a_pause() -> Recording {
        let mut recording = Recording::default();
        for (first, served) in (0..).zip([[100, 0], [100, 1], [100, 2], [100, 3], [150, 3]]) {
            let served = Some(served.into());
            recording.push_tick(Sample { first, count: 1, served, ..Sample::default() });
        }
        recording.push(Sample { first: 0, count: 150, ..Sample::default() });
        recording
    }

    #[test]
    fn moments_are_requests_and_idle_ticks() {
        let recording = with_a_pause();
        assert_eq!(recording.moments(), 153);
        assert_eq!(
            [50, 99, 100, 120].map(|i| recording.moment_of_iteration(i)),
            [50, 99, 103, 123]
        );
        assert_eq!([50, 102, 103, 123].map(|m| recording.iterations_at(m)), [50, 100, 100, 120]);
        assert_eq!([0, 1, 3, 5].map(|tick| recording.moment_of_tick(tick)), [0, 100, 102, 153]);
    }

    #[test]
    fn snapshots_are_dated_in_ticks_by_the_clock() {
        let mut recording = with_a_pause();
        recording.add_snapshot(Arc::new(Snapshot {
            since: 40,
            iteration: 103,
            ..Default::default()
        }));
        let by_the_clock = recording.by_the_clock().unwrap();
        assert!(by_the_clock.is_by_the_clock() && !recording.is_by_the_clock());
        assert_eq!((by_the_clock.snapshots[0].since, by_the_clock.snapshots[0].iteration), (1, 4));
        assert_eq!(by_the_clock.sampled_iterations(), 5);
    }
}
