//! The report as text.

mod colour;
mod diagnostic;
mod plot;
mod table;

pub use colour::Colour;

use annotate_snippets::renderer::AnsiColor;
use leakfinder_analysis::Verdict;
use leakfinder_recording::Census;

use self::colour::HEADING;
use crate::content::dependency::inside_clause;
use crate::content::{Problem, Section, peak, sections, status};
use crate::findings::Findings;
use crate::text::printable;

const MAX_PLOTS: usize = 2;
const MAX_PEAK_ROWS: usize = 12;

/// The report for a person: each leak with its source lines and its fix, then the evidence.
///
/// The text ends with a line break.
pub fn terminal(findings: &Findings, colour: Colour) -> String {
    let sources = &findings.sources;
    let (problems, smaller) = Problem::largest(findings);
    let section = |content: Option<Section>| content.map(|content| section(&content, colour));

    let mut blocks: Vec<_> =
        problems.iter().map(|problem| diagnostic::diagnostic(problem, colour)).collect();
    blocks.extend(section(sections::smaller_leaks(&smaller, sources)));
    blocks.extend(section(sections::out_of_memory(findings)));
    let peaks = findings
        .peaks
        .iter()
        .filter_map(|one| section(Some(peak::section(one, MAX_PEAK_ROWS, sources))));
    let mut peaks: Vec<_> = peaks.collect();
    // Whoever has run out of memory wants to know why before anything else.
    if findings.out_of_memory.is_some() {
        blocks.append(&mut peaks);
    }
    if problems.is_empty() {
        let facts = status::facts(findings);
        let facts = facts.iter().map(|(label, text)| format!("  {label}: {}\n", printable(text)));
        blocks.push(verdict_line(findings, "", colour) + &facts.collect::<String>());
    }
    let (held, smaller_held) = Problem::largest_held(findings);
    blocks.extend(held.iter().map(|held| diagnostic::diagnostic(held, colour)));
    blocks.extend(section(sections::smaller_held(&smaller_held, sources)));
    blocks.extend(section(sections::ranks(findings)));
    blocks.extend(section(sections::bisection(findings)));
    if findings.verdict != Verdict::NoLeak {
        blocks.extend(section(sections::trees(findings)));
        blocks.extend(section(sections::steps(findings)));
        blocks.extend(plots(findings, colour));
    }
    blocks.append(&mut peaks);
    blocks.extend(section(sections::minor(findings)));
    blocks.extend(section(findings.census.as_ref().and_then(sections::census)));

    let note = colour.paint(HEADING, "note");
    let mut closing: String =
        findings.notes.iter().map(|text| format!("{note}: {}\n", printable(text))).collect();
    // The top has scrolled away by now.
    if let Some(largest) = findings.leaks.first() {
        let inside = inside_clause(&largest.inside);
        let place = largest.kept_at.as_ref().map(|at| format!("; start at {at}{inside}"));
        closing += &verdict_line(findings, &place.unwrap_or_default(), colour);
    }
    blocks.extend((!closing.is_empty()).then_some(closing));
    blocks.join("\n")
}

/// A census as plain tables: live tensors by line and op, then other memory by step.
pub fn census(census: &Census) -> String {
    sections::census(census).map(|census| section(&census, Colour::Plain)).unwrap_or_default()
}

fn verdict_line(findings: &Findings, advice: &str, colour: Colour) -> String {
    let (hue, link) = match findings.verdict {
        Verdict::Leak => (AnsiColor::BrightRed, "found in"),
        Verdict::NoLeak if findings.held.is_empty() => (AnsiColor::BrightGreen, "in"),
        Verdict::NoLeak => (AnsiColor::Yellow, "in"),
        Verdict::Inconclusive => (AnsiColor::Yellow, "after"),
    };
    let run = status::run(findings) + &status::held(findings).unwrap_or_default();
    let verdict = colour.paint(hue.on_default().bold(), status::verdict(findings.verdict));
    format!("{verdict} {link} {}{}\n", printable(&run), printable(advice))
}

fn section(section: &Section, colour: Colour) -> String {
    let mut text = colour.paint(HEADING, &printable(&section.title)) + "\n";
    text.extend(section.sentences.iter().map(|sentence| format!("  {}\n", printable(sentence))));
    let tables: Vec<_> = section.tables.iter().map(|rows| table::table(rows, colour)).collect();
    let help = colour.paint(HEADING, "help");
    let advice = section.advice.iter().map(|advice| format!("  {help}: {}\n", printable(advice)));
    text + &tables.join("\n") + &advice.collect::<String>()
}

fn plots(findings: &Findings, colour: Colour) -> Vec<String> {
    let mut leaking = Vec::new();
    for leak in &findings.leaks {
        if leaking.len() < MAX_PLOTS && !leaking.contains(&leak.memory) {
            leaking.push(leak.memory);
        }
    }
    let plots = leaking.into_iter().filter_map(|memory| {
        let curve = findings.curves.iter().find(|c| c.memory == memory && c.step.is_none())?;
        let title = colour.paint(HEADING, &format!("Live {memory} memory"));
        Some(format!("{title}\n{}", plot::plot(&curve.points)?))
    });
    plots.collect()
}
