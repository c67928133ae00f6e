//! The run as a whole: its verdict, its length, and how full memory is.

use leakfinder_analysis::{Usage, Verdict};
use leakfinder_recording::Memory;

use super::places::file_and_line;
use crate::findings::Findings;
use crate::text::{quoted, shortened};
use crate::units::{bytes, counted, duration, percent, roughly};

pub(crate) fn verdict(verdict: Verdict) -> &'static str {
    match verdict {
        Verdict::Leak => "leak",
        Verdict::NoLeak => "no leak",
        Verdict::Inconclusive => "inconclusive",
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
    let could_hide = findings.could_hide.filter(|_| findings.verdict == Verdict::NoLeak);
    let could_hide = could_hide
        .map(|rate| ("could hide", format!("a leak of up to {} per iteration", bytes(rate))));
    reason.chain(could_hide).chain(usage).collect()
}
