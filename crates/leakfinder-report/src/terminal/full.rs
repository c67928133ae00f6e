//! The full report: each finding with all its facts, and then the evidence.

use leakfinder_analysis::{Confidence, Verdict};

use super::colour::{Colour, HEADING};
use super::page::Page;
use super::plot;
use crate::content::dependency::inside_clause;
use crate::content::{Problem, peak, sections, status};
use crate::findings::Findings;

const MAX_PLOTS: usize = 2;
const MAX_PEAK_ROWS: usize = 16;

pub(super) fn write(page: &mut Page, findings: &Findings) {
    let sources = &findings.sources;
    let (problems, smaller) = Problem::largest(findings);
    for problem in &problems {
        page.problem(problem);
    }
    page.section(sections::smaller_leaks(&smaller, sources));
    if problems.is_empty() {
        page.verdict(findings, "");
        for (label, text) in status::facts(findings) {
            page.fact("  ", label, &text);
        }
    }
    page.section(sections::out_of_memory(findings));
    // Whoever has run out of memory wants to know why before anything else.
    if findings.out_of_memory.is_some() {
        write_peaks(page, findings);
    }
    let (held, smaller_held) = Problem::largest_held(findings);
    for problem in &held {
        page.problem(problem);
    }
    page.section(sections::smaller_held(&smaller_held, sources));
    page.section(sections::ranks(findings));
    page.section(sections::bisection(findings));
    if findings.verdict != Verdict::NoLeak {
        page.section(sections::trees(findings));
    }
    page.section(sections::steps(findings));
    for plot in plots(findings, page.colour) {
        page.block(&plot);
    }
    if findings.out_of_memory.is_none() {
        write_peaks(page, findings);
    }
    page.section(sections::balances(findings));
    page.section(sections::minor(findings));
    page.section(findings.census.as_ref().and_then(sections::census));

    page.gap();
    for note in &findings.notes {
        page.fact("", "note", note);
    }
    // The top has scrolled away by now.
    if let Some(largest) = findings.leaks.first() {
        let at = largest.kept_at.as_ref().filter(|_| largest.confidence > Confidence::Low);
        let place = at.map(|at| format!("; start at {at}{}", inside_clause(&largest.inside)));
        page.verdict(findings, &place.unwrap_or_default());
    }
}

fn write_peaks(page: &mut Page, findings: &Findings) {
    for one in peak::notable(findings) {
        page.section(Some(peak::section(one, MAX_PEAK_ROWS, &findings.sources)));
    }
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
