//! Merges the findings of many processes into one.

mod leaks;
mod names;
mod part;

use std::cmp::Reverse;
use std::collections::BTreeMap;

use leakfinder_analysis::Verdict;
use leakfinder_recording::Run;

use self::names::{Process, name_all};
use self::part::Part;
use crate::findings::{Findings, RankVerdict};

/// Notes hold figures, so hundreds of ranks can have hundreds of different ones.
const MAX_NOTES_OF_OTHERS: usize = 5;

/// Merges the findings of several recordings, such as one from each rank of a job.
///
/// The verdict is the worst one. Leaks with the same step, line, dependency call and cause become
/// one entry that lists its `ranks` and has the figures of the fastest. A note names the ranks that
/// differ from the rest. Each peak is the highest of its memory. Tables, trees and curves are those
/// of the worst recording.
///
/// ```
/// use leakfinder_analysis::Verdict;
/// use leakfinder_report::{Findings, Leak, merge_ranks};
/// use leakfinder_recording::{Memory, Run};
///
/// let clean = Findings { verdict: Verdict::NoLeak, ..Findings::default() };
/// let leaks = vec![Leak::new(Memory::Heap, 4096)];
/// let leaking = Findings { verdict: Verdict::Leak, leaks, ..Findings::default() };
/// let rank = |rank| Run { rank: Some(rank), ..Run::default() };
///
/// let merged = merge_ranks([(rank(0), clean), (rank(1), leaking)]);
/// assert_eq!(merged.verdict, Verdict::Leak);
/// assert_eq!(merged.leaks[0].rank, Some(1));
/// ```
pub fn merge_ranks(recordings: impl IntoIterator<Item = (Run, Findings)>) -> Findings {
    let recordings: Vec<_> = recordings.into_iter().collect();
    let named = Process::of_all(&recordings.iter().map(|(run, _)| run).collect::<Vec<_>>());
    let mut parts: Vec<Part> = (named.into_iter().zip(recordings))
        .map(|(process, (run, findings))| Part { process, pid: run.pid, findings })
        .collect();
    parts.sort_by_key(|part| part.process);
    // `min_by_key` takes the first among equals, which is the lowest rank.
    let Some(worst) = parts.iter().min_by_key(|part| Reverse(gravity(&part.findings))) else {
        return Findings { reason: Some("There is no recording.".into()), ..Findings::default() };
    };
    let mut merged = worst.findings.clone();
    if parts.len() == 1 {
        return merged;
    }

    let leaks = leaks::merge(&parts);
    merged.leaks = leaks.major;
    merged.minor = leaks.minor;
    merged.held = leaks.held;
    for peak in parts.iter().flat_map(|part| &part.findings.peaks) {
        match merged.peaks.iter_mut().find(|known| known.memory == peak.memory) {
            Some(known) if known.bytes < peak.bytes => known.clone_from(peak),
            Some(_) => {}
            None => merged.peaks.push(peak.clone()),
        }
    }
    let could_hide = parts.iter().map(|part| part.findings.could_hide);
    merged.could_hide = could_hide.reduce(|a, b| Some(a?.max(b?))).flatten();
    merged.ranks = parts.iter().map(rank_verdict).collect();
    merged.ended = parts.iter().all(|part| part.findings.ended);
    merged.reason = merged.reason.map(|reason| format!("{}: {reason}", worst.process));
    merged.sources = parts.iter().flat_map(|part| &part.findings.sources).cloned().collect();
    merged.sources.sort_by(|a, b| (&a.file, a.line).cmp(&(&b.file, b.line)));
    merged.sources.dedup_by(|a, b| a.file == b.file && a.line == b.line);

    merged.notes = verdict_notes(&parts);
    merged.notes.extend(leaks.notes);
    merged.notes.extend(fate_notes(&parts));
    if parts.iter().any(|part| part.process.twin.is_some()) {
        merged.notes.push(
            "Several processes have the same rank or id, and are numbered from #1 in the order of \
             their start. `Builder::rank` gives each its own."
                .into(),
        );
    }
    merged.notes.push(format!(
        "Of {} recordings, the tables and plots show one of {}.",
        parts.len(),
        worst.process
    ));
    merged.notes.extend(inherited_notes(&parts, worst));
    merged
}

