//! Puts the parts of an analysis together.

#[cfg(test)]
mod tests;

use std::fmt;

use leakfinder_recording::{Account, BisectionEnd, Gauges, Memory, Note, Recording};
use serde::Serialize;

use crate::balance::{Balance, balances};
use crate::growth::{self, Growth};
use crate::held::{self, Pattern};
use crate::keeper::{self, Keeper};
use crate::levels::{self, Levels};
use crate::models::{self, Fit};
use crate::out_of_memory::{self, FilledBy, Filling};
use crate::overview::{self, Curve, StepRow};
use crate::peak::{self, Breakdown};
use crate::proof::{self, Proof};
use crate::remark::{Doubt, Remark, Seen};
use crate::surplus::Resident;
use crate::trend::{MIN_ITERATIONS, Trend};
use crate::usage::{self, Usage};
use crate::{
    attribution, bounds, crowding, remarks, requests, shutdown, surplus, threads, tolerance,
};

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
    /// What builds up and is no leak, largest first.
    pub held: Vec<(Keeper, Pattern)>,
    /// The fastest leak that the run could have missed, in bytes per iteration, if it can tell.
    pub could_hide: Option<f64>,
    /// The boundary model.
    pub tree: Option<Fit>,
    /// The classic model.
    pub classic: Option<Fit>,
    /// What the search by cuts shows.
    pub proof: Option<Proof>,
    /// What filled memory when an allocation last failed.
    pub filling: Option<Filling>,
    /// The highest moment of the heap and of each device.
    pub peaks: Vec<Breakdown>,
    /// How full the host and each device are.
    pub usage: Vec<Usage>,
    /// What is charged on the host and each device, and for what.
    pub balances: Vec<Balance>,
    /// The last reading of the process's counters.
    pub gauges: Option<Gauges>,
    /// A row per step and memory, in the order of the loop.
    pub steps: Vec<StepRow>,
    /// Live bytes over the run.
    pub curves: Vec<Curve>,
    /// What was seen and not blamed.
    pub remarks: Vec<Remark>,
    /// What grows without traffic, if the run is a server's whose traffic has paused.
    pub by_the_clock: Option<ByTheClock>,
}

/// The part of a server's diagnosis that is told per tick. The verdict takes it into account.
#[derive(Clone, Debug, PartialEq)]
pub struct ByTheClock {
    /// The recording whose iterations are ticks. The other fields refer to this one.
    pub recording: Recording,
    /// Growth over the tolerance, fastest first.
    pub leaks: Vec<Keeper>,
    /// Growth under it.
    pub minor: Vec<Keeper>,
    /// What has built up and is no leak.
    pub held: Vec<(Keeper, Pattern)>,
    /// Why the verdict is inconclusive, if the requests give no reason of their own.
    pub doubt: Option<Doubt>,
}

/// Says all that can be said of a recording.
///
/// Its indices must be valid, as they are in one that a finder made or that was read from a file.
pub fn diagnose(recording: &Recording) -> Diagnosis {
    let mut recording = recording.thinned();
    shutdown::leave_out_closing_streams(&mut recording);
    let recording = &*recording;
    match recording.by_the_clock() {
        Some(ticks) => diagnose_with_pauses(recording, ticks),
        None => diagnose_iterations(recording, &[]),
    }
}

/// Judges a server both by request and by tick, and gives the graver verdict.
fn diagnose_with_pauses(recording: &Recording, ticks: Recording) -> Diagnosis {
    let Diagnosis { leaks, mut minor, mut held, doubt, usage, remarks, could_hide, .. } =
        diagnose_iterations(&ticks, &[]);
    let mut diagnosis = diagnose_iterations(recording, &leaks);

    // An account is told of once. A leak by the clock has already been left out of the requests' growth.
    let is_leaking = |keeper: &Keeper| leaks.iter().any(|leak| is_same_account(leak, keeper));
    diagnosis.held.retain(|(keeper, _)| !is_leaking(keeper));
    let is_new = |keeper: &Keeper| {
        let held = diagnosis.held.iter().map(|held| &held.0);
        let mut told = diagnosis.leaks.iter().chain(&diagnosis.minor).chain(held);
        !told.any(|other| is_same_account(other, keeper))
    };
    minor.retain(is_new);
    held.retain(|(keeper, _)| is_new(keeper) && growth::is_judged_by_ticks(&ticks, keeper.main()));

    for (told, timed) in diagnosis.usage.iter_mut().zip(usage) {
        let is_sooner = |left: f64| told.seconds_left.is_none_or(|other| left < other);
        if timed.seconds_left.is_some_and(is_sooner) {
            let bytes_per_iteration = told.bytes_per_iteration;
            *told = Usage { bytes_per_iteration, iterations_left: None, ..timed };
        }
    }
    // Growth that was excused by the clock is in neither list, so the reader has to be told here.
    if remarks.contains(&Remark::Crowding) && !diagnosis.remarks.contains(&Remark::Crowding) {
        diagnosis.remarks.push(Remark::Crowding);
        let ticks_per_request =
            ticks.sampled_iterations() as f64 / recording.sampled_iterations().max(1) as f64;
        let excused = could_hide.unwrap_or(0.0) * ticks_per_request;
        diagnosis.could_hide = diagnosis.could_hide.map(|rate| rate + excused);
    }
    let doubt = doubt.or_else(|| doubt_of_shutdown(recording, &ticks));
    // Few ticks are no reason for doubt, since the requests have been judged in their own right.
    let doubt = doubt.filter(|doubt| {
        diagnosis.verdict == Verdict::NoLeak && !matches!(doubt, Doubt::TooShort(_))
    });
    if !leaks.is_empty() {
        (diagnosis.verdict, diagnosis.doubt) = (Verdict::Leak, None);
    } else if doubt.is_some() {
        diagnosis.verdict = Verdict::Inconclusive;
    }
    diagnosis.by_the_clock = Some(ByTheClock { recording: ticks, leaks, minor, held, doubt });
    diagnosis
}

