//! What a session does between iterations about growth: it judges, takes snapshots and warns.

use std::sync::Arc;
use std::time::Instant;

use leakfinder_analysis::Growth;
use leakfinder_probe::symbols;

use super::Session;
use crate::engine::meter::Meter;
use crate::engine::notice::Notice;
use crate::engine::pace::rest_for_work_since;
use crate::engine::search::{Occasion, Purpose, Taken, Watched};

impl Session {
    /// Looks for growth and its keeper, as far as that is due, and warns.
    pub(super) fn look(&mut self, is_sharp: bool) {
        let Some(meter) = &mut self.meter else { return };
        let (watched, now) = (self.searcher.iteration_ended(meter), meter.now);
        self.record_watched(watched);

        // The growth may have ended since a snapshot was planned for it, so it is judged first.
        let is_wanted =
            !self.is_resting() && matches!(self.due_snapshot(false), Some(Purpose::Growth { .. }));
        let growing = self.monitor.judge_if_due(&self.recording, now, is_wanted, is_sharp);
        if let Some((meter, growing)) = self.meter.as_mut().zip(growing.as_ref()) {
            meter.read_counters_by_step(growing.iter().any(|growth| growth.step.is_none()));
            self.searcher.judged(&self.recording, growing);
        }
        // Warnings wait for a snapshot that is due, so that they can name the keeper.
        self.has_pending_warnings |= growing.is_some();
        let awaits_end_of_rest = self.is_resting() && self.due_snapshot(false).is_some();
        if !self.awaits_symbols() && !awaits_end_of_rest {
            let start = Instant::now();
            if self.take_due_snapshots(false) && self.is_serving() {
                // Requests go on during a snapshot, and the growth may have ended by the time that it is done.
                self.judge();
                self.rests_until = Instant::now() + rest_for_work_since(start);
            }
            if std::mem::take(&mut self.has_pending_warnings) {
                self.warn();
            }
            self.check_surplus_if_due();
            self.read_reservations(Occasion::Routine);
        }
        self.take_profile_if_due();
        self.notices.extend(self.monitor.tell(&self.recording));
    }

    /// The leaking variable may not outlive the loop, so this is the last sure chance to see it.
    /// The growth must have just been judged.
    pub(super) fn look_a_last_time(&mut self) {
        self.take_due_snapshots(true);
        self.read_reservations(Occasion::EndOfLoop);
        self.read_last_pages();
    }

    pub(super) fn judge(&mut self) -> Vec<Growth> {
        self.catch_up();
        if self.meter.is_none() || self.is_cutting() {
            return Vec::new();
        }
        let growing = self.monitor.judge(&self.recording);
        self.searcher.judged(&self.recording, &growing);
        self.judge_by_the_clock();
        growing
    }

    /// Whether a server is in the rest that follows a snapshot. Urgent growth allows for no rest.
    fn is_resting(&self) -> bool {
        self.is_serving() && !self.monitor.is_urgent() && Instant::now() < self.rests_until
    }

    /// Whether a server's snapshot is due and has to wait. Reading symbols can take as long as
    /// thousands of requests, and the counts that later snapshots compare with must go on meanwhile.
    pub(super) fn awaits_symbols(&mut self) -> bool {
        let is_due = self.is_serving() && self.due_snapshot(false).is_some();
        let awaits = is_due
            && self.meter.as_ref().is_some_and(|meter| self.searcher.read_symbols_ahead(meter));
        if awaits && self.monitor.is_urgent() {
            self.searcher.symbols.hurry_reader();
        }
        awaits
    }

    pub(super) fn due_snapshot(&self, is_last_chance: bool) -> Option<Purpose> {
        let (due, purpose) = self.searcher.next_snapshot(&self.recording, is_last_chance)?;
        (due <= self.recording.moments()).then_some(purpose)
    }

    /// Takes the snapshots for growth and for a build-up, as far as each is due. Returns whether
    /// it took any.
    pub(super) fn take_due_snapshots(&mut self, is_last_chance: bool) -> bool {
        let mut has_taken = false;
        while let Some(purpose) = self.due_snapshot(is_last_chance)
            && let Some(meter) = &mut self.meter
        {
            let watched = self.searcher.review_watches(meter);
            let taken = self.searcher.snapshot(&self.recording, meter, purpose);
            self.record(taken);
            self.record_watched(watched);
            self.searcher.snapshot_recorded(&self.recording, purpose);
            has_taken = true;
            // A running server takes one at a time, so that it can rest between them.
            if self.is_serving() && !is_last_chance {
                break;
            }
        }
        has_taken
    }

    pub(super) fn record(&mut self, Taken { snapshot, note, .. }: Taken) {
        if let Some(note) = note {
            self.note(note);
        }
        if let Some(snapshot) = snapshot {
            self.recording.add_snapshot(Arc::new(snapshot));
            self.recording.evidence.debug_info = symbols::obstacle();
            let open_requests = self.meter.as_mut().map(Meter::open_requests);
            self.recording.evidence.open_requests = open_requests.unwrap_or_default();
        }
        self.evidence_changed();
    }

    fn record_watched(&mut self, Watched { stores, joins }: Watched) {
        let evidence = &mut self.recording.evidence;
        if stores.is_empty() && joins.is_empty() {
            return;
        }
        if !joins.is_empty() {
            evidence.joins = joins;
        }
        evidence.stores.retain(|known| {
            stores.iter().all(|new| (&new.holder, &new.inside) != (&known.holder, &known.inside))
        });
        evidence.stores.extend(stores);
        self.evidence_changed();
    }

    pub(super) fn read_reservations(&mut self, occasion: Occasion) {
        let read =
            self.meter.as_mut().and_then(|meter| self.searcher.reservations(meter, occasion));
        if let Some(reservations) = read.filter(|read| !read.is_empty()) {
            self.recording.evidence.reservations = reservations;
            self.evidence_changed();
        }
    }

    /// Copies in the steps and the source lines that new evidence refers to, and has it saved.
    pub(super) fn evidence_changed(&mut self) {
        self.copy_tables();
        self.recording.copy_sources(|file| self.searcher.symbols.source_paths(file));
        self.notices.insert(0, Notice::Save);
    }

    fn warn(&mut self) {
        let warnings = self.monitor.warn(&self.recording, self.searcher.is_watching_stores());
        if !warnings.is_empty() {
            self.notices.insert(0, Notice::Save);
            self.notices.extend(warnings);
        }
    }
}
