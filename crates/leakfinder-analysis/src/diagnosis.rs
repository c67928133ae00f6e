//! Puts the parts of an analysis together.

use std::fmt;

use leakfinder_recording::{BisectionEnd, Gauges, Memory, Note, Recording, Sample};
use serde::Serialize;

use crate::growth::{self, Growth};
use crate::keeper::{self, Confidence, Keeper};
use crate::models::{self, Fit, Target};
use crate::out_of_memory::{self, FilledBy, Filling};
use crate::overview::{self, Curve, StepRow};
use crate::proof::{self, Proof};
use crate::remark::{Doubt, Remark, Seen};
use crate::trend::MIN_ITERATIONS;
use crate::usage::{self, Usage};
use crate::{bounds, levels, remarks};

/// Whether the loop leaks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    /// Memory is still growing at the end, faster than the tolerance, or its growth filled memory.
    Leak,
    /// No memory is, and all of it was measured.
    NoLeak,
    /// The run was too short, or memory went unmeasured.
    #[default]
    Inconclusive,
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Leak => "leak",
            Self::NoLeak => "no_leak",
            Self::Inconclusive => "inconclusive",
        })
    }
}

/// All that can be told from a recording. Steps and fields are indices into it.
#[derive(Clone, Debug, PartialEq)]
pub struct Diagnosis {
    /// Whether the loop leaks.
    pub verdict: Verdict,
    /// Why the verdict is inconclusive.
    pub doubt: Option<Doubt>,
    /// Growth over the tolerance, fastest first.
    pub leaks: Vec<Keeper>,
    /// Growth under it.
    pub minor: Vec<Keeper>,
    /// The boundary model.
    pub tree: Option<Fit>,
    /// The classic model.
    pub classic: Option<Fit>,
    /// What the search by cuts shows.
    pub proof: Option<Proof>,
    /// What filled memory when an allocation last failed.
    pub filling: Option<Filling>,
    /// How full the host and each device are.
    pub usage: Vec<Usage>,
    /// The last reading of the process's counters.
    pub gauges: Option<Gauges>,
    /// A row per step and memory, in the order of the loop.
    pub steps: Vec<StepRow>,
    /// Live bytes over the run.
    pub curves: Vec<Curve>,
    /// What was seen and not blamed.
    pub remarks: Vec<Remark>,
}

/// Says all that can be said of a recording.
///
/// Its indices must be valid, as they are in one that a finder made or that was read from a file.
pub fn diagnose(recording: &Recording) -> Diagnosis {
    let thinned = recording.thinned();
    let recording = &*thinned;
    let evidence = &recording.evidence;

    let mut assessment = growth::assess(recording);
    if evidence.bisection.as_ref().is_some_and(|b| b.end == Some(BisectionEnd::GrowthStopped)) {
        assessment.growing.clear();
    }
    let growing = &assessment.growing;
    let mut keepers = keeper::keepers(recording, growing);
    let no_holder = dismiss_unheld_surge(recording, &mut keepers);
    let mut bounds = bounds::apply(recording, &mut keepers);
    for keeper in &mut keepers {
        keeper.when = models::when(recording, keeper.main());
    }
    let proof = proof::conclude(recording, growing, &mut keepers);
    let filling = out_of_memory::explain(recording, growing);

    let mut remarks = remarks::on_measurement(recording, growing, &keepers);
    remarks.append(&mut assessment.remarks);
    remarks.append(&mut bounds);
    let tree = models::boundary(recording, &targets(&keepers));
    let classic = keepers.first().and_then(|keeper| models::classic(recording, keeper.main()));
    let usage = usage::usage(recording, &leaking(&keepers));

    let (leaks, minor): (Vec<_>, _) = keepers.into_iter().partition(|k| is_major(recording, k));
    let is_leak = !leaks.is_empty() || filling.is_some_and(|f| f.filled_by == FilledBy::Leak);
    // A buffer with a declared bound may fill up as late as it likes.
    let is_unbounded = |_: &Doubt| !current_leaks(recording, &assessment.just_stopped).is_empty();
    let doubt = (evidence.coverage.unmeasured.clone().map(Doubt::Unmeasured))
        .or(no_holder)
        .or_else(|| too_short(recording))
        .or(assessment.doubt.filter(is_unbounded))
        .filter(|_| !is_leak);
    Diagnosis {
        verdict: match doubt {
            _ if is_leak => Verdict::Leak,
            Some(_) => Verdict::Inconclusive,
            None => Verdict::NoLeak,
        },
        doubt,
        leaks,
        minor,
        tree,
        classic,
        proof,
        filling,
        usage,
        gauges: levels::last_gauges(recording).map(|(_, gauges)| gauges.clone()),
        steps: overview::step_rows(recording, growing),
        curves: overview::curves(recording),
        remarks,
    }
}

