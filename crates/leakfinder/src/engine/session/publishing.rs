//! Decides when the metrics are brought up to date.

use std::time::{Duration, Instant};

use leakfinder_report::Findings;

use super::Session;
use crate::engine::metrics::Figures;
use crate::engine::notice::Notice;

/// No scraper asks more often.
const INTERVAL: Duration = Duration::from_secs(1);
/// A verdict takes a whole diagnosis, so the wait for the next is at least this many times that long.
const SHARE_OF_TIME: u32 = 500;

impl Session {
    pub(super) fn publish_if_due(&mut self) {
        let start = Instant::now();
        let is_news = self.recording.moments() > self.published.moments;
        if is_news && self.published.next.is_none_or(|next| start >= next) {
            self.publish(&self.findings());
            self.published.next = Some(start + INTERVAL.max(start.elapsed() * SHARE_OF_TIME));
        }
    }

    pub(super) fn publish(&mut self, findings: &Findings) {
        self.published.moments = self.recording.moments();
        self.notices.push(Notice::Metrics(Box::new(Figures::new(&self.recording, findings))));
    }
}
