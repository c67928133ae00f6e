//! Turns the probes' readings into one sample per iteration.

use std::time::Instant;

use leakfinder_probe::{Amount, Ledger, Origin, allocator_installed, os, threads};
use leakfinder_recording::{Account, Level, Memory, Recording, Sample, StepId, StepRole, Visit};
use rustc_hash::FxHashMap;

use super::add_note;
use super::counters::Counters;
use super::spares::Spares;
use super::steps::Steps;
use crate::builder::Options;
use crate::checkpoint::Site;
use crate::handle;

const MAX_FIELDS: usize = 64;

pub(crate) struct Meter {
    pub(crate) ledger: Ledger,
    pub(crate) steps: Steps,
    pub(super) counters: Counters,
    pub(super) spares: Spares,
    accounts: FxHashMap<Account, usize>,
    /// The running iteration's.
    sample: Sample,
    /// By step: one more than the last iteration in which it ran.
    last_ran: Vec<u64>,
    readings: Vec<(Origin, Memory, Amount)>,
    start: Instant,
    step_start: Instant,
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
            spares: Spares::default(),
            accounts: FxHashMap::default(),
            sample: Sample { count: 1, ..Sample::default() },
            last_ran: Vec::new(),
            readings: Vec::new(),
            start: now,
            step_start: now,
            finders_made: handle::population().1,
        })
    }

    /// When the latest step ended.
    pub(super) fn now(&self) -> Instant {
        self.step_start
    }

    /// Leaves the finder's own work between two iterations out of the next step's time.
    pub(super) fn restart_clock(&mut self) {
        self.step_start = Instant::now();
    }

    pub(crate) fn look_for_devices(&mut self, recording: &mut Recording) {
        self.counters.devices.discover(recording);
    }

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
            self.sample.fields.resize(recording.fields.len(), None);
            self.sample.fields[index] = Some(value).filter(|value| value.is_finite());
        }
    }

    pub(super) fn end_step(&mut self, recording: &Recording, step: StepId) {
        let now = Instant::now();
        let nanos = (now - std::mem::replace(&mut self.step_start, now)).as_nanos() as u64;
        if self.last_ran.len() <= step {
            self.last_ran.resize(step + 1, 0);
        }
        let sample = &mut self.sample;
        let is_first_run =
            std::mem::replace(&mut self.last_ran[step], sample.end()) != sample.end();
        let visit = Visit { step, runs: 1, nanos };
        if is_first_run {
            sample.visits.push(visit)
        } else {
            sample.add_visit(visit)
        }

        let mut add =
            |flow| if is_first_run { sample.flows.push(flow) } else { sample.add_flow(flow) };
        let forecast = self.steps.ended(step, recording.steps[step].role == StepRole::End);
        self.ledger.end_step(step, forecast, &mut add);
        self.counters.step_ended(step, |flow| sample.add_flow(flow));
    }

    /// With `thorough`, every counter is read, whatever it costs.
    pub(super) fn end_iteration(&mut self, recording: &mut Recording, thorough: bool) -> Sample {
        self.note_company(recording);
        let mut levels = std::mem::take(&mut self.sample.levels);
        levels.extend(
            recording.accounts.iter().map(|account| account.step.map(|_| Level::default())),
        );
        let mut enter = |recording: &mut Recording, account: Account, amount: Amount| {
            let index = self.accounts.get(&account).copied().unwrap_or_else(|| {
                self.accounts.insert(account, levels.len());
                recording.accounts.push(account);
                levels.push(None);
                levels.len() - 1
            });
            let so_far = levels[index].unwrap_or_default();
            levels[index] =
                Some(Level::new(so_far.last + amount.bytes, so_far.blocks + amount.blocks));
        };

        read_ledger(&self.ledger, recording, &mut self.readings);
        for (origin, memory, amount) in self.readings.drain(..) {
            if let Some(step) = self.steps.of(recording, origin) {
                enter(recording, Account { memory, step: Some(step) }, amount);
            }
        }
        let now = self.step_start;
        self.sample.gauges = self.counters.iteration_ended(recording, &self.sample, now, thorough);
        for &(memory, bytes) in self.counters.fresh_levels() {
            enter(recording, Account { memory, step: None }, Amount { bytes, blocks: 0 });
        }

        (self.sample.levels, self.sample.nanos) = (levels, (now - self.start).as_nanos() as u64);
        let next = self.spares.next(&self.sample);
        std::mem::replace(&mut self.sample, next)
    }

    /// What is live right now, by origin.
    pub(crate) fn live(&self, recording: &Recording) -> Vec<(Origin, Memory, Amount)> {
        let mut readings = Vec::new();
        read_ledger(&self.ledger, recording, &mut readings);
        readings
    }

    fn note_company(&mut self, recording: &mut Recording) {
        let (alive, made) = handle::population();
        if alive > 1 || std::mem::replace(&mut self.finders_made, made) != made {
            // Rounded up, so that the evidence is not written anew for each iteration.
            let iteration = self.sample.end();
            let until = iteration.next_multiple_of((iteration / 16).next_power_of_two());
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

fn read_ledger(
    ledger: &Ledger,
    recording: &Recording,
    readings: &mut Vec<(Origin, Memory, Amount)>,
) {
    let mut add = |origin, memory, amount: Amount| {
        readings.extend((amount != Amount::default()).then_some((origin, memory, amount)));
    };
    ledger.read(recording.steps.len(), &mut add);
    if !recording.run.this_thread_only {
        threads(|thread, memory, amount| {
            if thread != ledger.thread() {
                add(Origin::Thread(thread), memory, amount);
            }
        });
    }
}
