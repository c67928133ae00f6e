//! Reads the probes at the end of each step and iteration.

use std::time::Instant;

use leakfinder_probe::{Amount, Ledger, Origin, allocator_installed, os, threads};
use leakfinder_recording::{Account, Memory, Recording, StepId};

use super::add_note;
use super::counters::Counters;
use super::sampler::{Reading, Sampler};
use super::steps::Steps;
use crate::builder::Options;
use crate::checkpoint::Site;
use crate::handle;

const MAX_FIELDS: usize = 64;

pub(crate) struct Meter {
    pub(crate) ledger: Ledger,
    pub(crate) steps: Steps,
    pub(super) counters: Counters,
    pub(super) sampler: Sampler,
    /// How many iterations have ended.
    pub(super) iterations: u64,
    /// When the latest step ended.
    pub(super) now: Instant,
    finders_made: u64,
}

impl Meter {
    pub(super) fn start(recording: &mut Recording, site: Site, options: &Options) -> Option<Self> {
        recording.evidence.coverage.ledger = allocator_installed();
        recording.evidence.limit = os::limit();
        let counters = Counters::open(recording, options.this_thread_only);
        let now = Instant::now();
        Some(Self {
            ledger: Ledger::open()?,
            steps: Steps::new(site),
            counters,
            sampler: Sampler::new(now),
            iterations: 0,
            now,
            finders_made: handle::population().1,
        })
    }

    /// Leaves the finder's own work since the last step out of the next one's time.
    pub(super) fn restart_clock(&mut self) {
        self.sampler.note(Reading::Resumed(Instant::now()));
    }

    pub(crate) fn look_for_devices(&mut self, recording: &mut Recording) {
        self.counters.devices.discover(recording);
    }

    #[inline(never)]
    pub(super) fn record_fields(&mut self, recording: &mut Recording, fields: &[(&str, f64)]) {
        for &(name, value) in fields {
            let known = recording.fields.iter().position(|known| known == name);
            let index = known.unwrap_or(recording.fields.len());
            if index == MAX_FIELDS {
                add_note(
                    recording,
                    "There are more than 64 distinct fields. The rest were left out.",
                );
                continue;
            }
            recording.fields.extend(known.is_none().then(|| name.to_owned()));
            self.sampler.note(Reading::Field(index, value));
        }
    }

    #[inline]
    pub(super) fn end_step(&mut self, step: StepId, ends_iteration: bool) {
        self.now = Instant::now();
        self.sampler.note(Reading::StepEnded(step, self.now));
        let mut note = |flow| self.sampler.note(Reading::Flow(flow));
        self.ledger.end_step(step, self.steps.ended(step, ends_iteration), &mut note);
        self.counters.step_ended(step, note);
    }

    /// With `thorough`, every counter is read, whatever it costs.
    pub(super) fn end_iteration(&mut self, recording: &mut Recording, thorough: bool) {
        let iteration = self.iterations;
        self.iterations += 1;
        self.note_company(recording);
        let scope = Scope::of(recording);
        scope.read(&self.ledger, &mut |origin, memory, amount| {
            if let step @ Some(_) = self.steps.of(recording, origin) {
                self.sampler.note(Reading::Live(Account { memory, step }, amount));
            }
        });
        let gauges = self.counters.iteration_ended(recording, iteration, self.now, thorough);
        for &(memory, bytes) in self.counters.fresh_levels() {
            let account = Account { memory, step: None };
            self.sampler.note(Reading::Live(account, Amount { bytes, blocks: 0 }));
        }
        let took_time = gauges.is_some() || !self.counters.fresh_levels().is_empty();
        self.sampler.note(Reading::IterationEnded(gauges));
        if took_time {
            self.restart_clock();
        }
    }

    /// What is live right now, by origin.
    pub(crate) fn live(&self, recording: &Recording) -> Vec<(Origin, Memory, Amount)> {
        let mut live = Vec::new();
        let mut add = |origin, memory, amount| live.push((origin, memory, amount));
        Scope::of(recording).read(&self.ledger, &mut add);
        live
    }

    fn note_company(&mut self, recording: &mut Recording) {
        let (alive, made) = handle::population();
        if alive > 1 || std::mem::replace(&mut self.finders_made, made) != made {
            // Rounded up, so that the evidence is not written anew for each iteration.
            let until =
                self.iterations.next_multiple_of((self.iterations / 16).next_power_of_two());
            recording.evidence.coverage.overlapped_until = Some(until);
        } else if handle::take_stray_checkpoint() {
            add_note(
                recording,
                "A checkpoint ran on another thread than the loop's, and was ignored. What such a \
                 thread allocates is counted under its name.",
            );
        }
    }
}

/// The origins that a finder answers for.
struct Scope {
    steps: usize,
    other_threads: bool,
}

impl Scope {
    fn of(recording: &Recording) -> Self {
        Self { steps: recording.steps.len(), other_threads: !recording.run.this_thread_only }
    }

    /// Calls `each` with those that hold anything.
    fn read(&self, ledger: &Ledger, each: &mut dyn FnMut(Origin, Memory, Amount)) {
        let mut add = |origin, memory, amount| {
            if amount != Amount::default() {
                each(origin, memory, amount);
            }
        };
        ledger.read(self.steps, &mut add);
        if self.other_threads {
            threads(|thread, memory, amount| {
                if thread != ledger.thread() {
                    add(Origin::Thread(thread), memory, amount);
                }
            });
        }
    }
}
