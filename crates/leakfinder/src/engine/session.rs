//! The state of one finder. It alone writes to the recording, and orders what its parts see.

mod census;
mod failure;
mod looks;
mod pauses;
mod peaks;
mod profile;
#[cfg(feature = "metrics")]
mod publishing;
mod serving;
mod surplus;

use std::hash::{BuildHasher, RandomState};
use std::sync::OnceLock;
use std::time::{Duration, Instant, SystemTime};

use leakfinder_analysis::{Verdict, resolve};
use leakfinder_probe::{Ledger, hook_native_libraries, once, own_memory_ran_short};
use leakfinder_recording::{Census, Ending, Gap, Note, Recording, Run, Sample, StepId, file};
use leakfinder_report::{Findings, findings};

use self::peaks::{Copied, Purpose};
use crate::caller::Caller;
use crate::engine::bisect::{Bisector, Exit, Remaining};
use crate::engine::budget::Budget;
use crate::engine::meter::{Builtin, Meter, Rooms};
use crate::engine::monitor::{ClockMonitor, Monitor};
use crate::engine::notice::Notice;
use crate::engine::search::Searcher;
use crate::engine::surplus_watch::SurplusWatch;
use crate::engine::traffic::{self, Parent};
use crate::options::Options;

/// The recording is written after each of the first iterations, since a large model dies within them.
const SAVED_AT_ONCE: u64 = 32;
/// A random number, small enough for any reader of JSON.
static PROCESS: OnceLock<u32> = OnceLock::new();

pub(crate) struct Session {
    options: Options,
    recording: Recording,
    /// Exists from the first iteration until the session stops.
    meter: Option<Meter>,
    copied_peaks: Copied,
    monitor: Monitor,
    clock: ClockMonitor,
    searcher: Searcher,
    bisector: Option<Bisector>,
    notices: Vec<Notice>,
    /// The work that the loop has handed to other threads.
    parent: Parent,
    #[cfg(feature = "metrics")]
    published: crate::engine::metrics::Published,
    /// How many iterations have begun, bisection's and requests aside.
    begun: u64,
    /// Queued samples must be recorded once this many iterations have ended.
    samples_due: u64,
    /// Whether a search or a bisection has to see each step as it ends.
    is_attentive: bool,
    /// Whether an allocation has failed in a step that had never ended, and so has no name yet.
    has_unnamed_failure: bool,
    has_told_of_death: bool,
    /// The requests that had begun when a server last gave an alarming report.
    reported_at: Option<u64>,
    /// The moment of the latest profile.
    profiled_at: u64,
    surplus: SurplusWatch,
    /// For judging the growth at the end of each epoch.
    epoch_budget: Budget,
    /// When the [rest](crate::engine::pace) after a server's last snapshot ends.
    rests_until: Instant,
    /// Whether growth has been judged, and its warnings still wait for a snapshot.
    has_pending_warnings: bool,
    in_iteration: bool,
    in_watch: bool,
    stopped: bool,
}

