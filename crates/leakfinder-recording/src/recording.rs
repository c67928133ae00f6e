//! A run as a whole.

use std::path::PathBuf;
use std::sync::Arc;

use crate::scan::Stack;
use crate::{
    Account, Arrange, Build, Evidence, Location, Memory, Note, OutOfMemory, Peak, Profile, Run,
    Sample, Snapshot, SourceLine, Step, StepId, StepRole,
};

const MAX_SNAPSHOTS: usize = 32;
/// The most lines around a store that are copied.
const MAX_BETWEEN: u32 = 24;
/// A scan takes megabytes.
const MAX_UNRESOLVED: usize = 2;

/// All that was measured in one run of one finder.
///
/// `steps`, `accounts` and `fields` only ever grow, so an index into them stays valid.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Recording {
    /// What was fixed before the first iteration.
    pub run: Run,
    /// The steps, in the order in which they were first seen.
    pub steps: Vec<Step>,
    /// The figures that [`Sample::levels`] follows.
    pub accounts: Vec<Account>,
    /// The names of the user's fields, as in [`Sample::fields`].
    pub fields: Vec<String>,
    /// The iterations, oldest first, without overlap. Older ones are merged: see [`Self::push`].
    pub samples: Vec<Sample>,
    /// A server's readings by the clock, numbered by [`TICK`](crate::TICK). They are merged likewise.
    pub ticks: Vec<Sample>,
    /// The snapshots, by number. They are shared, so that a copy of the recording stays cheap.
    pub snapshots: Vec<Arc<Snapshot>>,
    /// The highest moment of each memory, in their order.
    pub peaks: Vec<Arc<Peak>>,
    /// All live memory by stack, as it was last counted.
    pub profile: Option<Arc<Profile>>,
    /// What was learned beyond those.
    pub evidence: Evidence,
}

impl Recording {
    /// Adds a snapshot, or replaces the one of its number.
    pub fn add_snapshot(&mut self, snapshot: Arc<Snapshot>) {
        let snapshots = &mut self.snapshots;
        match snapshots.binary_search_by_key(&snapshot.number, |known| known.number) {
            Ok(index) => snapshots[index] = snapshot,
            Err(index) => snapshots.insert(index, snapshot),
        }
        // The first ones saw the leak begin, and the last ones know its oldest blocks.
        if snapshots.len() > MAX_SNAPSHOTS {
            snapshots.remove(MAX_SNAPSHOTS / 2);
        }
        let scans = snapshots.iter_mut().rev().filter(|snapshot| snapshot.unresolved.is_some());
        for snapshot in scans.skip(MAX_UNRESOLVED) {
            Arc::make_mut(snapshot).unresolved = None;
        }
    }

    /// Adds a peak, or replaces the one of its memory.
    pub fn set_peak(&mut self, peak: Arc<Peak>) {
        match self.peaks.binary_search_by_key(&peak.memory, |known| known.memory) {
            Ok(index) => self.peaks[index] = peak,
            Err(index) => self.peaks.insert(index, peak),
        }
    }

    /// The binaries whose addresses it has not had read, and the stacks of those.
    pub fn unresolved(&self) -> impl Iterator<Item = (&Build, Vec<Stack>)> {
        let scans = self.snapshots.iter().filter_map(|snapshot| snapshot.unresolved.as_ref());
        let peaks =
            self.peaks.iter().filter_map(|peak| Some((peak.unresolved.as_ref()?, peak.stacks())));
        let profile = self.profile.iter();
        let profile = profile.filter_map(|p| Some((p.unresolved.as_ref()?, p.addresses())));
        let scans = scans.map(|unresolved| (&unresolved.build, unresolved.scan.stacks.clone()));
        scans.chain(peaks).chain(profile)
    }

    /// How many iterations have been sampled.
    pub fn sampled_iterations(&self) -> u64 {
        self.samples.last().map_or(0, Sample::end)
    }

    /// The last sample, or a server's last tick if that came later.
    pub fn latest_reading(&self) -> Option<&Sample> {
        self.ticks.last().into_iter().chain(self.samples.last()).max_by_key(|sample| sample.nanos)
    }

