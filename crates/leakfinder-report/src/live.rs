//! The single lines that a finder says while the loop runs.

use leakfinder_analysis::{Sequel, Usage};
use leakfinder_recording::{Memory, Note};

use crate::content::dependency::inside_clause;
use crate::content::{headline, sections, status};
use crate::findings::{Findings, Leak, OutOfMemoryFinding, Unit};
use crate::text::printable;
use crate::units::{bytes, duration};
use crate::words;

/// Growth that has lasted. While it goes on, nobody can tell a leak from a buffer that is filling.
pub fn warning(leak: &Leak, iterations_left: Option<u64>) -> String {
    format!("warning: {}{}", headline(leak), forecast(leak, iterations_left))
}

/// Free memory that an allocator or a pool holds more and more of.
pub fn fragmentation(slack: &Leak, iterations_left: Option<u64>) -> String {
    let pin = slack.kept_at.as_ref().map(|at| format!(", between the blocks made at {at}"));
    let (amount, pin) = (bytes(slack.total_bytes), pin.unwrap_or_default());
    let forecast = forecast(slack, iterations_left);
    printable(&format!(
        "warning: fragmentation holds {amount} of free {} memory{pin}{forecast}",
        slack.memory
    ))
    .into()
}

fn forecast(leak: &Leak, iterations_left: Option<u64>) -> String {
    match (iterations_left, leak.unit, leak.bytes_per_second) {
        (None, ..) => String::new(),
        (Some(0), ..) => "; full now".to_owned(),
        (Some(ticks), Unit::Tick, Some(rate @ 1..)) => {
            let seconds = ticks as f64 * leak.bytes_per_iteration as f64 / rate as f64;
            format!("; full in about {} unless it stops", duration(seconds))
        }
        (Some(left), ..) => format!("; {} unless it stops", status::full_in(left)),
    }
}

/// What became of growth that was warned of.
pub fn stopped(iteration: u64, memory: Memory, step: Option<&str>, sequel: Sequel) -> String {
    let place = step.map(|step| format!(" in step `{}`", printable(step))).unwrap_or_default();
    let sequel = match sequel {
        Sequel::GivenBack => "has been given back".into(),
        Sequel::Stopped(kept) => format!("has stopped for now, and {} stay held", bytes(kept)),
        Sequel::Faded => "did not keep up to the end of the run".into(),
    };
    format!("iteration {iteration}: the {memory} growth{place} {sequel}")
}

/// How a place stands, of which `total` bytes have built up.
pub fn progress(iteration: u64, usage: &Usage, total: u64) -> String {
    format!(
        "iteration {iteration}: {} growth {} per iteration, {} in total, {} in use",
        usage.place,
        bytes(usage.bytes_per_iteration),
        bytes(total),
        usage.used.map_or("an unknown amount".into(), bytes),
    )
}

/// An allocation that has just failed.
pub fn failure(finding: &OutOfMemoryFinding) -> String {
    let request = sections::failed_request(&finding.failure);
    printable(&format!("warning: {request}. {}", finding.explanation)).into()
}

/// Something that the finder has had to give up.
pub fn trouble(note: &Note) -> String {
    printable(&format!("warning: {} The loop goes on without it.", words::note(note))).into()
}

/// How a run stands: its verdict so far, and how much has been watched.
pub fn standing(findings: &Findings) -> String {
    printable(&format!("{}: {}", status::answer(findings), status::run(findings))).into()
}

/// How full each place is, and when it runs out.
pub fn limits(findings: &Findings) -> Vec<String> {
    findings.usage.iter().filter_map(status::fullness).map(|text| printable(&text).into()).collect()
}

/// What a later look at a run shows that an earlier one did not.
pub fn changes(earlier: Option<&Findings>, now: &Findings) -> Vec<String> {
    let is_same = |a: &Leak, b: &Leak| {
        (a.memory, &a.step, &a.kept_at, a.inside.last())
            == (b.memory, &b.step, &b.kept_at, b.inside.last())
    };
    let (leaks, held) =
        earlier.map_or((&[][..], &[][..]), |earlier| (&earlier.leaks, &earlier.held));
    let mut lines = Vec::new();
    lines.extend(
        (earlier.map(|earlier| earlier.verdict) != Some(now.verdict)).then(|| standing(now)),
    );
    for leak in now.leaks.iter().filter(|leak| !leaks.iter().any(|known| is_same(known, leak))) {
        lines.push(warning(
            leak,
            status::usage_of(now, leak.memory).and_then(|usage| usage.iterations_left),
        ));
    }
    // One that has only been given its line is not gone.
    let is_gone = |leak: &&Leak| {
        !now.leaks
            .iter()
            .any(|new| is_same(new, leak) || (leak.kept_at.is_none() && new.memory == leak.memory))
    };
    lines.extend(leaks.iter().filter(is_gone).map(|leak| format!("no longer: {}", headline(leak))));
    for new in now.held.iter().filter(|new| !held.iter().any(|known| is_same(known, new))) {
        let at = new.kept_at.as_ref().map(|at| format!(", at {at}")).unwrap_or_default();
        lines.push(
            printable(&format!(
                "held: {} of {} memory ({}){at}{}",
                bytes(new.total_bytes),
                new.memory,
                new.pattern,
                inside_clause(&new.inside)
            ))
            .into(),
        );
    }
    let had_failed = earlier.is_some_and(|earlier| earlier.out_of_memory.is_some());
    lines.extend(now.out_of_memory.as_ref().filter(|_| !had_failed).map(failure));
    lines
}

/// A file's name that is the same for two reports only if they give the same answer.
pub fn fingerprint(findings: &Findings) -> String {
    let lines = findings.leaks.iter().filter(|leak| leak.kept_at.is_some()).count();
    let failures = findings.out_of_memory.as_ref().map_or(0, |failed| failed.failure.failures);
    format!(
        "{}-{}-{lines}-{}-{failures}",
        findings.verdict,
        findings.leaks.len(),
        findings.iterations
    )
}
