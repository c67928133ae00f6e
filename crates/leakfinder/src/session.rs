//! The state of one finder, and the order in which its parts see the loop's events.

mod counters;
mod devices;
mod history_size;
mod mappings;
mod meter;
mod monitor;
mod sampler;
mod steps;
mod warnings;

use std::time::SystemTime;

use leakfinder_analysis::analyse;
use leakfinder_recording::{Census, Ending, Recording, Run, Sample, StepId, file};

pub(crate) use meter::Meter;
pub(crate) use steps::Builtin;

use crate::Report;
use crate::bisect::{Bisector, Remaining};
use crate::builder::Options;
use crate::checkpoint::Site;
use crate::notice::Notice;
use crate::search::Searcher;
use monitor::Monitor;

/// How a watched loop ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Exit {
    Exhausted,
    /// By `break`, `?`, `return` or an adapter such as `take`.
    Left,
    Panicked,
}

pub(crate) struct Session {
    options: Options,
    recording: Recording,
    /// Exists from the first iteration until the session stops.
    meter: Option<Meter>,
    monitor: Monitor,
    searcher: Searcher,
    bisector: Option<Bisector>,
    notices: Vec<Notice>,
    /// How many iterations have begun, bisection's aside.
    begun: u64,
    /// The count of iterations from which their samples can wait no longer.
    samples_due: u64,
    /// Whether a search or a bisection has to see each step as it ends.
    is_attentive: bool,
    in_iteration: bool,
    in_watch: bool,
    stopped: bool,
}

impl Session {
    pub(crate) fn new(options: Options) -> Self {
        let program = std::env::current_exe().ok();
        let program = program.as_ref().and_then(|path| path.file_name()).unwrap_or_default();
        let run = Run {
            program: program.to_string_lossy().into_owned(),
            pid: std::process::id(),
            rank: file::rank_from_env(),
            started: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs(),
            tolerance: options.tolerance,
            bounds: options.bounds.clone(),
            this_thread_only: options.this_thread_only,
        };
        let mut recording = Recording { run, ..Recording::default() };
        Self {
            meter: None,
            monitor: Monitor::new(&options),
            searcher: Searcher::new(&recording.run.program, options.census),
            bisector: options
                .bisect
                .then(|| Bisector::new(&mut recording, options.exit_after_bisection)),
            is_attentive: options.bisect,
            options,
            recording,
            notices: Vec::new(),
            begun: 0,
            samples_due: 0,
            in_iteration: false,
            in_watch: false,
            stopped: false,
        }
    }

    pub(crate) fn recording(&mut self) -> &Recording {
        self.catch_up();
        &self.recording
    }

    #[inline]
    pub(crate) fn has_notices(&self) -> bool {
        !self.notices.is_empty()
    }

    pub(crate) fn take_notices(&mut self) -> Vec<Notice> {
        std::mem::take(&mut self.notices)
    }

    pub(crate) fn note(&mut self, text: &str) {
        add_note(&mut self.recording, text);
    }

    /// Stops measuring, for a reason that rules out `no_leak`.
    #[cold]
    pub(crate) fn stop(&mut self, reason: &str) {
        self.recording.evidence.coverage.unmeasured = Some(reason.to_owned());
        self.shut_down();
    }

    fn shut_down(&mut self) {
        self.searcher.shut_down();
        (self.meter, self.stopped) = (None, true);
    }

    fn start(&mut self, site: Site) {
        if self.meter.is_none() && !self.stopped {
            self.meter = Meter::start(&mut self.recording, site, &self.options);
            self.searcher.add_user_site(&site);
            if self.meter.is_none() {
                self.stop("no ledger was free, as when more than a thousand threads are alive");
            }
        }
    }

    /// Returns whether the loop counts iterations, which one inside another does not.
    pub(crate) fn enter_loop(&mut self, site: Site) -> bool {
        if self.in_watch {
            return false;
        }
        self.start(site);
        self.bisector.iter_mut().for_each(Bisector::enter_loop);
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
        self.in_watch = false;
        if exit == Exit::Exhausted {
            self.end_builtin(Builtin::Next);
        }
        self.catch_up();
        let Some(meter) = &mut self.meter else { return };
        meter.steps.leave_loop();
        self.searcher.note_failure(&mut self.recording, meter, None);
        if exit != Exit::Panicked {
            self.searcher.loop_ended(&mut self.recording, meter);
        }
        if self.bisector.as_mut().is_some_and(|bisector| bisector.leave_loop(exit)) {
            self.exit();
        }
    }

    pub(crate) fn next_iteration(&mut self, site: Site) {
        if !self.in_watch {
            self.start(site);
            self.end_iteration((0, None));
            self.begin_iteration();
        }
    }

