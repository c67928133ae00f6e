//! The search for keepers: when to capture stacks, when to scan, and when to give up.
//!
//! Nothing here runs until growth is suspected, and a search ends as soon as it has an answer.

mod census;
mod examine;
mod snapshot;
mod symbols;
mod window;
mod witnesses;
mod writer;

use std::time::Duration;

use leakfinder_analysis::{Growth, growth, unexplained};
use leakfinder_probe::{Capture, allocator_installed, cuda};
use leakfinder_recording::{Frame, Keeper, Recording, StepId};
use rustc_hash::FxHashMap;

use crate::checkpoint::Site;
use crate::session::{Meter, add_note};
use symbols::Symbols;
use window::Window;
use witnesses::{Fate, Witnesses};
use writer::WriterWatch;

/// How often one account's growth is searched before it is left unexplained.
const MAX_TRIES: u32 = 4;
const MAX_HUNCHES: u32 = 3;
const MAX_KEEPERS: usize = 64;

pub(crate) struct Searcher {
    symbols: Symbols,
    window: Option<Window>,
    /// One for each of the recording's keepers.
    leads: Vec<Lead>,
    /// By account: how often it was searched, and from which iteration it may be again.
    tries: FxHashMap<usize, (u32, u64)>,
    /// The earliest iteration at which unexplained growth may be searched again.
    retry_at: Option<u64>,
    hunches: u32,
    /// The calls that fill collections which were seen to let their items go.
    releasing: Vec<Vec<Frame>>,
    /// The most iterations that one of them took to pass its items on.
    turnover: u64,
    /// Runs for as long as the finder does, if the user asked for a census.
    census_capture: Option<Capture>,
    device_failures: u64,
    gave_up: bool,
}

/// What is still watched of a keeper that was found.
#[derive(Default)]
struct Lead {
    witnesses: Witnesses,
    writer: Option<WriterWatch>,
    /// The first iteration of the window that found it.
    window: u64,
}

impl Searcher {
    pub(crate) fn new(program: &str, census: bool) -> Self {
        Self {
            symbols: Symbols::new(program),
            window: None,
            leads: Vec::new(),
            tries: FxHashMap::default(),
            retry_at: None,
            hunches: 0,
            releasing: Vec::new(),
            turnover: 0,
            census_capture: census.then(Capture::on_all_threads),
            device_failures: cuda::failures(),
            gave_up: false,
        }
    }

    pub(crate) fn add_user_site(&mut self, site: &Site) {
        self.symbols.add_user_site(site);
    }

    pub(crate) fn symbol_time(&self) -> Duration {
        self.symbols.time()
    }

    pub(crate) fn is_searching(&self) -> bool {
        self.window.is_some() || self.leads.iter().any(|lead| lead.writer.is_some())
    }

    /// For how many iterations a bounded collection was seen to share what leaks.
    pub(crate) fn turnover(&self) -> u64 {
        self.turnover
    }

    pub(crate) fn wants_retry(&self, iteration: u64) -> bool {
        self.retry_at.is_some_and(|due| iteration >= due)
    }

    pub(crate) fn shut_down(&mut self) {
        self.close_window();
        self.leads.iter_mut().for_each(|lead| lead.writer = None);
        (self.census_capture, self.gave_up) = (None, true);
    }

    /// Opens a window if some of `growing` has no known keeper and may be searched now.
    pub(crate) fn consider(
        &mut self,
        recording: &mut Recording,
        meter: &Meter,
        growing: &[Growth],
    ) {
        self.retry_at = None;
        if self.gave_up
            || !allocator_installed()
            || self.leads.iter().any(|lead| lead.writer.is_some())
        {
            return;
        }
        let open = unexplained(recording, growing);
        if let Some(window) = &mut self.window {
            return window.aim_at(&open);
        }
        let iteration = recording.sampled_iterations();
        let tries = |growth: &Growth| self.tries.get(&growth.account).copied().unwrap_or_default();
        self.retry_at =
            open.iter().map(tries).filter(|tries| tries.0 < MAX_TRIES).map(|t| t.1).min();
        if self.retry_at.take_if(|due| iteration >= *due).is_some() {
            for growth in &open {
                let (tries, due) = self.tries.entry(growth.account).or_default();
                (*tries, *due) = (*tries + 1, iteration + (128 << (2 * (*tries).min(MAX_TRIES))));
            }
            self.window.insert(Window::open(recording, meter, self.turnover)).aim_at(&open);
        }
    }

    /// By the time that a rare leak is certain, too few of its events may be left to see.
    pub(crate) fn follow_hunch(
        &mut self,
        recording: &Recording,
        meter: &Meter,
        accounts: &[usize],
    ) {
        let is_free = self.window.is_none() && !self.gave_up && self.hunches < MAX_HUNCHES;
        if is_free && !accounts.is_empty() && allocator_installed() {
            self.hunches += 1;
            self.window.insert(Window::open(recording, meter, 0)).follow(accounts);
        }
    }

