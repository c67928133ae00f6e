//! The search for keepers. It reads the probe's records, and returns what it finds to the session.

mod joins;
mod pages;
mod reservations;
mod scanner;
mod schedule;
mod selection;
mod snapshots;
mod stores;
mod symbols;
mod tallies;
mod watches;

use std::time::{Duration, Instant};

use leakfinder_analysis::{
    BuildUp, FailedRequest, Growth, failed_request, unexplained, unexplained_build_ups,
};
use leakfinder_probe::{Failure, LiveBlock};
use leakfinder_recording::{
    Holding, Note, Pages, Recording, Reservation, Snapshot, StepId, Tensors, Unresolved,
};
use rustc_hash::FxHashMap;

pub(crate) use self::reservations::Occasion;
use self::reservations::Reservations;
use self::scanner::{Extent, Scanner};
pub(crate) use self::schedule::Purpose;
use self::schedule::{Growing, Latest, OpenBuildUp, Situation, next_snapshot};
pub(crate) use self::snapshots::Counted;
use self::snapshots::{Examined, count_tensors, examine};
pub(crate) use self::symbols::{Symbols, offsets_of};
use self::tallies::Tallies;
pub(crate) use self::tallies::live_by_site;
pub(crate) use self::watches::Watched;
use self::watches::{Watches, grows};
use crate::engine::budget::Budget;
use crate::engine::meter::Meter;

pub(crate) struct Searcher {
    pub(crate) symbols: Symbols,
    tallies: Tallies,
    /// `None` once steps end on other threads too, where they cannot be watched.
    watches: Option<Watches>,
    reservations: Reservations,
    /// The ledger's growth, as last judged.
    growing: Vec<Growth>,
    /// The unexplained build-up that has had the fewest snapshots.
    build_up: Option<BuildUp>,
    /// A server's growth without traffic, as last judged. Its iterations are ticks.
    by_the_clock: Vec<Growth>,
    /// By account: how many snapshots its build-ups have had.
    tries: FxHashMap<usize, u32>,
    latest: Option<Latest>,
    snapshots: u32,
    failure_budget: Budget,
    has_given_up: bool,
}

/// What a snapshot has brought.
#[derive(Default)]
pub(crate) struct Taken {
    pub(crate) snapshot: Option<Snapshot>,
    pub(crate) request: FailedRequest,
    pub(crate) note: Option<Note>,
}

impl Searcher {
    pub(crate) fn new(program: &str) -> Self {
        Self {
            symbols: Symbols::new(program),
            tallies: Tallies::default(),
            watches: Some(Watches::default()),
            reservations: Reservations::default(),
            growing: Vec::new(),
            build_up: None,
            by_the_clock: Vec::new(),
            tries: FxHashMap::default(),
            latest: None,
            snapshots: 0,
            // A loop may catch a failure in every iteration.
            failure_budget: Budget::new(Duration::from_secs(5), 100),
            has_given_up: false,
        }
    }

    /// Takes note that steps now end on other threads too.
    pub(crate) fn stop_watching_steps(&mut self) {
        self.watches = None;
    }

    pub(crate) fn shut_down(&mut self) {
        (self.watches, self.build_up, self.has_given_up) = (None, None, true);
        self.growing.clear();
        self.by_the_clock.clear();
        self.tallies = Tallies::default();
    }

    /// True while a watch is running, so that the searcher must be told of each step's and each
    /// iteration's end.
    pub(crate) fn is_attentive(&self) -> bool {
        self.watches.as_ref().is_some_and(Watches::are_running)
    }

    /// True while a watch of stores runs. Until it ends, a keeper's line and step may change.
    pub(crate) fn is_watching_stores(&self) -> bool {
        self.watches.as_ref().is_some_and(Watches::is_watching_stores)
    }

    #[inline]
    pub(crate) fn step_ended(&mut self, meter: &mut Meter, step: StepId, ends_iteration: bool) {
        if let Some(watches) = &mut self.watches {
            watches.step_ended(meter, step, ends_iteration);
        }
    }

    /// Does what is due between two iterations, and returns what the watches have seen anew.
    pub(crate) fn iteration_ended(&mut self, meter: &mut Meter) -> Watched {
        self.count_if_due(meter);
        let watches = self.watches.as_mut();
        watches.map(|watches| watches.iteration_ended(meter, &mut self.symbols)).unwrap_or_default()
    }

    /// Counts what each site has live, if it is time for another baseline.
    pub(crate) fn count_if_due(&mut self, meter: &Meter) {
        if meter.moments() >= self.tallies.due() && !self.has_given_up {
            self.tallies.count_now(meter);
        }
    }

    /// What the watches have seen, as far as that is still live.
    pub(crate) fn review_watches(&mut self, meter: &mut Meter) -> Watched {
        let watches = self.watches.as_mut();
        watches.map(|watches| watches.review(meter, &mut self.symbols)).unwrap_or_default()
    }

