//! Reads the probes at the end of each step and iteration.

mod alert;
mod counters;
mod devices;
mod history_size;
mod mappings;
mod requests;
mod rooms;
mod sampler;
mod serving;
mod spare_changes;
mod steps;
mod ticks;

use std::time::Instant;

use leakfinder_probe::{
    Amount, Births, Ledger, LiveBlock, NoHooks, Origin, PeakWatch, SiteId, allocator_installed,
    has_lost_records, hook_native_libraries, sites_are_full,
};
use leakfinder_recording::{
    Account, Coverage, Device, Gap, Memory, Note, Recording, Sample, Served, Step, StepId,
};
use rustc_hash::FxHashMap;

use self::alert::Alert;
use self::counters::Counters;
use self::devices::Devices;
use self::requests::Requests;
pub(crate) use self::rooms::Rooms;
use self::sampler::{Context, Reading, Sampler};
use self::spare_changes::SpareChanges;
use self::steps::Steps;
use crate::caller::Caller;
use crate::engine::limits::MAX_FIELDS;
use crate::engine::population;
use crate::engine::spare::Spare;
pub(crate) use crate::engine::step_table::Builtin;

/// Where a server's readings by the clock have come to.
#[derive(Default)]
struct Ticks {
    /// The number of ticks that have a sample, or were missed.
    sampled: u64,
    served: Served,
    /// The ledger's level at the last tick.
    level: i64,
    spare: SpareChanges,
}

pub(crate) struct Meter {
    /// The traffic has this and `spare` while the iterations are requests.
    ledger: Option<Ledger>,
    spare: Spare,
    births: Births,
    requests: Option<Requests>,
    /// A reading of the process that waits for the next request to end.
    context: Context,
    rose_sharply: bool,
    pub(crate) steps: Steps,
    pub(crate) rooms: Rooms,
    pub(crate) peaks: Option<PeakWatch>,
    counters: Counters,
    devices: Devices,
    sampler: Sampler,
    ticks: Ticks,
    fields: Vec<String>,
    coverage: Coverage,
    notes: Vec<Note>,
    /// How many iterations have ended.
    pub(crate) iterations: u64,
    /// When the latest step ended.
    pub(crate) now: Instant,
    alert: Alert,
    /// How many iterations had ended when the process was last read.
    read_at: u64,
    finders_made: u64,
}

/// What the meter knows beside its samples. The tables only ever grow.
pub(crate) struct Tables<'a> {
    pub(crate) steps: &'a [Step],
    pub(crate) accounts: &'a [Account],
    pub(crate) fields: &'a [String],
    pub(crate) devices: &'a [Device],
    pub(crate) coverage: Coverage,
    pub(crate) notes: Vec<Note>,
}

impl Meter {
    pub(crate) fn start(
        program: &str,
        caller: Caller,
        this_thread_only: bool,
        open_ledger: fn(bool) -> Option<Ledger>,
    ) -> Option<Self> {
        let (counters, coverage, mut notes) = Counters::open(this_thread_only);
        let hooks = if this_thread_only { Err(NoHooks::Unwanted) } else { hook_native_libraries() };
        let is_impossible = matches!(hooks, Err(NoHooks::Impossible)) && cfg!(target_os = "linux");
        notes.extend(is_impossible.then_some(Note::NoHooks));
        let (ledger, now) = (open_ledger(!this_thread_only)?, Instant::now());
        Some(Self {
            alert: Alert::new(ledger.level()),
            births: ledger.births(),
            ledger: Some(ledger),
            requests: None,
            context: None,
            rose_sharply: false,
            steps: Steps::new(program, caller),
            rooms: Rooms::find(),
            peaks: (!this_thread_only && allocator_installed()).then(PeakWatch::begin).flatten(),
            counters,
            devices: Devices::new(!this_thread_only),
            spare: Spare::default(),
            sampler: Sampler::new(now),
            ticks: Ticks::default(),
            fields: Vec::new(),
            coverage: Coverage {
                ledger: allocator_installed(),
                births: true,
                hooks: hooks.is_ok(),
                ..coverage
            },
            notes,
            iterations: 0,
            now,
            read_at: 0,
            finders_made: population::ever_made(),
        })
    }

