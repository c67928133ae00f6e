//! Pairs the leaks of two runs, and says what became of each.

use std::cmp::Reverse;
use std::mem::discriminant;

use leakfinder_analysis::Verdict;
use serde::Serialize;

use crate::findings::{Findings, Leak, Unit};
use crate::matching::{Agreement, code_at, compare_dependencies, is_same_call};

/// What became of a leak.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Change {
    /// Only the second run has it.
    New,
    /// It is over 10% faster.
    Faster,
    /// Its rate is within 10%.
    Same,
    /// It is over 10% slower.
    Slower,
    /// The second run does not show it, but is inconclusive.
    Unknown,
    /// Only the first run has it.
    Fixed,
}

/// One leak in both runs.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct LeakChange {
    /// What became of it.
    pub change: Change,
    /// As the first run has it.
    pub before: Option<Leak>,
    /// As the second has it.
    pub after: Option<Leak>,
}

/// Rates that differ by no more than this share are the same.
const SAME_RATE: f64 = 0.10;

/// The same growth in both runs, as indices into their leaks.
///
/// As a rule each side has one leak. A run that names no dependencies has one leak for a call of
/// the user's, however many keepers the other run finds under that call.
struct Match {
    before: Vec<usize>,
    after: Vec<usize>,
}

pub(super) fn changes(before: &Findings, after: &Findings) -> Vec<LeakChange> {
    let matches = match_leaks(before, after);
    let mut changes = Vec::new();
    for found in &matches {
        let change = match ratio_of_rates(before, after, found) {
            ratio if ratio > 1.0 + SAME_RATE => Change::Faster,
            ratio if ratio < 1.0 - SAME_RATE => Change::Slower,
            _ => Change::Same,
        };
        for &old in &found.before {
            for &new in &found.after {
                let (old, new) = (before.leaks[old].clone(), after.leaks[new].clone());
                changes.push(LeakChange { change, before: Some(old), after: Some(new) });
            }
        }
    }
    let gone = if after.verdict == Verdict::Inconclusive { Change::Unknown } else { Change::Fixed };
    for (old, leak) in before.leaks.iter().enumerate() {
        if !matches.iter().any(|found| found.before.contains(&old)) {
            changes.push(LeakChange { change: gone, before: Some(leak.clone()), after: None });
        }
    }
    for (new, leak) in after.leaks.iter().enumerate() {
        if !matches.iter().any(|found| found.after.contains(&new)) {
            changes.push(LeakChange {
                change: Change::New,
                before: None,
                after: Some(leak.clone()),
            });
        }
    }
    changes.sort_by_key(|leak| leak.change);
    changes
}

/// The new rate over the old. Rates per request and per tick can be compared only per second.
fn ratio_of_rates(before: &Findings, after: &Findings, found: &Match) -> f64 {
    let old: Vec<_> = found.before.iter().map(|&index| &before.leaks[index]).collect();
    let new: Vec<_> = found.after.iter().map(|&index| &after.leaks[index]).collect();
    let is_by_the_clock = old.iter().chain(&new).any(|leak| leak.unit == Unit::Tick);
    let rate = |leak: &&Leak| match leak.bytes_per_second {
        Some(bytes) if is_by_the_clock => bytes as f64,
        _ => leak.bytes_per_iteration as f64,
    };
    new.iter().map(rate).sum::<f64>() / old.iter().map(rate).sum::<f64>()
}

/// Matches the likeliest pairs first.
fn match_leaks(before: &Findings, after: &Findings) -> Vec<Match> {
    let mut pairs = Vec::new();
    for (old, old_leak) in before.leaks.iter().enumerate() {
        for (new, new_leak) in after.leaks.iter().enumerate() {
            if let Some(likeness) = likeness([(before, old_leak), (after, new_leak)])
                && let Some(agreement) = compare_dependencies((before, old_leak), (after, new_leak))
            {
                pairs.push((Reverse((likeness, agreement)), old, new));
            }
        }
    }
    pairs.sort_unstable();

    let mut matches: Vec<Match> = Vec::new();
    for (Reverse((_, agreement)), old, new) in pairs {
        let with_old = matches.iter().position(|found| found.before.contains(&old));
        let with_new = matches.iter().position(|found| found.after.contains(&new));
        match (with_old, with_new) {
            (None, None) => matches.push(Match { before: vec![old], after: vec![new] }),
            (Some(index), None) if agreement == Agreement::NotRecorded => {
                add_if_under_same_call(&mut matches[index].after, new, after);
            }
            (None, Some(index)) if agreement == Agreement::NotRecorded => {
                add_if_under_same_call(&mut matches[index].before, old, before);
            }
            _ => {}
        }
    }
    matches
}

/// Adds a leak of `run` to one side of a match, if all are in dependencies under one user's line.
fn add_if_under_same_call(side: &mut Vec<usize>, index: usize, run: &Findings) {
    let (first, leak) = (&run.leaks[side[0]], &run.leaks[index]);
    let are_in_dependencies = !first.inside.is_empty() && !leak.inside.is_empty();
    if are_in_dependencies && first.kept_at == leak.kept_at && first.memory == leak.memory {
        side.push(index);
    }
}

/// How sure it is that two leaks are kept by the same call of the user's, if they may be.
fn likeness([before, after]: [(&Findings, &Leak); 2]) -> Option<usize> {
    let (a, b) = (before.1, after.1);
    let function = |leak: &Leak| leak.call_path.first().and_then(|frame| frame.function.clone());
    let code = code_at(before.0, a.kept_at.as_ref()).zip(code_at(after.0, b.kept_at.as_ref()));
    let same_code = code.as_ref().map(|(a, b)| a == b);
    let same_line = a.kept_at.as_ref().zip(b.kept_at.as_ref()).map(|(a, b)| a.same_line(b));
    let (same_step, same_function) = (a.step == b.step, function(a) == function(b));
    let is_one = match (&code, same_line) {
        (Some((a, b)), _) => a == b || (is_same_call(a, b) && same_step),
        (None, Some(same_line)) => same_line || (same_step && same_function && a.kind == b.kind),
        (None, None) => {
            same_step || a.allocated_in.first().is_some_and(|step| b.allocated_in.contains(step))
        }
    };
    let signs = [
        same_code == Some(true),
        same_step,
        same_function,
        a.kind == b.kind,
        same_line == Some(true),
    ];
    (is_one && discriminant(&a.memory) == discriminant(&b.memory))
        .then(|| signs.into_iter().fold(0, |rank, sign| 2 * rank + usize::from(sign)))
}