/// Gives a doubt if a server's ticks showed a leak until the run's last second, which freed it.
fn doubt_of_shutdown(recording: &Recording, ticks: &Recording) -> Option<Doubt> {
    recording.evidence.ending.as_ref()?;
    let before = shutdown::before_state_was_dropped(ticks)?;
    let growth = *diagnose_iterations(&before, &[]).leaks.first()?.main();
    Some(Doubt::DroppedAtTheEnd {
        account: ticks.accounts[growth.account],
        rate: growth.trend.rate,
    })
}

fn is_same_account(a: &Keeper, b: &Keeper) -> bool {
    a.main().account == b.main().account
}

/// `in_pauses` are a server's leaks by the clock, which may be what has filled memory.
fn diagnose_iterations(recording: &Recording, in_pauses: &[Keeper]) -> Diagnosis {
    let evidence = &recording.evidence;

    let mut assessment = growth::assess(recording);
    if evidence.bisection.as_ref().is_some_and(|b| b.end == Some(BisectionEnd::GrowthStopped)) {
        assessment.growing.clear();
    }
    for growth in assessment.growing.extract_if(.., |g| attribution::is_only_ageing(recording, g)) {
        let (account, rate) = (recording.accounts[growth.account], growth.trend.rate);
        assessment.doubtful.push((growth, Doubt::Unclear { account, rate }));
        assessment.could_hide += rate;
    }
    let mut keepers = keepers_of(recording, &assessment.growing);
    let crowding = crowding::excuse(recording, &mut keepers);
    if !crowding.excused.is_empty() {
        let blamed = leaking(&keepers);
        assessment.growing.retain(|growth| blamed.iter().any(|b| b.account == growth.account));
        assessment.remarks.push(Remark::Crowding);
    }
    let growing = &assessment.growing;
    let no_holder = dismiss_unheld_surge(recording, &mut keepers);
    let (mut resident_leaks, resident_doubt) = judge_resident(recording, &keepers);
    let (mut bounded, mut bounds) = bounds::apply(recording, &mut keepers);
    bounded.extend(bounds::apply(recording, &mut resident_leaks).0);
    for keeper in &mut keepers {
        keeper.when = models::when(recording, keeper.main());
        keeper.routes = requests::routes(recording, keeper.memory, &keeper.born_in, keeper.rate());
    }
    let proof = proof::conclude(recording, growing, &mut keepers);
    let filling = out_of_memory::explain(recording, growing, in_pauses);

    let unknown: Vec<_> = assessment
        .doubtful
        .iter()
        .map(|doubtful| doubtful.0)
        .chain(growing.iter().copied())
        .collect();
    let held = held::held(recording, &unknown, &mut keepers, bounded);
    let mut remarks = remarks::on_measurement(recording, &keepers, &held);
    let is_held = |account: Account| {
        held.iter()
            .flat_map(|held| &held.0.parts)
            .any(|part| recording.accounts[part.0.account] == account)
    };
    assessment
        .remarks
        .retain(|remark| !matches!(*remark, Remark::Stopped(account, _) if is_held(account)));
    remarks.append(&mut assessment.remarks);
    remarks.append(&mut bounds);
    let tree = keepers.first().and_then(|first| {
        models::boundary(recording, *first.main(), first.step, &leaking(&keepers))
    });
    let classic = keepers.first().and_then(|keeper| models::classic(recording, keeper.main()));
    // It comes after the trees, since it has no account of its own that they could be fitted to.
    for leak in resident_leaks {
        let position = keepers.partition_point(|keeper| keeper.rate() > leak.rate());
        keepers.insert(position, leak);
        keeper::number_problems(keepers.iter_mut().collect());
    }
    let slack = held.iter().map(|held| *held.0.main()).filter(|growth| growth.is_slack);
    let usage =
        usage::usage(recording, &Vec::from_iter(leaking(&keepers).into_iter().chain(slack)));

    let (leaks, minor) = tolerance::divide(recording, keepers);
    let others: Vec<_> = minor.iter().chain(held.iter().map(|held| &held.0)).collect();
    remarks.extend(bounds::unmatched_places(recording, &leaks, &others));
    let is_leak = !leaks.is_empty() || filling.is_some_and(|f| f.filled_by == FilledBy::Leak);
    // A buffer with a declared bound may fill up as late as it likes.
    let mut doubtful = assessment.doubtful.into_iter();
    let unsettled = doubtful.find(|&(growth, _)| {
        // A doubt needs no assured rate, so the likeliest one counts.
        let trend = Trend { spread: 0.0, ..growth.trend };
        !leaks_of(recording, &[Growth { trend, ..growth }]).is_empty()
    });
    let blind = (evidence.coverage.unmeasured.clone().map(Doubt::Unmeasured))
        .or(no_holder)
        .or_else(|| too_short(recording));
    let unlisted: f64 = minor.iter().chain(&crowding.excused).map(Keeper::highest_rate).sum();
    let could_hide = blind.is_none().then_some(assessment.could_hide + unlisted);
    let undecided = tolerance::undecided(recording, &minor).map(|keeper| Doubt::NearTolerance {
        account: recording.accounts[keeper.main().account],
        rate: keeper.rate(),
    });
    let doubt = blind
        .or(unsettled.map(|(_, doubt)| doubt))
        .or(crowding.doubt)
        .or(undecided)
        .or(resident_doubt)
        .filter(|_| !is_leak);
    let peaks = peak::breakdowns(recording, &usage);
    let steps = overview::step_rows(recording, growing, &peaks);
    Diagnosis {
        verdict: match doubt {
            _ if is_leak => Verdict::Leak,
            Some(_) => Verdict::Inconclusive,
            None => Verdict::NoLeak,
        },
        doubt,
        leaks,
        minor,
        held,
        could_hide,
        tree,
        classic,
        proof,
        filling,
        peaks,
        usage,
        balances: balances(recording),
        gauges: levels::last_gauges(recording).map(|(_, gauges)| gauges.clone()),
        steps,
        curves: overview::curves(recording),
        remarks,
        by_the_clock: None,
    }
}