impl Session {
    pub(crate) fn new(options: Options) -> Self {
        // A library may have been loaded since the process began.
        _ = hook_native_libraries();
        let program = std::env::current_exe().ok();
        let program = program.as_ref().and_then(|path| path.file_name()).unwrap_or_default();
        let started = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let run = Run {
            program: program.to_string_lossy().into_owned(),
            pid: std::process::id(),
            rank: options.rank.or_else(file::rank_from_env),
            process: *once(&PROCESS, || RandomState::new().hash_one(SystemTime::now()) as u32),
            started: started.as_secs(),
            started_millis: Some(started.subsec_millis()),
            tolerance: options.tolerance(),
            is_tolerance_set: options.tolerance.is_some(),
            bounds: options.bounds.clone(),
            bounds_at: options.bounds_at.clone(),
            this_thread_only: options.this_thread_only,
            tick_seconds: options.ticks.map(|ticks| ticks.period.as_secs_f64()),
        };
        let mut session = Self {
            meter: None,
            copied_peaks: Copied::default(),
            monitor: Monitor::new(&options),
            clock: ClockMonitor::new(&options),
            searcher: Searcher::new(&run.program),
            bisector: options.bisect.then(|| Bisector::new(options.exit_after_bisection)),
            options,
            recording: Recording { run, ..Recording::default() },
            notices: Vec::new(),
            parent: Parent::default(),
            #[cfg(feature = "metrics")]
            published: crate::engine::metrics::Published::default(),
            begun: 0,
            samples_due: 0,
            is_attentive: true,
            has_unnamed_failure: false,
            has_told_of_death: false,
            reported_at: None,
            profiled_at: 0,
            surplus: SurplusWatch::default(),
            epoch_budget: Budget::new(Duration::from_millis(20), 500),
            rests_until: Instant::now(),
            has_pending_warnings: false,
            in_iteration: false,
            in_watch: false,
            stopped: false,
        };
        session.copy_bisection();
        session
    }

    /// The recording as it is to be saved.
    pub(crate) fn recording(&mut self) -> &Recording {
        self.catch_up();
        self.copy_peaks(Purpose::Save);
        &self.recording
    }

    #[inline]
    pub(crate) fn has_notices(&self) -> bool {
        !self.notices.is_empty()
    }

    pub(crate) fn take_notices(&mut self) -> Vec<Notice> {
        std::mem::take(&mut self.notices)
    }

    pub(crate) fn note(&mut self, note: Note) {
        self.recording.evidence.note(note);
    }

    /// Stops measuring, for a reason that rules out `no_leak`.
    #[cold]
    pub(crate) fn stop(&mut self, gap: Gap) {
        self.recording.evidence.coverage.unmeasured = Some(gap);
        self.shut_down();
    }

    fn shut_down(&mut self) {
        self.begun = self.begun();
        self.searcher.shut_down();
        (self.meter, self.stopped) = (None, true);
    }

    fn start(&mut self, caller: Caller, open_ledger: fn(bool) -> Option<Ledger>) {
        if self.meter.is_none() && !self.stopped {
            let run = &self.recording.run;
            self.meter = Meter::start(&run.program, caller, run.this_thread_only, open_ledger);
            self.searcher.symbols.add_caller(&caller);
            if self.meter.is_none() {
                self.stop(Gap::NoLedger);
            }
        }
    }

    /// Returns whether the loop counts iterations, which one inside another does not.
    pub(crate) fn enter_loop(&mut self, caller: Caller) -> bool {
        if self.in_watch {
            return false;
        }
        self.start(caller, Ledger::open);
        if let Some(bisector) = &mut self.bisector {
            bisector.enter_loop();
        }
        self.in_watch = true;
        true
    }

    /// Returns whether to cut the iteration before its body.
    pub(crate) fn after_next(&mut self) -> bool {
        self.begin_iteration();
        self.end_builtin(Builtin::Next).is_some_and(|step| self.cuts_after(step, true))
    }

    /// An iteration that is left stays open: by now the leaking variable may be gone.
    pub(crate) fn leave_loop(&mut self, exit: Exit) {
        (self.in_watch, self.has_unnamed_failure) = (false, false);
        if exit == Exit::Exhausted {
            self.end_builtin(Builtin::Next);
        }
        if let Some(meter) = &mut self.meter {
            meter.steps.leave_loop();
        }
        let start = Instant::now();
        if exit != Exit::Panicked && self.epoch_budget.allows(start) {
            self.judge();
            self.epoch_budget.charge(start);
            self.look_a_last_time();
        }
        if self.bisector.as_mut().is_some_and(|bisector| bisector.leave_loop(exit)) {
            self.exit();
        }
    }

    pub(crate) fn next_iteration(&mut self, caller: Caller) {
        if !self.in_watch {
            self.start(caller, Ledger::open);
            self.end_iteration((0, None));
            self.begin_iteration();
        }
    }

