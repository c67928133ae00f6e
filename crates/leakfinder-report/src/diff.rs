//! What has changed from one run to another.

mod leaks;
mod terminal;

use std::cmp::Reverse;
use std::collections::BTreeMap;

use leakfinder_analysis::Verdict;
use leakfinder_recording::{DependencyCall, Location, Memory};
use serde::Serialize;

pub use self::leaks::{Change, LeakChange};
use crate::findings::{Findings, Peak};
use crate::matching::{code_at, function_of, names_dependencies};

/// Peaks that differ by no more than this share are the same.
const SAME_PEAK: f64 = 0.05;

/// The leaks and peaks of two runs, side by side. It displays as a report.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Diff {
    /// The version of this JSON's shape.
    pub schema: u32,
    /// Whether a leak is new or faster, or a peak higher.
    pub is_worse: bool,
    /// The first run's verdict.
    pub before: Verdict,
    /// The second's.
    pub after: Verdict,
    /// Why the second is inconclusive.
    pub reason: Option<String>,
    /// The leaks of both, the worst changes first.
    pub leaks: Vec<LeakChange>,
    /// The peak of each memory.
    pub peaks: Vec<PeakChange>,
}

/// The peak of one memory in both runs.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct PeakChange {
    /// The memory.
    pub memory: Memory,
    /// Its bytes in the first run, if that has a peak of it.
    pub before: Option<u64>,
    /// The same for the second.
    pub after: Option<u64>,
    /// Whether it is over 5% higher.
    pub is_higher: bool,
    /// The lines whose bytes have changed, the largest change first.
    pub sites: Vec<SiteChange>,
}

/// What one line has of a peak in both runs.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct SiteChange {
    /// The line as the second run has it, or else the first.
    pub at: Option<Location>,
    /// Its function.
    pub function: Option<String>,
    /// The calls that go on from it through dependencies, if both runs name any.
    pub inside: Vec<DependencyCall>,
    /// The candle function that it calls.
    pub op: Option<String>,
    /// Its bytes in the first run.
    pub before: u64,
    /// Those in the second.
    pub after: u64,
}

/// Compares two runs. Lines are matched by their code, so an edit may have moved them.
pub fn diff(before: &Findings, after: &Findings) -> Diff {
    let (leaks, peaks) = (leaks::changes(before, after), peaks(before, after));
    Diff {
        schema: 1,
        is_worse: leaks.iter().any(|leak| leak.change < Change::Same)
            || peaks.iter().any(|peak| peak.is_higher),
        before: before.verdict,
        after: after.verdict,
        reason: after.reason.clone(),
        leaks,
        peaks,
    }
}

fn peaks(before: &Findings, after: &Findings) -> Vec<PeakChange> {
    let mut both = BTreeMap::<Memory, [Option<&Peak>; 2]>::new();
    for (side, run) in [before, after].into_iter().enumerate() {
        run.peaks.iter().for_each(|peak| both.entry(peak.memory).or_default()[side] = Some(peak));
    }
    let change = |(memory, peaks): (Memory, [Option<&Peak>; 2])| {
        let [then, now] = peaks.map(|peak| peak.map(|peak| peak.bytes));
        let is_higher =
            then.zip(now).is_some_and(|(then, now)| now as f64 > then as f64 * (1.0 + SAME_PEAK));
        let sites = peaks[0].zip(peaks[1]).map(|(then, now)| sites([(before, then), (after, now)]));
        PeakChange { memory, before: then, after: now, is_higher, sites: sites.unwrap_or_default() }
    };
    both.into_iter().map(change).collect()
}

fn sites(peaks: [(&Findings, &Peak); 2]) -> Vec<SiteChange> {
    let calls = peaks.map(|(_, peak)| {
        peak.sites.iter().filter_map(|site| site.inside.last()).collect::<Vec<_>>()
    });
    // A recording of an earlier format names no dependencies, so only the user's lines compare.
    let both_name_dependencies = peaks.iter().all(|(run, _)| names_dependencies(run));
    // Lines move between versions, so a package that has changed is compared function by function.
    let stable_line = |call: &DependencyCall| {
        let mut of_package = calls.iter().flatten().filter(|other| other.package == call.package);
        let is_unchanged =
            call.version.is_some() && of_package.all(|other| other.version == call.version);
        call.at.as_ref().filter(|_| is_unchanged).map(|at| at.line)
    };
    let mut by_code = BTreeMap::<_, SiteChange>::new();
    for (side, (run, peak)) in peaks.into_iter().enumerate() {
        for site in &peak.sites {
            let code = code_at(run, site.at.as_ref())
                .ok_or((&site.function, site.at.as_ref().map(|at| at.line)));
            let inside = if both_name_dependencies { site.inside.as_slice() } else { &[] };
            let dependency = inside.last().map(|call| (function_of(call), stable_line(call)));
            let change = by_code.entry((code, dependency, &site.op)).or_default();
            change.inside = inside.to_vec();
            (change.at, change.function, change.op) =
                (site.at.clone(), site.function.clone(), site.op.clone());
            let bytes = if side == 0 { &mut change.before } else { &mut change.after };
            *bytes = bytes.saturating_add(site.bytes);
        }
    }
    let mut sites: Vec<_> =
        by_code.into_values().filter(|site| site.before != site.after).collect();
    sites.sort_by_key(|site| Reverse(site.before.abs_diff(site.after)));
    sites
}