    pub(crate) fn step_ended(&mut self, meter: &Meter, step: StepId) {
        for writer in self.leads.iter_mut().filter_map(|lead| lead.writer.as_mut()) {
            writer.step_ended(step);
        }
        if let Some(window) = &mut self.window {
            window.step_ended(meter, step);
        }
    }

    pub(crate) fn iteration_ended(&mut self, recording: &mut Recording, meter: &mut Meter) {
        for (lead, keeper) in self.leads.iter_mut().zip(&mut recording.evidence.keepers) {
            if let Some(writer) = lead.writer.take_if(WriterWatch::iteration_ended) {
                keeper.step = writer.step().or(keeper.step);
            }
        }
        let Some(window) = &mut self.window else { return };
        window.iteration_ended(recording);
        let is_spent = window.is_spent();
        let answered =
            (window.is_ripe() || (is_spent && window.has_news())) && self.examine(recording, meter);
        if answered || is_spent {
            self.close_window();
        }
    }

    /// The leaking variable may not outlive the loop, so this is the last sure chance to scan.
    pub(crate) fn loop_ended(&mut self, recording: &mut Recording, meter: &mut Meter) {
        for (lead, keeper) in self.leads.iter().zip(&mut recording.evidence.keepers) {
            keeper.step = lead.writer.as_ref().and_then(WriterWatch::step).or(keeper.step);
        }
        if self.window.as_ref().is_some_and(Window::has_news) {
            self.examine(recording, meter);
        }
    }

    /// Scans, and returns whether nothing is left to search for.
    fn examine(&mut self, recording: &mut Recording, meter: &mut Meter) -> bool {
        let Some(window) = &mut self.window else { return true };
        window.mark_examined();
        let growing = growth(recording);
        if growing.iter().all(|growth| growth.step.is_none()) {
            return !window.is_hunch();
        }
        let first = window.first_iteration();
        match examine::keepers(recording, meter, window, &growing, &mut self.symbols) {
            Ok(found) => self.adopt(recording, found, first),
            Err(error) => {
                let text = format!(
                    "The heap cannot be scanned ({error}), so the report gives the step that \
                     allocates the memory, not the one that keeps it."
                );
                add_note(recording, &text);
                self.gave_up = true;
                return true;
            }
        }
        let open = unexplained(recording, &growing);
        let awaits_writer = self.leads.iter().any(|lead| lead.writer.is_some());
        self.window.iter_mut().for_each(|window| window.aim_at(&open));
        open.is_empty() || awaits_writer
    }

    /// Newer findings replace those of the same window, and older ones of the same keeper.
    fn adopt(&mut self, recording: &mut Recording, mut found: Vec<(Keeper, Lead)>, window: u64) {
        // An empty scan at the very end only shows that the variable is gone.
        if found.is_empty() {
            return;
        }
        for (keeper, _) in &mut found {
            keeper.releases |= self.releasing.contains(&keeper.path);
        }
        let keepers = std::mem::take(&mut recording.evidence.keepers);
        let is_replaced = |(old, lead): &(Keeper, Lead)| {
            let same = |new: &Keeper| {
                new.path == old.path && (!new.path.is_empty() || new.step == old.step)
            };
            lead.window == window || old.step.is_none() || found.iter().any(|(new, _)| same(new))
        };
        let mut all: Vec<_> =
            keepers.into_iter().zip(self.leads.drain(..)).filter(|old| !is_replaced(old)).collect();
        all.splice(0..0, found);
        all.truncate(MAX_KEEPERS);
        (recording.evidence.keepers, self.leads) = all.into_iter().unzip();
        self.symbols.copy_sources(&mut recording.evidence);
    }

    /// Marks the keepers that have freed their oldest items, and drops those that passed them on.
    pub(crate) fn check_witnesses(&mut self, recording: &mut Recording) {
        let iteration = recording.sampled_iterations();
        let keepers = &mut recording.evidence.keepers;
        for index in (0..self.leads.len()).rev() {
            let Some(fate) = self.leads[index].witnesses.look(iteration) else { continue };
            let keeper = &mut keepers[index];
            keeper.releases = true;
            if !keeper.path.is_empty() && !self.releasing.contains(&keeper.path) {
                self.releasing.push(keeper.path.clone());
            }
            if fate == Fate::PassedOn {
                keepers.remove(index);
                self.turnover = self.turnover.max(iteration - self.leads.remove(index).window);
                self.tries.values_mut().for_each(|(_, due)| *due = iteration);
            }
            self.retry_at = Some(iteration);
        }
    }

    fn close_window(&mut self) {
        if let Some(window) = self.window.take() {
            let witnesses: Vec<_> =
                self.leads.iter().flat_map(|lead| lead.witnesses.blocks()).collect();
            window.close(&witnesses);
            self.symbols.release();
        }
    }
}