    /// Returns whether to cut the iteration here.
    pub(crate) fn checkpoint(
        &mut self,
        caller: &Caller,
        name: &str,
        fields: &[(&str, f64)],
    ) -> bool {
        if self.parent.has_family() {
            self.tell_family(traffic::Ending::Checkpoint(name, caller));
        }
        let Some(meter) = self.meter.as_mut().filter(|meter| !meter.is_serving()) else {
            return false;
        };
        let step = meter.steps.expected(name).unwrap_or_else(
            #[cold]
            || {
                let known = meter.steps.table().len();
                let step = meter.steps.named(name, caller);
                if step >= known {
                    self.searcher.symbols.add_caller(caller);
                }
                let failure = self.recording.evidence.out_of_memory.as_mut();
                if let Some(failure) =
                    failure.filter(|_| std::mem::take(&mut self.has_unnamed_failure))
                {
                    failure.step.clone_from(&meter.steps.table()[step].name);
                }
                step
            },
        );
        if !fields.is_empty() {
            meter.record_fields(fields);
        }
        self.end_step(step, false);
        self.in_iteration && self.cuts_after(step, caller.can_cut)
    }

    fn begin_iteration(&mut self) {
        (self.in_iteration, self.has_unnamed_failure) = (true, false);
        self.begun += u64::from(!self.is_cutting() && !self.stopped);
    }

    fn is_cutting(&self) -> bool {
        self.bisector.as_ref().is_some_and(Bisector::has_cut)
    }

    fn cuts_after(&mut self, step: StepId, can_cut: bool) -> bool {
        self.is_attentive && self.bisector.as_mut().is_some_and(|b| b.passed(step, can_cut))
    }

    #[inline]
    fn end_builtin(&mut self, builtin: Builtin) -> Option<StepId> {
        if self.parent.has_family() {
            self.tell_family(if matches!(builtin, Builtin::End) {
                traffic::Ending::End
            } else {
                traffic::Ending::Next
            });
        }
        let step = self.meter.as_mut().filter(|meter| !meter.is_serving())?.steps.builtin(builtin);
        self.end_step(step, matches!(builtin, Builtin::End));
        Some(step)
    }

    // One copy for all callers, so that it stays in the processor's cache.
    #[inline(never)]
    fn end_step(&mut self, step: StepId, ends_iteration: bool) {
        let Some(meter) = &mut self.meter else { return };
        meter.end_step(step, ends_iteration);
        if self.is_attentive {
            self.searcher.step_ended(meter, step, ends_iteration);
        }
        if meter.is_full() {
            self.make_room();
        }
    }

    #[cold]
    fn make_room(&mut self) {
        self.catch_up();
        if let Some(meter) = &mut self.meter {
            meter.restart_clock();
        }
    }

    pub(crate) fn end_iteration(&mut self, remaining: Remaining) {
        if self.begun > 0 {
            self.end_builtin(Builtin::End);
        }
        let Some(meter) = &mut self.meter else { return };
        meter.steps.begin_iteration();
        if !std::mem::take(&mut self.in_iteration) {
            return;
        }
        let on_trial = self.bisector.as_ref().is_some_and(Bisector::is_on_trial);
        let is_sharp = meter.end_iteration(&self.recording, on_trial);
        if is_sharp || self.is_attentive || meter.iterations >= self.samples_due {
            self.attend(remaining, is_sharp);
        }
    }

