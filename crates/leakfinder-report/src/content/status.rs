//! The run as a whole: its verdict, its length, and how full memory is.

use leakfinder_analysis::{Usage, Verdict};
use leakfinder_recording::Memory;

use super::places::file_and_line;
use crate::findings::{Findings, Leak, Unit};
use crate::text::{quoted, shortened};
use crate::units::{bytes, counted, duration, percent, roughly};

pub(crate) fn verdict(verdict: Verdict) -> &'static str {
    match verdict {
        Verdict::Leak => "leak",
        Verdict::NoLeak => "no leak",
        Verdict::Inconclusive => "inconclusive",
    }
}

/// The first words of a report. A run that a failed allocation has ended is never cleared.
pub(crate) fn answer(findings: &Findings) -> &'static str {
    match findings.verdict {
        Verdict::NoLeak | Verdict::Inconclusive if findings.fatal_failure().is_some() => {
            "does not fit"
        }
        other => verdict(other),
    }
}

/// What follows the run in the headline of `no_leak`: "; minor growth of 8 B per iteration, at src/train.rs:41".
pub(crate) fn minor(findings: &Findings) -> Option<String> {
    let largest = findings.minor.first().filter(|_| findings.verdict == Verdict::NoLeak)?;
    let (rate, unit) = rate(largest);
    let place = largest.kept_at.as_ref().map(|at| format!(", at {}", file_and_line(at)));
    Some(format!("; minor growth of {} per {unit}{}", bytes(rate), place.unwrap_or_default()))
}

/// A leak's rate, and its unit.
pub(super) fn rate(leak: &Leak) -> (u64, &'static str) {
    match (leak.unit, leak.bytes_per_second) {
        (Unit::Tick, Some(bytes @ 1..)) => (bytes, "second"),
        (Unit::Request, _) => (leak.bytes_per_iteration, "request"),
        _ => (leak.bytes_per_iteration, "iteration"),
    }
}

/// What follows the run in the headline, if memory is held: "; 600 MiB held, at src/train.rs:41".
pub(crate) fn held(findings: &Findings) -> Option<String> {
    let place =
        findings.held.first()?.kept_at.as_ref().map(|at| format!(", at {}", file_and_line(at)));
    let total = findings.held.iter().map(|held| held.total_bytes).fold(0, u64::saturating_add);
    let place = place.filter(|_| findings.held.len() == 1).unwrap_or_default();
    Some(format!("; {} held{place}", bytes(total)))
}

/// What was watched: "400 iterations of `train`, 2.1 s".
pub(crate) fn run(findings: &Findings) -> String {
    let mut run = counted(findings.iterations, "iteration");
    if !findings.program.is_empty() {
        run += &format!(" of {}", quoted(&findings.program));
    }
    if let Some(seconds) = findings.seconds {
        run += &format!(", {}", duration(seconds));
    }
    if !findings.ended {
        run += " (unfinished)";
    }
    run
}

pub(crate) fn usage_of(findings: &Findings, memory: Memory) -> Option<&Usage> {
    findings.usage.iter().find(|usage| usage.place == memory.place())
}

/// How full a place is, and when it runs out.
pub(crate) fn fullness(usage: &Usage) -> Option<String> {
    let mut text = format!("{} uses {}", usage.place, bytes(usage.used?));
    if let Some(limit) = usage.limit {
        text += &format!(" of {}", bytes(limit));
        let details = [usage.share.map(percent), usage.limit_source.as_deref().map(shortened)];
        let details: Vec<_> = details.into_iter().flatten().collect();
        if !details.is_empty() {
            text += &format!(" ({})", details.join(", "));
        }
    }
    if let Some(left) = usage.iterations_left {
        text += &format!("; {}", full_in(left));
        let seconds = usage.seconds_left.filter(|_| left > 0);
        text.extend(seconds.map(|seconds| format!(" ({})", duration(seconds))));
    } else if let Some(seconds) = usage.seconds_left {
        text += &format!("; full in about {}", duration(seconds));
    }
    Some(text)
}

/// A projection in words: "full in about 8,400 iterations".
pub(crate) fn full_in(iterations: u64) -> String {
    match iterations {
        0 => "full now".to_owned(),
        _ => format!("full in about {}", counted(roughly(iterations), "iteration")),
    }
}

/// What a run without a leak has to say of memory: what could hide, and how full it is.
pub(crate) fn facts(findings: &Findings) -> Vec<(&'static str, String)> {
    let reason = findings.reason.iter().map(|reason| ("reason", reason.clone()));
    let usage = findings.usage.iter().filter_map(fullness).map(|text| ("limit", text));
    reason.chain(could_hide(findings).map(|text| ("could hide", text))).chain(usage).collect()
}

/// The fastest leak that a cleared run could have missed, if there is room for any.
pub(crate) fn could_hide(findings: &Findings) -> Option<String> {
    let rate =
        findings.could_hide.filter(|&rate| rate > 0 && findings.verdict == Verdict::NoLeak)?;
    let unit = if findings.in_flight.is_some() { "request" } else { "iteration" };
    Some(format!("a leak of up to {} per {unit}", bytes(rate)))
}
