//! Takes in what requests and other threads have measured.

use std::sync::Arc;
use std::time::Instant;

use leakfinder_probe::{Hub, Origin};
use leakfinder_recording::{Account, Recording, Sample, StepId, in_key_order};
use rustc_hash::FxHashMap;

use super::sampler::Reading;
use super::{Meter, Requests};
use crate::caller::Caller;
use crate::engine::traffic::Traffic;

impl Meter {
    pub(crate) fn traffic(&self) -> Option<&Arc<Traffic>> {
        self.requests.as_ref().map(|requests| &requests.traffic)
    }

    /// The traffic, which is made when it is first needed.
    pub(crate) fn open_traffic(&mut self) -> Option<Arc<Traffic>> {
        if self.requests.is_none() {
            let hub = Hub::new()?;
            self.ledger.as_mut()?.attach(hub);
            self.requests = Some(Requests::new(Traffic::new(hub, self.steps.shared())));
        }
        self.traffic().cloned()
    }

    /// Whether the iterations are requests.
    #[inline]
    pub(crate) fn is_serving(&self) -> bool {
        self.ledger.is_none()
    }

    /// Lets the traffic count the iterations from now on.
    pub(crate) fn begin_serving(&mut self, traffic: &Traffic) {
        if let Some(ledger) = self.ledger.take() {
            self.births = ledger.births();
            let peaks = self.peaks.as_ref().map(|peaks| peaks.share());
            traffic.keep_time(ledger, std::mem::take(&mut self.spare), peaks, self.iterations);
        }
    }

    /// Takes what the traffic has queued. [`Self::next_sample`] then gives its samples.
    pub(crate) fn fetch_requests(&mut self) {
        if let Some(requests) = &mut self.requests {
            requests.fetch(&mut self.steps);
        }
    }

    /// The checkpoints that requests have passed for the first time since this was last called.
    pub(crate) fn take_new_callers(&mut self) -> Vec<Caller> {
        match &mut self.requests {
            Some(requests) => std::mem::take(&mut requests.new_callers),
            None => Vec::new(),
        }
    }

    pub(crate) fn requests_table(&mut self) -> Option<Vec<leakfinder_recording::Requests>> {
        self.requests.as_mut()?.table(&mut self.steps)
    }

    /// For each step of open requests, how many of them are growing right now.
    pub(crate) fn open_requests(&mut self) -> Vec<(StepId, u64)> {
        let origins = self.traffic().map(|traffic| traffic.growing_requests()).unwrap_or_default();
        let mut counts = FxHashMap::default();
        for step in origins.into_iter().filter_map(|origin| self.steps.of(origin)) {
            *counts.entry(step).or_default() += 1;
        }
        in_key_order(counts)
    }

    /// Adds to the running iteration of a loop what other threads have done for it.
    #[cold]
    pub(super) fn note_other_threads_work(&mut self) {
        self.fetch_requests();
        while let Some(ended) = self.requests.as_mut().and_then(Requests::next) {
            self.note_tally(ended.tally);
        }
    }

    fn note_tally(&mut self, tally: Sample) {
        for visit in tally.visits {
            self.sampler.note(Reading::Visit(visit));
        }
        for flow in tally.flows {
            self.sampler.note(Reading::Flow(flow));
        }
        for (index, value) in tally.fields.into_iter().enumerate() {
            let name = value
                .and(self.requests.as_ref())
                .and_then(|requests| requests.fields.get(index).cloned());
            if let Some((name, value)) = name.zip(value) {
                self.record_fields(&[(&name, value)]);
            }
        }
    }

    /// Notes the readings of the next requests that were fetched, and returns whether there were any.
    pub(super) fn replay_request(&mut self) -> bool {
        while let Some(ended) =
            self.requests.as_mut().filter(|_| self.ledger.is_none()).and_then(Requests::next)
        {
            self.note_tally(ended.tally);
            let Some(at) = ended.at else { continue };
            for _ in &ended.sorts {
                self.count_iteration();
            }
            let level = self.note_levels(&ended.readings);
            self.note_spare(ended.spare);
            self.rose_sharply |= self.ledger_was_read(level);
            let (count, in_flight) = (ended.sorts.len() as u64, ended.in_flight);
            self.sampler.note(Reading::Requests { count, in_flight });
            self.sampler.note(Reading::Resumed(at));
            self.sampler.note(Reading::IterationEnded(self.context.take()));
            return true;
        }
        false
    }

    /// Returns the sum of the levels.
    fn note_levels(
        &mut self,
        readings: &[(Origin, leakfinder_recording::Memory, leakfinder_probe::Reading)],
    ) -> i64 {
        let mut level = 0;
        for &(origin, memory, reading) in readings {
            if let leakfinder_probe::Reading::Live(live) = reading {
                level += live.bytes;
            }
            if let step @ Some(_) = self.steps.of(origin) {
                self.sampler.note(Reading::Ledger(Account { memory, step }, reading));
            }
        }
        level
    }

    /// How many iterations have ended since the process was last read.
    pub(crate) fn iterations_unread(&self) -> u64 {
        self.iterations - self.read_at
    }

    /// Reads the process for the next request's sample, if any has ended since this was last done.
    /// Then it returns whether live memory has risen sharply meanwhile.
    pub(crate) fn read_beside_requests(&mut self, recording: &Recording) -> Option<bool> {
        (self.iterations_unread() > 0).then(|| {
            self.now = Instant::now();
            self.context = self.read_process(recording, false);
            std::mem::take(&mut self.rose_sharply)
        })
    }
}

impl Drop for Meter {
    fn drop(&mut self) {
        if let Some(traffic) = self.traffic() {
            traffic.close();
        }
    }
}