    /// The work between two iterations that a quiet loop needs only now and then.
    #[cold]
    fn attend(&mut self, remaining: Remaining, is_sharp: bool) {
        self.give_way_if_short();
        let trial_sample = self.catch_up();
        if !self.is_cutting() {
            self.look(is_sharp);
        }
        self.bisect(trial_sample, remaining);
        #[cfg(feature = "metrics")]
        self.publish_if_due();
        let Some(meter) = &mut self.meter else { return };
        let saves = self.options.record_to.is_some() && meter.iterations <= SAVED_AT_ONCE;
        if saves {
            self.notices.insert(0, Notice::Save);
        }
        self.is_attentive = self.bisector.is_some() || self.searcher.is_attentive();
        // Without a ledger, the counters would take a growing queue of samples for the loop's memory.
        if self.recording.evidence.coverage.ledger && !saves {
            let look = self.monitor.next_due(meter.iterations);
            self.samples_due = look.min(self.searcher.due(&self.recording));
        }
        meter.restart_clock();
    }

    fn give_way_if_short(&mut self) {
        if own_memory_ran_short() {
            self.searcher.shut_down();
            self.note(Note::ShortOfMemory);
            self.stop_following_peaks();
        }
    }

    /// Records the iterations that wait. A cut loop is not the user's, so from the first cut on
    /// the sample is returned instead, for bisection alone.
    fn catch_up(&mut self) -> Option<Sample> {
        let (is_cutting, mut trial_sample) = (self.is_cutting(), None);
        self.fetch_requests();
        while let Some(sample) = self.meter.as_mut()?.next_sample() {
            if sample.levels.len() > self.recording.accounts.len() {
                self.copy_tables();
            }
            if is_cutting {
                trial_sample = Some(sample);
            } else {
                self.recording.push(sample);
                self.monitor.sample_added(&self.recording);
            }
        }
        if let Some(table) = self.meter.as_mut()?.requests_table() {
            self.recording.evidence.requests = table;
        }
        self.copy_tables();
        trial_sample
    }

    fn copy_tables(&mut self) {
        let Some(tables) = self.meter.as_mut().map(Meter::tables) else { return };
        let Recording { steps, accounts, fields, evidence, .. } = &mut self.recording;
        steps.extend_from_slice(&tables.steps[steps.len()..]);
        accounts.extend_from_slice(&tables.accounts[accounts.len()..]);
        fields.extend_from_slice(&tables.fields[fields.len()..]);
        evidence.devices.extend_from_slice(&tables.devices[evidence.devices.len()..]);
        evidence.coverage = tables.coverage;
        for note in tables.notes {
            evidence.note(note);
        }
    }

    fn bisect(&mut self, trial_sample: Option<Sample>, remaining: Remaining) {
        let Some(bisector) = &mut self.bisector else { return };
        let changed = match trial_sample {
            Some(sample) => bisector.trial_iteration_ended(&self.recording, &sample),
            None => bisector.uncut_iteration_ended(
                &self.recording,
                remaining,
                self.searcher.is_watching_stores(),
            ),
        };
        let (has_cut, must_exit) = (bisector.has_cut(), bisector.must_exit());
        if has_cut {
            self.searcher.shut_down();
            self.stop_following_peaks();
        }
        if must_exit {
            self.exit();
        } else if changed {
            self.copy_bisection();
            self.notices.push(Notice::Save);
        }
    }

    fn copy_bisection(&mut self) {
        self.recording.evidence.bisection = self.bisector.as_ref().map(|b| b.evidence().clone());
    }

    fn exit(&mut self) {
        let findings = self.conclude();
        self.notices.push(Notice::Exit(Box::new(findings)));
    }

    fn copy_peaks(&mut self, purpose: Purpose) {
        let begun = self.begun();
        let Some(meter) = self.meter.as_mut().filter(|meter| meter.peaks.is_some()) else { return };
        let last = begun.saturating_sub(1);
        self.copied_peaks.update(&mut self.recording, meter, &self.searcher, purpose, last);
        self.copy_tables();
    }

    fn stop_following_peaks(&mut self) {
        self.copy_peaks(Purpose::Report);
        if let Some(meter) = &mut self.meter {
            meter.peaks = None;
        }
    }