    pub(crate) fn tables(&mut self) -> Tables<'_> {
        self.steps.refresh();
        self.notes.extend(self.steps.take_note());
        self.notes.extend(
            self.ledger.as_ref().is_some_and(Ledger::has_guessed).then_some(Note::StepsGuessed),
        );
        self.notes.extend(
            self.requests.as_ref().is_some_and(|r| r.lacks_lanes).then_some(Note::TooManyRequests),
        );
        self.notes.extend(sites_are_full().then_some(Note::TooManyStacks));
        self.notes.extend(self.counters.note());
        let unmeasured: Option<Gap> = (self.coverage.unmeasured.clone())
            .or_else(|| has_lost_records().then_some(Gap::NoRecords))
            .or_else(|| self.devices.gap())
            .or_else(|| self.counters.gap())
            .or_else(|| self.traffic()?.has_panicked().then_some(Gap::InternalError));
        Tables {
            steps: self.steps.table(),
            accounts: self.sampler.accounts(),
            fields: &self.fields,
            devices: self.devices.table(),
            coverage: Coverage {
                unmeasured,
                counted_devices: self.devices.counted(),
                ..self.coverage.clone()
            },
            notes: std::mem::take(&mut self.notes),
        }
    }

    /// The oldest iteration that has ended and not been asked for.
    pub(crate) fn next_sample(&mut self) -> Option<Sample> {
        self.sampler
            .next_sample()
            .or_else(|| self.replay_request().then(|| self.sampler.next_sample())?)
    }

    /// Whether its readings can wait no longer to be made into samples.
    #[inline]
    pub(crate) fn is_full(&self) -> bool {
        self.sampler.is_full()
    }

    /// Leaves the finder's own work since the last step out of the next one's time.
    pub(crate) fn restart_clock(&mut self) {
        self.sampler.note(Reading::Resumed(Instant::now()));
    }

    pub(crate) fn look_for_devices(&mut self) {
        self.devices.discover();
    }

    /// Has the counters read around each step, as is worth it once one of them grows.
    pub(crate) fn read_counters_by_step(&mut self, wanted: bool) {
        self.counters.wants_steps = wanted;
        self.rooms.do_without_reserve(wanted);
    }

    /// Has resident memory read after each step from now on, as far as the budget allows.
    pub(crate) fn read_resident_by_step(&mut self) {
        self.counters.follows_resident = true;
    }

    #[inline(never)]
    pub(crate) fn record_fields(&mut self, fields: &[(&str, f64)]) {
        for &(name, value) in fields {
            let known = self.fields.iter().position(|known| known == name);
            let index = known.unwrap_or(self.fields.len());
            if index == MAX_FIELDS {
                self.note(Note::TooManyFields(MAX_FIELDS));
                continue;
            }
            self.fields.extend(known.is_none().then(|| name.to_owned()));
            self.sampler.note(Reading::Field(index, value));
        }
    }

    /// The values of the fields that the running iteration has recorded, once all samples are taken.
    pub(crate) fn running_fields(&self) -> &[Option<f64>] {
        self.sampler.running_fields()
    }

    fn note(&mut self, note: Note) {
        if !self.notes.contains(&note) {
            self.notes.push(note);
        }
    }

    #[inline]
    pub(crate) fn end_step(&mut self, step: StepId, ends_iteration: bool) {
        self.now = Instant::now();
        self.sampler.note(Reading::StepEnded(step, self.now));
        let Some(ledger) = &mut self.ledger else { return };
        ledger.end_step(step, self.steps.ended(step, ends_iteration), |mut flow| {
            let highest =
                self.peaks.as_mut().and_then(|peaks| peaks.step_ended(&flow, self.iterations));
            // Another finder's thread is no part of this one's levels.
            flow.peak = flow.peak.max(highest.filter(|_| population::is_alone()));
            self.sampler.note(Reading::Flow(flow));
        });
        self.counters
            .step_ended(step, &self.devices, |flow| self.sampler.note(Reading::Flow(flow)));
    }

    /// Returns whether live memory rose sharply. With `thorough`, every counter is read.
    pub(crate) fn end_iteration(&mut self, recording: &Recording, thorough: bool) -> bool {
        if self.requests.is_some() {
            self.note_other_threads_work();
        }
        self.count_iteration();
        let Some(ledger) = &mut self.ledger else { return false };
        self.spare.find_new();
        ledger.end_iteration(|origin, memory, reading| {
            if let step @ Some(_) = self.steps.of(origin) {
                self.sampler.note(Reading::Ledger(Account { memory, step }, reading));
            }
        });
        let level = ledger.level();
        if !self.spare.is_idle() {
            let spare = self.spare.read(ledger.births(), 0);
            self.note_spare(spare);
        }
        let is_sharp = self.ledger_was_read(level);
        let context = self.read_process(recording, thorough);
        let has_taken_time = context.is_some() || !self.counters.fresh_levels().is_empty();
        self.sampler.note(Reading::IterationEnded(context));
        if has_taken_time {
            self.restart_clock();
        }
        is_sharp
    }

    #[inline]
    fn count_iteration(&mut self) {
        self.iterations += 1;
        // The traffic tells the peak of its requests as they end.
        if let Some(peaks) = self.peaks.as_mut().filter(|_| self.ledger.is_some()) {
            peaks.iteration_ended();
        }
        self.note_company();
    }

    fn note_spare(&mut self, spare: Vec<(Origin, i64)>) {
        for (origin, bytes) in spare {
            if let step @ Some(_) = self.steps.of(origin) {
                self.sampler.note(Reading::Spare(Account { memory: Memory::Heap, step }, bytes));
            }
        }
    }

    /// Returns whether the ledger's `level` is a sharp rise.
    #[inline]
    fn ledger_was_read(&mut self, level: i64) -> bool {
        self.alert.ledger_was_read(self.iterations - 1, level, self.rooms.sharp_rise())
    }

    /// Reads the counters, gauges and rooms, as far as each is due.
    #[inline]
    fn read_process(&mut self, recording: &Recording, thorough: bool) -> Context {
        let iteration = self.iterations - 1;
        let read_at = std::mem::replace(&mut self.read_at, self.iterations);
        self.devices.discover_if_due(read_at..self.iterations);
        let wants_gauges = thorough || self.alert.wants_gauges(read_at, self.iterations);
        let gauges = self.counters.iteration_ended(
            recording,
            &self.devices,
            iteration,
            self.now,
            thorough,
            wants_gauges,
        );
        for &(memory, bytes) in self.counters.fresh_levels() {
            let live = leakfinder_probe::Reading::Live(Amount { bytes, blocks: 0 });
            self.sampler.note(Reading::Ledger(Account { memory, step: None }, live));
        }
        if self.coverage.hooks && !self.counters.fresh_levels().is_empty() {
            _ = hook_native_libraries();
        }
        (gauges.is_some() || wants_gauges).then(|| {
            let rooms = self.rooms.read(gauges.as_ref(), self.devices.table());
            Box::new((gauges, rooms))
        })
    }

    /// The bytes of each site's regrown buffers that have never been written.
    pub(crate) fn spare_by_site(&self) -> FxHashMap<SiteId, u64> {
        match self.traffic().filter(|_| self.is_serving()) {
            Some(traffic) => traffic.spare_by_site(),
            None => self.spare.by_site(),
        }
    }

    /// What is live right now, by the step of its birth.
    pub(crate) fn live(&mut self) -> Vec<(StepId, Memory, i64)> {
        let of_traffic = || self.traffic().map(|traffic| traffic.live()).unwrap_or_default();
        let live = self.ledger.as_ref().map_or_else(of_traffic, Ledger::live).into_iter();
        live.map(|(origin, memory, amount)| (self.step_of(origin), memory, amount.bytes)).collect()
    }

    /// The step and the [moment](Self::moments) of a block's birth, unless it is none of this finder's.
    pub(crate) fn birth(&mut self, block: &LiveBlock) -> Option<(StepId, Option<u64>)> {
        let (origin, iteration) = self.births().of(block)?;
        Some((self.step_of(origin), iteration))
    }

    pub(crate) fn births(&self) -> Births {
        let mut births = self.ledger.as_ref().map_or(self.births, Ledger::births);
        births.iterations = self.moments();
        births
    }

    /// The step that has not ended yet is taken for the usual one.
    pub(crate) fn step_of(&mut self, origin: Origin) -> StepId {
        let known = self.steps.of(origin).or_else(|| match origin {
            Origin::RunningRequest(previous) if self.is_serving() => {
                Some(self.requests.as_ref()?.forecasts.after(previous)?.step)
            }
            _ => self.steps.forecast().map(|forecast| forecast.step),
        });
        known.unwrap_or_else(|| self.steps.builtin(Builtin::End))
    }

    fn note_company(&mut self) {
        let made = population::ever_made();
        if !population::is_alone() || std::mem::replace(&mut self.finders_made, made) != made {
            // Rounded up, so that the evidence is not written anew for each iteration.
            let until =
                self.iterations.next_multiple_of((self.iterations / 16).next_power_of_two());
            self.coverage.overlapped_until = Some(until);
        } else if population::take_stray_checkpoint() {
            self.note(Note::StrayCheckpoint);
        }
    }
}