/// Orders findings by how much they call for attention.
fn gravity(findings: &Findings) -> impl Ord + use<> {
    let largest = findings.leaks.iter().chain(&findings.minor).map(|leak| leak.bytes_per_iteration);
    (
        findings.verdict == Verdict::Leak,
        findings.fatal_failure().is_some(),
        findings.verdict == Verdict::Inconclusive,
        findings.bisection.as_ref().map(|bisection| bisection.step.is_some()),
        findings.out_of_memory.is_some(),
        largest.max(),
    )
}

fn rank_verdict(part: &Part) -> RankVerdict {
    let Findings { verdict, iterations, .. } = part.findings;
    RankVerdict {
        rank: part.process.rank(),
        pid: part.pid,
        twin: part.process.twin,
        verdict,
        iterations,
    }
}

/// The distinct processes of which a recording passes `test`.
fn processes(parts: &[Part], test: impl Fn(&Findings) -> bool) -> Vec<Process> {
    let passing = parts.iter().filter(|part| test(&part.findings));
    let mut processes: Vec<_> = passing.map(|part| part.process).collect();
    processes.dedup();
    processes
}

fn verdict_notes(parts: &[Part]) -> Vec<String> {
    let all = processes(parts, |_| true);
    let leaking = processes(parts, |findings| findings.verdict == Verdict::Leak);
    let unsure = processes(parts, |findings| findings.verdict == Verdict::Inconclusive);
    let rest: Vec<_> = all.iter().copied().filter(|one| !leaking.contains(one)).collect();

    let mut notes = Vec::new();
    if !leaking.is_empty() && !rest.is_empty() {
        let (leaking, rest) = (name_all(&leaking), name_all(&rest));
        notes.push(format!("A leak shows on {leaking} only, and none on {rest}."));
    }
    if !unsure.is_empty() && unsure.len() < all.len() {
        notes.push(format!("The verdict is inconclusive on {}.", name_all(&unsure)));
    }
    notes
}

fn fate_notes(parts: &[Part]) -> Vec<String> {
    let mut notes = Vec::new();
    let unfinished = processes(parts, |findings| !findings.ended);
    if !unfinished.is_empty() && parts.iter().any(|part| part.findings.ended) {
        notes.push(format!("The loop was killed, or still runs, on {}.", name_all(&unfinished)));
    }
    let failed = processes(parts, |findings| findings.out_of_memory.is_some());
    if !failed.is_empty() {
        notes.push(format!("An allocation failed on {}.", name_all(&failed)));
    }
    notes
}

/// Each note of the recordings once, with its processes unless all have it.
fn inherited_notes(parts: &[Part], worst: &Part) -> Vec<String> {
    let mut owners: BTreeMap<&String, Vec<Process>> = BTreeMap::new();
    for part in parts {
        part.findings
            .notes
            .iter()
            .for_each(|note| owners.entry(note).or_default().push(part.process));
    }
    let attribute = |note: &String, owners: Vec<Process>| match owners.len() >= parts.len() {
        true => note.clone(),
        false => format!("On {}: {note}", name_all(&owners)),
    };
    let mut notes: Vec<_> = (worst.findings.notes.iter())
        .filter_map(|note| Some(attribute(note, owners.remove(note)?)))
        .collect();
    let left_out = owners.len().saturating_sub(MAX_NOTES_OF_OTHERS);
    let others = owners.into_iter().take(MAX_NOTES_OF_OTHERS);
    notes.extend(others.map(|(note, owners)| attribute(note, owners)));
    if left_out > 0 {
        notes.push(format!("For {left_out} more notes, report each file by itself."));
    }
    notes
}