    /// Brings the peaks up to date, and reads the symbols that were put off, if there is room.
    fn resolve(&mut self) {
        self.copy_peaks(Purpose::Report);
        if self.recording.unresolved().next().is_none() {
            return;
        }
        // A profile may be asked for before the first request, and so before there is a meter.
        let rooms = match &self.meter {
            Some(meter) => &meter.rooms,
            None => &Rooms::find(),
        };
        let symbols = &mut self.searcher.symbols;
        if let Some(sites) = symbols.read_postponed(&self.recording, rooms) {
            resolve(&mut self.recording, sites);
            self.recording.copy_sources(|file| symbols.source_paths(file));
            self.notices.insert(0, Notice::Save);
        }
    }

    pub(crate) fn report(&mut self) -> Findings {
        if let Some(meter) = &mut self.meter {
            meter.look_for_devices();
        }
        self.catch_up();
        if self.is_serving() {
            // A server has no end of an epoch, and seldom an end at all.
            self.wait_if_last_tick_is_stale();
            self.tend();
            self.searcher.symbols.wait_for_reader();
            self.judge();
            self.look_a_last_time();
            self.take_profile_for_file();
        }
        self.resolve();
        let findings = self.findings();
        self.reported_at = (self.is_serving() && is_alarming(&findings)).then(|| self.begun());
        #[cfg(feature = "metrics")]
        self.publish(&findings);
        findings
    }

    fn findings(&self) -> Findings {
        let findings = findings(&self.recording);
        // The process is evidently alive.
        Findings { iterations: findings.iterations.max(self.begun()), ended: true, ..findings }
    }

    pub(crate) fn census(&mut self) -> Census {
        self.catch_up();
        let Some(meter) = &mut self.meter else { return Census::default() };
        self.searcher.symbols.wait_for_reader();
        let mut counted = self.searcher.census(meter);
        let note = counted.note.take();
        let census = census::of(meter, counted);
        self.copy_tables();
        if let Some(note) = note {
            self.note(note);
        }
        self.recording.evidence.census.insert(census).clone()
    }

    /// Nobody sees the report of a clean loop whose finder is dropped, so its symbols stay unread.
    pub(crate) fn abandon(&mut self) -> Findings {
        let is_seen = self.options.record_to.is_some()
            || self.options.exit_after_bisection
            || self.recording.evidence.out_of_memory.is_some();
        if !is_seen
            && self.judge().is_empty()
            && let Some(meter) = &mut self.meter
        {
            meter.peaks = None;
        }
        self.finish()
    }

    pub(crate) fn finish(&mut self) -> Findings {
        if self.options.exit_after_bisection && !std::thread::panicking() {
            self.exit();
        }
        self.conclude()
    }

    fn conclude(&mut self) -> Findings {
        if self.is_serving() {
            self.catch_up();
            self.wait_if_last_tick_is_stale();
        }
        self.tend();
        self.searcher.symbols.wait_for_reader();
        if let Some(meter) = &mut self.meter {
            meter.look_for_devices();
        }
        self.judge();
        self.look_a_last_time();
        if self.options.census && self.recording.evidence.census.is_none() && self.meter.is_some() {
            self.census();
        }
        self.take_profile_for_file();
        self.resolve();
        if let Some(bisector) = &mut self.bisector {
            bisector.finish(&self.recording);
        }
        self.copy_bisection();
        self.shut_down();
        let symbol_nanos = self.searcher.symbols.time().as_nanos() as u64;
        self.recording.evidence.ending = Some(Ending { iterations: self.begun, symbol_nanos });
        let findings = self.findings();
        #[cfg(feature = "metrics")]
        self.publish(&findings);
        if findings.verdict == Verdict::NoLeak {
            self.notices.extend(self.monitor.clear(&self.recording));
            self.clear_by_the_clock();
        }
        findings
    }
}

/// True if the user must be told of these findings even without asking.
pub(crate) fn is_alarming(findings: &Findings) -> bool {
    findings.verdict == Verdict::Leak || findings.out_of_memory.is_some()
}