    /// Returns whether to cut the iteration here.
    pub(crate) fn checkpoint(&mut self, site: &Site, name: &str, fields: &[(&str, f64)]) -> bool {
        let Some(meter) = &mut self.meter else { return false };
        let step = meter.steps.expected(&self.recording, name).unwrap_or_else(
            #[cold]
            || {
                let known = self.recording.steps.len();
                let step = meter.steps.named(&mut self.recording, name, site);
                if step >= known {
                    self.searcher.add_user_site(site);
                }
                step
            },
        );
        if !fields.is_empty() {
            meter.record_fields(&mut self.recording, fields);
        }
        self.end_step(step, false);
        self.in_iteration && self.cuts_after(step, site.can_cut)
    }

    fn begin_iteration(&mut self) {
        self.in_iteration = true;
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
        let step = self.meter.as_mut()?.steps.builtin(&mut self.recording, builtin);
        self.end_step(step, matches!(builtin, Builtin::End));
        Some(step)
    }

    // One copy for all callers, so that it stays in the processor's cache.
    #[inline(never)]
    fn end_step(&mut self, step: StepId, ends_iteration: bool) {
        if self.searcher.has_new_failure() {
            self.note_failure_in(step);
        }
        let Some(meter) = &mut self.meter else { return };
        meter.end_step(step, ends_iteration);
        if self.is_attentive {
            self.searcher.step_ended(meter, step);
        }
        if meter.sampler.is_full() {
            self.make_room();
        }
    }

    #[cold]
    fn make_room(&mut self) {
        self.catch_up();
        self.meter.iter_mut().for_each(Meter::restart_clock);
    }

    #[cold]
    fn note_failure_in(&mut self, step: StepId) {
        self.catch_up();
        if let Some(meter) = &mut self.meter {
            self.searcher.note_failure(&mut self.recording, meter, Some(step));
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
        meter.end_iteration(&mut self.recording, on_trial);
        if self.is_attentive || meter.iterations >= self.samples_due {
            self.attend(remaining);
        }
    }

    /// The work between two iterations that a quiet loop needs only now and then.
    #[cold]
    fn attend(&mut self, remaining: Remaining) {
        let trial_sample = self.catch_up();
        if let Some(bisector) = &mut self.bisector {
            let changed = match trial_sample {
                Some(sample) => bisector.trial_iteration_ended(&mut self.recording, &sample),
                None => {
                    bisector.uncut_iteration_ended(&mut self.recording, remaining, &self.searcher)
                }
            };
            if bisector.has_cut() {
                self.searcher.shut_down();
            }
            if bisector.must_exit() {
                self.exit();
            } else if changed {
                self.notices.push(Notice::Save);
            }
        }
        let Some(meter) = &mut self.meter else { return };
        self.is_attentive = self.bisector.is_some() || self.searcher.is_searching();
        // Without a ledger, only samples that come one by one can be told from the loop's memory.
        if self.recording.evidence.coverage.ledger {
            self.samples_due = self.monitor.next_due(meter.iterations);
        }
        meter.restart_clock();
    }

    /// Records the iterations that wait. A cut loop is not the user's, so from the first cut on
    /// the sample is returned instead, for bisection alone.
    fn catch_up(&mut self) -> Option<Sample> {
        let cutting = self.is_cutting();
        let (meter, recording) = (self.meter.as_mut()?, &mut self.recording);
        while let Some(sample) = meter.sampler.next_sample(recording) {
            if cutting {
                return Some(sample);
            }
            recording.push(sample);
            self.searcher.iteration_ended(recording, meter);
            self.monitor.iteration_ended(recording, meter, &mut self.searcher, &mut self.notices);
        }
        None
    }

    fn exit(&mut self) {
        let report = self.conclude();
        self.notices.push(Notice::Exit(report));
    }

    pub(crate) fn report(&mut self) -> Report {
        self.catch_up();
        if let Some(meter) = &mut self.meter {
            meter.look_for_devices(&mut self.recording);
        }
        let mut findings = analyse(&self.recording);
        findings.iterations = findings.iterations.max(self.begun);
        // The process is evidently alive.
        findings.ended = true;
        Report::new(findings)
    }

    pub(crate) fn census(&mut self) -> Census {
        self.catch_up();
        let Some(meter) = &mut self.meter else { return Census::default() };
        self.searcher.census(&mut self.recording, meter)
    }

    pub(crate) fn finish(&mut self) -> Report {
        if self.options.exit_after_bisection && !std::thread::panicking() {
            self.exit();
        }
        self.conclude()
    }

    fn conclude(&mut self) -> Report {
        self.catch_up();
        if let Some(meter) = &mut self.meter {
            self.searcher.note_failure(&mut self.recording, meter, None);
            self.searcher.loop_ended(&mut self.recording, meter);
            meter.look_for_devices(&mut self.recording);
        }
        self.bisector
            .iter_mut()
            .for_each(|bisector| bisector.finish(&mut self.recording, self.searcher.turnover()));
        self.shut_down();
        self.recording.evidence.ending = Some(Ending {
            iterations: self.begun,
            symbol_nanos: self.searcher.symbol_time().as_nanos() as u64,
        });
        self.report()
    }
}

#[cold]
pub(crate) fn add_note(recording: &mut Recording, text: &str) {
    let notes = &mut recording.evidence.notes;
    if notes.iter().all(|note| note != text) {
        notes.push(text.to_owned());
    }
}
