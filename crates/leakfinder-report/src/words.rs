//! Puts a diagnosis into words. No other crate makes a sentence of a report.

mod bisection;
mod cause;
mod fix;
mod leak;
mod notes;
mod out_of_memory;
mod pauses;
mod peak;
mod steps;
#[cfg(test)]
mod tests;
mod trees;

use leakfinder_analysis::{Doubt, Remark, diagnose};
use leakfinder_recording::{Gap, Recording};

pub use leak::leak;
pub(crate) use notes::note;

use crate::findings::Findings;

/// All that can be said of a recording.
///
/// Its indices must be valid, as they are in one that a finder made or that was read from a file.
pub fn findings(recording: &Recording) -> Findings {
    let (diagnosis, evidence) = (diagnose(recording), &recording.evidence);
    let leaks = |keepers: &[_]| keepers.iter().map(|keeper| leak(recording, keeper)).collect();
    let mut notes: Vec<_> = evidence.notes.iter().map(note).collect();
    notes.extend(diagnosis.remarks.iter().map(|remark| notes::remark(recording, remark)));
    if diagnosis.leaks.iter().any(|keeper| keeper.may_be_accumulation) {
        notes.push(notes::accumulation(recording));
    }
    if !matches!(diagnosis.doubt, Some(Doubt::Unmeasured(_))) {
        notes.extend(evidence.coverage.unmeasured.iter().map(notes::gap));
    }
    let is_told =
        |remark: &Remark| matches!(remark, Remark::Unresolved | Remark::BinaryReplaced(_));
    if recording.peaks.iter().any(|peak| peak.unresolved.is_some())
        && !diagnosis.remarks.iter().any(is_told)
    {
        notes.push(peak::UNRESOLVED.into());
    }
    let asides = diagnosis.remarks.iter().filter(|remark| notes::only_explains(remark));
    let failure = evidence.out_of_memory.as_ref().zip(diagnosis.filling);
    let search = evidence.bisection.as_ref().zip(diagnosis.proof.as_ref());
    let mut findings = Findings {
        verdict: diagnosis.verdict,
        reason: diagnosis.doubt.as_ref().map(|doubt| notes::doubt(recording, doubt)),
        iterations: recording.iterations(),
        seconds: recording.latest_reading().map(|sample| sample.nanos as f64 / 1e9),
        program: recording.run.program.clone(),
        ended: evidence.ending.is_some(),
        in_flight: recording.requests_in_flight(),
        leaks: leaks(&diagnosis.leaks),
        minor: leaks(&diagnosis.minor),
        held: diagnosis
            .held
            .iter()
            .map(|(keeper, pattern)| leak::held(recording, keeper, *pattern))
            .collect(),
        could_hide: diagnosis.could_hide.map(|rate| rate.ceil() as u64),
        peaks: diagnosis.peaks.iter().map(|peak| peak::finding(recording, peak)).collect(),
        tree: diagnosis.tree.as_ref().map(|fit| trees::boundary(recording, fit)),
        classic: diagnosis.classic.as_ref().map(|fit| trees::classic(recording, fit)),
        bisection: search.map(|(search, proof)| bisection::finding(recording, search, proof)),
        out_of_memory: failure.map(|(failure, filling)| {
            out_of_memory::finding(failure, filling, recording.fatal_failure().is_some())
        }),
        usage: diagnosis.usage,
        balances: diagnosis.balances,
        gauges: diagnosis.gauges,
        steps: diagnosis.steps,
        census: evidence.census.clone(),
        ranks: Vec::new(),
        notes,
        asides: asides.map(|remark| notes::remark(recording, remark)).collect(),
        symbol_seconds: evidence.ending.as_ref().map(|ending| ending.symbol_nanos as f64 / 1e9),
        curves: diagnosis.curves,
        sources: evidence.sources.clone(),
    };
    if let Some(by_the_clock) = &diagnosis.by_the_clock {
        pauses::add(&mut findings, recording, by_the_clock);
    }
    findings
}

/// The findings of a finder that has nothing to report, for this reason.
pub fn nothing_measured(gap: &Gap) -> Findings {
    Findings { reason: Some(notes::gap(gap)), ended: true, ..Findings::default() }
}
