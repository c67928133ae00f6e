//! The single lines that a finder says while the loop runs.

use leakfinder_analysis::{Sequel, Usage};
use leakfinder_recording::{Memory, Note};

use crate::content::{headline, sections, status};
use crate::findings::{Leak, OutOfMemoryFinding};
use crate::text::printable;
use crate::units::bytes;
use crate::words;

/// Growth that has lasted. While it goes on, nobody can tell a leak from a buffer that is filling.
pub fn warning(leak: &Leak, iterations_left: Option<u64>) -> String {
    let left = iterations_left.map(|left| format!("; {} unless it stops", status::full_in(left)));
    let left = left
        .filter(|_| iterations_left != Some(0))
        .or(iterations_left.map(|_| "; full now".into()));
    format!("warning: {}{}", headline(leak), left.unwrap_or_default())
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
