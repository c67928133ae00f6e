//! What a session does about memory that is charged beyond the live blocks.

use leakfinder_analysis::{
    Keeper, NOTABLE_SURPLUS, fragmentation, growth, has_surplus, resident_leak, usage,
};
use leakfinder_probe::os;

use super::Session;
use crate::engine::notice::{Event, Notice};
use crate::engine::search::Occasion;

impl Session {
    /// Checks for a surplus. The pages are read only if there is a surplus.
    pub(super) fn check_surplus_if_due(&mut self) {
        let now = self.recording.sampled_iterations();
        if !self.surplus.is_check_due(now) {
            return;
        }
        let is_first = std::mem::replace(&mut self.surplus.checked_at, now) == 0;
        if is_first && os::resident().is_ok_and(|resident| resident.anonymous > NOTABLE_SURPLUS) {
            self.read_pages(false);
            self.recording.evidence.first_pages = self.recording.evidence.pages.clone();
        }
        let mut leak = None;
        if has_surplus(&self.recording) {
            self.read_pages(true);
            self.read_reservations(Occasion::Surplus);
            leak = resident_leak(&self.recording, &growth(&self.recording));
        }
        if let Some(meter) = self.meter.as_mut().filter(|_| leak.is_some()) {
            meter.read_resident_by_step();
        }
        for keeper in leak.into_iter().chain(fragmentation(&self.recording)) {
            self.warn_once_of(&keeper);
        }
    }

    /// Reads the pages for the report, unless the run has hardly gone on since that was last done.
    pub(super) fn read_last_pages(&mut self) {
        if self.surplus.is_reading_stale(self.recording.sampled_iterations()) {
            self.read_pages(has_surplus(&self.recording));
        }
    }

    fn read_pages(&mut self, is_rising: bool) {
        self.surplus.read_at = self.recording.sampled_iterations();
        let is_ours =
            self.recording.evidence.coverage.ledger && !self.recording.run.this_thread_only;
        if let Some(meter) = self.meter.as_mut().filter(|_| is_ours) {
            let (pages, note) = self.searcher.pages(meter, is_rising);
            self.recording.evidence.pages = pages;
            if let Some(note) = note {
                self.note(note);
            }
            self.evidence_changed();
        }
    }

    fn warn_once_of(&mut self, keeper: &Keeper) {
        let iteration = self.recording.sampled_iterations();
        let mut places = usage(&self.recording, &[*keeper.main()]).into_iter();
        let place = places.find(|usage| usage.place == keeper.memory.place());
        let iterations_left = place.and_then(|usage| usage.iterations_left);
        let is_slack = keeper.main().is_slack;
        if self.options.warn
            && self.surplus.should_warn_once(is_slack, keeper.total(), iteration, iterations_left)
        {
            let leak = Box::new(leakfinder_report::leak(&self.recording, keeper));
            self.notices.push(Notice::Event(match is_slack {
                true => Event::Slack { iteration, slack: leak, iterations_left },
                false => Event::Leak { iteration, leak, iterations_left },
            }));
        }
    }
}