/// The leaks that `growing` amounts to: what a running loop needs to warn, without the cost of a
/// whole diagnosis.
pub fn current_leaks(recording: &Recording, growing: &[Growth]) -> Vec<Keeper> {
    let mut growing = growing.to_vec();
    growing.retain(|growth| !attribution::is_only_ageing(recording, growth));
    leaks_of(recording, &growing)
}

fn leaks_of(recording: &Recording, growing: &[Growth]) -> Vec<Keeper> {
    let mut keepers = keepers_of(recording, growing);
    crowding::excuse(recording, &mut keepers);
    dismiss_unheld_surge(recording, &mut keepers);
    bounds::apply(recording, &mut keepers);
    tolerance::divide(recording, keepers).0
}

/// The leak that only resident memory shows, beside `growing`.
pub fn resident_leak(recording: &Recording, growing: &[Growth]) -> Option<Keeper> {
    let (mut leaks, _) = judge_resident(recording, &keepers_of(recording, growing));
    bounds::apply(recording, &mut leaks);
    tolerance::divide(recording, leaks).0.pop()
}

fn judge_resident(recording: &Recording, known: &[Keeper]) -> (Vec<Keeper>, Option<Doubt>) {
    match surplus::resident(recording, known) {
        Some(Resident::Leak(leak)) => (vec![*leak], None),
        Some(Resident::Unclear(rate)) if rate >= recording.run.tolerance as f64 => {
            (Vec::new(), Some(Doubt::Resident(rate)))
        }
        _ => (Vec::new(), None),
    }
}

fn keepers_of(recording: &Recording, growing: &[Growth]) -> Vec<Keeper> {
    let mut keepers = keeper::keepers(recording, growing);
    threads::locate_stacks(recording, &mut keepers);
    keepers
}

/// The growth that `keepers` answer for.
pub fn leaking(keepers: &[Keeper]) -> Vec<Growth> {
    let part = |&(mut growth, share): &(Growth, f64)| {
        growth.trend.rate *= share;
        growth.trend.quickening *= share;
        growth
    };
    keepers.iter().flat_map(|keeper| &keeper.parts).map(part).collect()
}

/// A few rises that meet nowhere are different things, each built once.
fn dismiss_unheld_surge(recording: &Recording, keepers: &mut Vec<Keeper>) -> Option<Doubt> {
    let was_seen_whole = |keeper: &Keeper| {
        let mut snapshots = recording.snapshots.iter().filter(|s| s.unresolved.is_none());
        !recording.evidence.notes.contains(&Note::PartialScan)
            && snapshots.any(|snapshot| {
                attribution::span(recording, snapshot).end > keeper.main().trend.onset + 2
            })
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

fn too_short(recording: &Recording) -> Option<Doubt> {
    let seen = |memory: Memory| {
        let ledger = Levels::of_ledger(recording, |other| other == memory);
        let levels: Vec<_> = ledger.readings().map(|level| level.last.max(0) as u64).collect();
        let (first, last) = (*levels.first()?, *levels.last()?);
        Some(Seen { memory, first, highest: levels.into_iter().max()?, last })
    };
    let is_short = recording.sampled_iterations() < MIN_ITERATIONS;
    is_short.then(|| Doubt::TooShort(recording.memories().into_iter().filter_map(seen).collect()))
}
