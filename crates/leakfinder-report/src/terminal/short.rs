//! The short report: the answer, its lines and its fix, on one screen.

use leakfinder_analysis::{Pattern, Verdict};

use super::page::Page;
use crate::content::{Problem, headline, peak, sections, status};
use crate::findings::Findings;
use crate::units::counted;

/// The first problem is drawn with its source, and up to this many in all get a line.
const MAX_PROBLEMS: usize = 4;
const MAX_PEAK_ROWS: usize = 10;
const HOW_TO_SEE_MORE: &str = "print the report with `{:#}`, or use `leakfinder report --full`";

pub(super) fn write(page: &mut Page, findings: &Findings) {
    write_answer(page, findings);
    if findings.leaks.is_empty() {
        write_waste(page, findings);
    }
    page.section(sections::ranks(findings));
    if let Some(search) = &findings.bisection {
        page.fact("", "bisection", &sections::bisection_summary(search, findings).join(" "));
    }
    let tree = findings
        .tree
        .as_ref()
        .filter(|tree| !findings.leaks.is_empty() && sections::predicts(tree));
    if let Some(tree) = tree {
        page.fact("", "regression tree", &tree.rule);
    }
    let (problems, others): (Vec<_>, Vec<_>) =
        peak::notable(findings).partition(|one| peak::is_the_problem(one, findings));
    for one in problems {
        page.section(Some(peak::section(one, MAX_PEAK_ROWS, &findings.sources)));
    }
    if !others.is_empty() {
        page.fact("", "peak", &Vec::from_iter(others.into_iter().map(peak::summary)).join("; "));
    }
    for note in findings.notes.iter().filter(|note| !findings.asides.contains(note)) {
        page.fact("", "note", note);
    }
    page.fact("", "more", HOW_TO_SEE_MORE);
}

fn write_answer(page: &mut Page, findings: &Findings) {
    let (mut problems, smaller) = Problem::largest(findings);
    if let Some(first) = problems.first_mut() {
        first.shorten();
        page.problem(first);
        write_further_leaks(page, &problems, smaller.len());
    } else if let Some(failed) = findings.fatal_failure() {
        page.answer(findings, &format!(": {}", sections::failed_request(&failed.failure)));
        if let Some(source) = sections::failed_line(&failed.failure, &findings.sources) {
            page.fact("  ", "source", &source);
        }
        return page.fact("  ", "why", &failed.explanation);
    } else {
        page.verdict(findings, "");
        if let Some(reason) =
            findings.reason.as_ref().filter(|_| findings.verdict == Verdict::Inconclusive)
        {
            page.fact("", "reason", reason);
        }
        if let Some(text) = status::could_hide(findings) {
            page.fact("", "could hide", &text);
        }
    }
    if let Some(failed) = &findings.out_of_memory {
        let request = sections::failed_request(&failed.failure);
        page.fact("", "out of memory", &format!("{request}. {}", failed.explanation));
    }
}

/// A line for each problem after the first, with its fix if that is a new one.
fn write_further_leaks(page: &mut Page, problems: &[Problem<'_>], smaller: usize) {
    for (index, problem) in problems.iter().enumerate().take(MAX_PROBLEMS).skip(1) {
        page.fact("", "leak", &headline(problem.main));
        if problems[..index].iter().all(|earlier| earlier.main.fix != problem.main.fix) {
            page.fact("  ", "help", &problem.main.fix);
        }
    }
    let unlisted = problems.len().saturating_sub(MAX_PROBLEMS) + smaller;
    if unlisted > 0 {
        page.fact("", "also", &counted(unlisted as u64, "smaller leak"));
    }
    if problems.len() > 1 {
        page.gap();
    }
}

/// The largest of what is held for nothing, such as a graph or an allocator's slack.
fn write_waste(page: &mut Page, findings: &Findings) {
    let (mut held, _) = Problem::largest_held(findings);
    let is_waste = |problem: &Problem<'_>| {
        let mut slack = findings.held.iter().filter(|held| held.pattern == Pattern::Fragmentation);
        problem.main.is_waste() || slack.any(|held| held.problem == problem.main.problem)
    };
    if let Some(problem) = held.iter_mut().find(|problem| is_waste(problem)) {
        problem.shorten();
        page.problem(problem);
    }
}