    /// Takes the growth that has just been judged.
    pub(crate) fn judged(&mut self, recording: &Recording, growing: &[Growth]) {
        if !self.has_given_up {
            // A counter's growth has no blocks to look for.
            self.growing = growing.iter().filter(|growth| growth.step.is_some()).copied().collect();
            let open = unexplained_build_ups(recording, growing).into_iter();
            self.build_up = open.min_by_key(|open| self.tries.get(&open.growth.account).copied());
        }
    }

    /// The same for a server's growth [by the clock](Recording::by_the_clock).
    pub(crate) fn judged_by_the_clock(&mut self, growing: &[Growth]) {
        if !self.has_given_up {
            self.by_the_clock = growing.to_vec();
        }
    }

    /// All known growth, with its onset as a moment. Growth by the clock comes first, since it may
    /// have begun long after the last request, and a snapshot's baseline is chosen for the first.
    fn all_growth(&self, recording: &Recording) -> Vec<Growing> {
        let growing =
            |g: &Growth, onset| Growing { account: g.account, onset, is_large: g.is_large };
        let by_tick =
            self.by_the_clock.iter().map(|g| growing(g, recording.moment_of_tick(g.trend.onset)));
        let by_iteration =
            self.growing.iter().map(|g| growing(g, recording.moment_of_iteration(g.trend.onset)));
        by_tick.chain(by_iteration).collect()
    }

    /// The next snapshot, if any is wanted: after how many moments, and what for.
    pub(crate) fn next_snapshot(
        &self,
        recording: &Recording,
        is_last_chance: bool,
    ) -> Option<(u64, Purpose)> {
        let growing = self.all_growth(recording);
        let build_up = self.build_up.map(|build_up| OpenBuildUp {
            account: build_up.growth.account,
            rising_at: recording
                .moment_of_iteration(build_up.growth.trend.onset.midpoint(build_up.until)),
            is_in_place: build_up.is_in_place(recording),
            tries: self.tries.get(&build_up.growth.account).copied().unwrap_or(0),
        });
        let (now, latest) = (recording.moments(), self.latest.as_ref());
        next_snapshot(Situation { now, is_last_chance, growing: &growing, build_up, latest })
    }

    /// The moment at which the next count or snapshot is due.
    pub(crate) fn due(&self, recording: &Recording) -> u64 {
        let snapshot = self.next_snapshot(recording, false).map_or(u64::MAX, |next| next.0);
        if self.has_given_up { u64::MAX } else { snapshot.min(self.tallies.due()) }
    }

    /// Starts to read a snapshot's symbols in the background. Returns `true` while that is unfinished.
    pub(crate) fn read_symbols_ahead(&mut self, meter: &Meter) -> bool {
        self.symbols.read_ahead(self.tallies.sites(), &meter.rooms)
    }

    /// Takes a snapshot right now. [`Self::snapshot_recorded`] must follow.
    pub(crate) fn snapshot(
        &mut self,
        recording: &Recording,
        meter: &mut Meter,
        purpose: Purpose,
    ) -> Taken {
        if let Purpose::BuildUp { account, .. } = purpose {
            *self.tries.entry(account).or_default() += 1;
            self.build_up = None;
        }
        self.take(recording, meter, purpose, None)
    }

    /// Takes note of how far the latest snapshot has explained the growth.
    pub(crate) fn snapshot_recorded(&mut self, recording: &Recording, purpose: Purpose) {
        if matches!(purpose, Purpose::Growth { .. }) {
            let is_explained_by_the_clock = self.by_the_clock.is_empty()
                || recording
                    .by_the_clock()
                    .is_none_or(|ticks| unexplained(&ticks, &self.by_the_clock).is_empty());
            self.latest = Some(Latest {
                iteration: recording.moments(),
                accounts: self.all_growth(recording).iter().map(|growth| growth.account).collect(),
                is_sure: is_explained_by_the_clock
                    && unexplained(recording, &self.growing).is_empty(),
            });
        }
    }

    /// Takes a snapshot because an allocation has failed, unless many have lately.
    pub(crate) fn snapshot_of_failure(
        &mut self,
        recording: &Recording,
        meter: &mut Meter,
        failure: &Failure<'_>,
    ) -> Taken {
        let start = Instant::now();
        if self.has_given_up || !self.failure_budget.allows(start) {
            let request = FailedRequest::at(&self.symbols.site(failure.site, &meter.rooms));
            return Taken { request, ..Taken::default() };
        }
        let onset = self.all_growth(recording).first().map_or(0, |growth| growth.onset);
        let taken = self.take(recording, meter, Purpose::Growth { onset }, Some(failure));
        self.failure_budget.charge(start);
        taken
    }