/// The leaks that `growing` amounts to: what a running loop needs to warn, without the cost of a
/// whole diagnosis.
pub fn current_leaks(recording: &Recording, growing: &[Growth]) -> Vec<Keeper> {
    let mut keepers = keeper::keepers(recording, growing);
    dismiss_unheld_surge(recording, &mut keepers);
    bounds::apply(recording, &mut keepers);
    keepers.retain(|keeper| is_major(recording, keeper));
    keepers
}

/// The growth that `keepers` answer for.
pub fn leaking(keepers: &[Keeper]) -> Vec<Growth> {
    let part = |&(mut growth, share): &(Growth, f64)| {
        growth.trend.rate *= share;
        growth
    };
    keepers.iter().flat_map(|keeper| &keeper.parts).map(part).collect()
}

fn is_major(recording: &Recording, keeper: &Keeper) -> bool {
    keeper.rate().round() >= recording.run.tolerance as f64
}

/// A few rises that meet nowhere are different things, each built once.
fn dismiss_unheld_surge(recording: &Recording, keepers: &mut Vec<Keeper>) -> Option<Doubt> {
    let was_seen_whole = |keeper: &Keeper| {
        let since_onset =
            |cohort: &&leakfinder_recording::Cohort| cohort.first >= keeper.main().trend.onset;
        let mut snapshots = recording.snapshots.iter().filter(|s| s.unresolved.is_none());
        !recording.evidence.notes.contains(&Note::PartialScan)
            && snapshots.any(|snapshot| snapshot.cohorts.iter().filter(since_onset).count() > 2)
    };
    let is_unheld = |keeper: &Keeper| {
        let mut alike = keepers.iter().filter(|other| other.memory == keeper.memory);
        keeper.parts.iter().all(|(growth, _)| growth.is_surge)
            && alike.all(|other| other.holder.is_none())
            && was_seen_whole(keeper)
    };
    let keeper = keepers.remove(keepers.iter().position(is_unheld)?);
    Some(Doubt::NoHolder { memory: keeper.memory, rate: keeper.rate() })
}

/// The growth of the largest leak's memory, by the step that is known to keep it.
fn targets(keepers: &[Keeper]) -> Vec<Target> {
    let mut targets = Vec::new();
    for keeper in keepers.iter().filter(|keeper| keeper.memory == keepers[0].memory) {
        let known = keeper.step.filter(|_| keeper.confidence > Confidence::Low);
        for &(growth, share) in &keeper.parts {
            let from_deltas = growth.step.is_none() && keeper.confidence < Confidence::High;
            let step = known.or(growth.step).filter(|_| !from_deltas);
            targets.push(Target { growth, share, step });
        }
    }
    targets
}

fn too_short(recording: &Recording) -> Option<Doubt> {
    let mut memories: Vec<_> = recording.accounts.iter().map(|account| account.memory).collect();
    memories.sort_unstable();
    memories.dedup();
    let seen = |memory: Memory| {
        let level = |sample: &Sample| levels::live(recording, sample, |other| other == memory);
        let levels: Vec<_> =
            recording.samples.iter().filter_map(level).map(|l| l.max(0) as u64).collect();
        let (first, last) = (*levels.first()?, *levels.last()?);
        Some(Seen { memory, first, highest: levels.into_iter().max()?, last })
    };
    let is_short = recording.sampled_iterations() < MIN_ITERATIONS;
    is_short.then(|| Doubt::TooShort(memories.into_iter().filter_map(seen).collect()))
}
