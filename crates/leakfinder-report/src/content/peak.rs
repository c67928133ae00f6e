//! The short table of a peak.

use leakfinder_analysis::FilledBy;
use leakfinder_recording::{Part, SourceLine};

use super::call_tree::{CallTree, Row};
use super::places::moment;
use super::sections::Section;
use super::table::Align::{Left, Right};
use super::table::Table;
use super::{dependency, status, tensors};
use crate::findings::{Findings, Peak};
use crate::text::without_middle;
use crate::units::{LEAST_BYTES, bytes, percent};

/// The most characters of a row's calls.
const MAX_CALL: usize = 32;

pub(crate) fn part(part: Part) -> &'static str {
    match part {
        Part::BeforeLoop => "before the loop",
        Part::Earlier => "earlier iterations",
        Part::Graph => "forward pass",
        Part::Backward => "backward pass",
        Part::Optimizer => "optimizer step",
        Part::Rest => "rest of the iteration",
        _ => "not known",
    }
}

/// The peaks that are large enough to show.
pub(crate) fn notable(findings: &Findings) -> impl Iterator<Item = &Peak> {
    findings.peaks.iter().filter(|peak| peak.bytes >= LEAST_BYTES)
}

/// "21.9 MiB of heap memory, in step `forward` of iteration 59".
pub(crate) fn summary(peak: &Peak) -> String {
    format!(
        "{} of {} memory, in {}",
        bytes(peak.bytes),
        peak.memory,
        moment(&peak.step, peak.iteration)
    )
}

/// Whether a peak is what the reader has to deal with: it has filled memory, or over half of it.
pub(crate) fn is_the_problem(peak: &Peak, findings: &Findings) -> bool {
    match &findings.out_of_memory {
        Some(failed) if failed.failure.memory == peak.memory => failed.filled_by == FilledBy::Peak,
        _ => {
            let limit = status::usage_of(findings, peak.memory).and_then(|usage| usage.limit);
            findings.leaks.is_empty() && limit.is_some_and(|limit| peak.bytes > limit / 2)
        }
    }
}

/// The table is a tree of about `most_rows` calls, whose outermost add up to the peak.
pub(crate) fn section(peak: &Peak, most_rows: usize, sources: &[SourceLine]) -> Section {
    let title = format!("Peak: {}", summary(peak));
    let share = |amount: u64| percent(amount as f64 / peak.bytes as f64);
    let is_visible = |amount: u64| amount > peak.bytes / 200;
    let parts = peak.parts.iter().filter(|&(_, &amount)| is_visible(amount));
    let parts: Vec<_> =
        parts.map(|(&which, &amount)| format!("{} {}", part(which), bytes(amount))).collect();

    let tree = CallTree::new(&peak.shares, sources, most_rows);
    let calls = tree.rows();
    let mut rows: Vec<_> = calls.iter().map(|row| (row.node.bytes, cells(row))).collect();
    let sums = [
        (tree.unshown(), "smaller calls"),
        (peak.older, "older than the finder"),
        (peak.other - peak.older, "no line known"),
    ];
    for (amount, label) in sums.into_iter().filter(|(amount, _)| is_visible(*amount)) {
        rows.push((amount, [label.into(), String::new(), String::new(), String::new()]));
    }
    let columns = [
        ("bytes", Right),
        ("share", Right),
        ("call", Left),
        ("line", Left),
        ("largest tensors", Left),
        ("part", Left),
    ];
    let with_figures = |(amount, cells): &(u64, [String; 4])| {
        let [call, line, tensors, part] = cells.clone();
        [bytes(*amount), share(*amount), call, line, tensors, part]
    };
    let mut section =
        Section { title, sentences: Vec::new(), tables: Vec::new(), advice: peak.advice.clone() };
    if !peak.shares.is_empty() {
        section.sentences.push(parts.join(", "));
        section.sentences.extend(dependency::files_and_crates(
            calls.iter().filter_map(|row| row.node.dependency),
        ));
        section
            .tables
            .push(Table { needed_columns: 5, ..Table::new(columns, &rows, |_| (), with_figures) });
    }
    section
}

/// A row's call, line, tensors and part.
fn cells(row: &Row<'_, '_>) -> [String; 4] {
    // A page would drop spaces at the start of a cell.
    let indent = "· ".repeat(row.depth);
    let names: Vec<_> = row.names.iter().copied().filter(|name| !name.is_empty()).collect();
    let names = without_middle(&names.join(" > "), MAX_CALL);
    let node = row.node;
    let (tensors, part) = match row.is_divided {
        true => (String::new(), ""),
        false => (tensors::shapes(node.tensors.as_slice(), 1), short_part(node.part)),
    };
    [indent + &names, node.place.clone(), tensors, part.to_owned()]
}

fn short_part(which: Part) -> &'static str {
    match which {
        Part::BeforeLoop => "before loop",
        Part::Earlier => "earlier",
        Part::Graph => "forward",
        Part::Backward => "backward",
        Part::Optimizer => "optimizer",
        _ => "",
    }
}