    /// How many requests were in flight at the last reading, if the iterations are requests.
    pub fn requests_in_flight(&self) -> Option<u32> {
        self.latest_reading()?.in_flight
    }

    /// Whether an account is that of requests which stay open and keep growing.
    pub fn is_of_open_requests(&self, account: usize) -> bool {
        let step = self.accounts[account].step;
        step.is_some_and(|step| self.steps[step].role == StepRole::OpenRequest)
    }

    /// The kinds of memory that it has accounts of.
    pub fn memories(&self) -> Vec<Memory> {
        let mut memories = Vec::from_iter(self.accounts.iter().map(|account| account.memory));
        memories.arrange_by(Ord::cmp);
        memories.dedup();
        memories
    }

    /// The step of this name.
    pub fn step_named(&self, name: &str) -> Option<StepId> {
        self.steps.iter().position(|step| step.name == name)
    }

    /// The step that stands for the time before the loop, if anything from then was live.
    pub fn before_loop(&self) -> Option<StepId> {
        self.steps.iter().position(|step| step.role == StepRole::BeforeLoop)
    }

    /// Copies in the lines that it refers to, so that a reader needs no source. `paths` says where
    /// a file may lie.
    pub fn copy_sources(&mut self, paths: impl Fn(&str) -> Vec<PathBuf>) {
        let holders = self.snapshots.iter().flat_map(|snapshot| &snapshot.holders);
        let frames = holders
            .flat_map(|h| h.path.first().into_iter().chain(h.sites.iter().map(|s| &s.frame)));
        let failed =
            self.evidence.out_of_memory.iter().filter_map(|failure| failure.frame.as_ref());
        let reserved = self.evidence.reservations.iter().filter_map(|r| r.path.first());
        let pins = self.evidence.pages.iter().flat_map(|pages| &pages.pins);
        let reserved = reserved.chain(pins.filter_map(|pin| pin.path.first()));
        let sources = &self.evidence.sources;
        let is_missing =
            |at: &&Location| !sources.iter().any(|s| s.line == at.line && s.file == at.file);
        let brackets = self.evidence.stores.iter().filter_map(|stores| stores.between.as_ref());
        let between =
            brackets.filter(|[from, to]| to.line.saturating_sub(from.line) <= MAX_BETWEEN);
        let between: Vec<_> = between
            .flat_map(|[from, to]| {
                (from.line..=to.line).map(|line| Location { line, ..from.clone() })
            })
            .collect();
        let wanted = frames
            .chain(failed)
            .chain(reserved)
            .chain(self.peaks.iter().flat_map(|peak| &peak.shares).flat_map(|share| &share.path))
            .chain(self.evidence.stores.iter().flat_map(|stores| &stores.holder))
            .filter_map(|frame| frame.at.as_ref())
            .chain(&between)
            .filter(is_missing);
        let holders = self.snapshots.iter().flat_map(|snapshot| &snapshot.holders);
        let innermost = holders.filter_map(|holder| holder.inside.last());
        let innermost =
            innermost.chain(self.evidence.out_of_memory.iter().flat_map(|failure| &failure.inside));
        // The tree of a peak names each call by its text.
        let of_peaks =
            self.peaks.iter().flat_map(|peak| &peak.shares).flat_map(|share| &share.inside);
        let in_dependencies: Vec<_> =
            innermost.chain(of_peaks).filter_map(|call| call.source_location()).collect();
        let wanted = wanted.chain(in_dependencies.iter().filter(is_missing));
        let (lines, changed) = SourceLine::read(wanted, paths, self.run.start_time());
        self.evidence.sources.extend(lines);
        for file in changed {
            self.evidence.note(Note::SourceChanged(file));
        }
    }

    /// The failed allocation that has ended the run: no iteration came to its end after it.
    pub fn fatal_failure(&self) -> Option<&OutOfMemory> {
        self.evidence
            .out_of_memory
            .as_ref()
            .filter(|failure| failure.iteration >= self.sampled_iterations())
    }

    /// How many iterations ran, counting a last one that was not sampled.
    pub fn iterations(&self) -> u64 {
        let begun = self.evidence.ending.as_ref().map_or(0, |end| end.iterations);
        begun.max(self.sampled_iterations())
    }
}