    fn take(
        &mut self,
        recording: &Recording,
        meter: &mut Meter,
        purpose: Purpose,
        failure: Option<&Failure<'_>>,
    ) -> Taken {
        let histories = self.tallies.histories(meter, purpose);
        let matters = |holding: &Holding| match purpose {
            Purpose::Growth { .. } => {
                failure.is_some()
                    || grows(&self.growing, holding)
                    || grows(&self.by_the_clock, holding)
            }
            Purpose::BuildUp { account, .. } => {
                let account = recording.accounts[account];
                (account.memory, account.step) == (holding.memory, Some(holding.step))
            }
        };
        let examined = examine(meter, &mut self.symbols, &histories, &matters, failure);
        let Examined { scanner, condensed, is_resolved } = match examined {
            Ok(examined) => examined,
            Err(error) => {
                self.shut_down();
                return Taken { note: Some(Note::NoScan(error.to_string())), ..Taken::default() };
            }
        };
        if failure.is_none() {
            self.tallies.remember(meter.moments(), &histories);
            if let Some((watches, fastest)) = self.watches.as_mut().zip(self.growing.first()) {
                watches.watch_stores(recording, meter, (&scanner, &condensed), &self.growing);
                watches.watch_joins(recording, meter, &histories, fastest);
            }
        }
        let request = failed_request(&scanner.scan).unwrap_or_default();
        let note = (!scanner.scan.complete).then_some(Note::PartialScan);
        let unresolved =
            (!is_resolved).then(|| Unresolved { build: self.symbols.build(), scan: scanner.scan });
        self.snapshots += 1;
        let snapshot = Snapshot { number: self.snapshots, unresolved, ..condensed.snapshot };
        Taken { snapshot: Some(snapshot), request, note }
    }

    /// What the resident pages hold right now, and what could not be read.
    ///
    /// Pins and failures matter only if `has_surplus`, which is when resident memory is rising.
    pub(crate) fn pages(
        &mut self,
        meter: &mut Meter,
        has_surplus: bool,
    ) -> (Option<Pages>, Option<Note>) {
        let pages = match pages::read() {
            Ok(pages) if has_surplus => pages,
            Err(error) if has_surplus => return (None, Some(Note::NoPages(error.to_string()))),
            result => return (result.ok(), None),
        };
        match pages::pins(meter, &mut self.symbols) {
            Ok(pins) => (Some(Pages { pins, ..pages }), None),
            Err(error) => (Some(pages), Some(Note::NoPins(error.to_string()))),
        }
    }

    /// The reservations that are being filled, if they were read just now.
    pub(crate) fn reservations(
        &mut self,
        meter: &mut Meter,
        occasion: Occasion,
    ) -> Option<Vec<Reservation>> {
        self.reservations.read(meter, &mut self.symbols, occasion)
    }

    /// The live tensors, each with the block that has its elements. It reads no symbols.
    pub(crate) fn live_tensors(
        &self,
        meter: &mut Meter,
        is_brief: bool,
    ) -> Vec<(LiveBlock, Tensors)> {
        if self.has_given_up {
            return Vec::new();
        }
        let histories = self.tallies.live(meter);
        let extent = if is_brief { Extent::BRIEF } else { Extent::WIDE };
        Scanner::scan(meter, &histories, extent, None)
            .map(Scanner::into_tensors)
            .unwrap_or_default()
    }

    /// Counts the live tensors.
    pub(crate) fn census(&mut self, meter: &mut Meter) -> Counted {
        let histories = self.tallies.histories(meter, Purpose::Growth { onset: 0 });
        count_tensors(meter, &mut self.symbols, &histories)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::fixtures::{leak, recording, steady_growth};

    #[test]
    fn growth_of_the_ledger_gets_a_snapshot_and_that_of_a_counter_none() {
        let (mut searcher, recording) = (Searcher::new("train"), recording([0; 100]));
        searcher.judged(&recording, &[steady_growth()]);
        assert_eq!(
            searcher.next_snapshot(&recording, false),
            Some((100, Purpose::Growth { onset: 0 }))
        );
        searcher.judged(&recording, &[Growth { step: None, ..steady_growth() }]);
        assert_eq!(searcher.next_snapshot(&recording, false), None);
    }

    #[test]
    fn growth_by_the_clock_sets_the_baseline() {
        let (mut searcher, recording) = (Searcher::new("serve"), recording(leak(100)));
        searcher.judged(&recording, &[steady_growth()]);
        searcher.judged_by_the_clock(&[Growth { account: 9, ..steady_growth() }]);
        let accounts: Vec<_> = searcher.all_growth(&recording).iter().map(|g| g.account).collect();
        assert_eq!(accounts, [9, 0]);
    }

    #[test]
    fn nothing_is_due_once_the_search_is_shut_down() {
        let (mut searcher, recording) = (Searcher::new("train"), recording(leak(100)));
        assert_eq!(searcher.due(&recording), 1);
        searcher.shut_down();
        searcher.judged(&recording, &[steady_growth()]);
        searcher.judged_by_the_clock(&[steady_growth()]);
        assert_eq!(
            (searcher.due(&recording), searcher.next_snapshot(&recording, true)),
            (u64::MAX, None)
        );
    }
}
