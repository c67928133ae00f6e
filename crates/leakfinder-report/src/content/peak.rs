//! The short table of a peak.

use leakfinder_recording::{Part, SourceLine};

use super::call_tree::{CallTree, Row};
use super::sections::Section;
use super::table::Align::{Left, Right};
use super::table::Table;
use super::{dependency, tensors};
use crate::findings::Peak;
use crate::text::quoted;
use crate::units::{bytes, count, percent};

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

/// The table is a tree of about `most_rows` calls, whose outermost add up to the peak.
pub(crate) fn section(peak: &Peak, most_rows: usize, sources: &[SourceLine]) -> Section {
    let title = format!(
        "Peak: {} of {} memory, in step {} of iteration {}",
        bytes(peak.bytes),
        peak.memory,
        quoted(&peak.step),
        count(peak.iteration)
    );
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
        section.tables.push(Table::new(columns, &rows, |_| (), with_figures));
    }
    section
}

/// A row's call, line, tensors and part.
fn cells(row: &Row<'_, '_>) -> [String; 4] {
    // A page would drop spaces at the start of a cell.
    let indent = "· ".repeat(row.depth);
    let names: Vec<_> = row.names.iter().copied().filter(|name| !name.is_empty()).collect();
    let names = match names[..] {
        [first, _, _, .., before, last] => format!("{first} > … > {before} > {last}"),
        _ => names.join(" > "),
    };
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
