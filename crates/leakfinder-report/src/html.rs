//! The report as one web page that needs no network.

mod charts;
mod flames;

use std::ops::Range;

use askama::Template;
use leakfinder_recording::Bytes;

use crate::content::{Align, ExcerptLine, Problem, Section, peak, sections, status};
use crate::findings::{Findings, TreeFit, TreeNode};
use crate::text::printable;
use crate::units::{counted, percent};
use charts::Chart;
use flames::Flame;

const STYLE: &str = include_str!("html/page.css");
const SCRIPT: &str = concat!(include_str!("html/charts.js"), include_str!("html/flames.js"));
const MAX_PEAK_ROWS: usize = 20;
const MAX_IMPORTANCES: usize = 8;

/// The report as a page: the findings, charts with hover and zoom, the tree, and every table.
///
/// The page holds its own style and script and loads nothing. It follows the reader's choice of
/// light or dark.
pub fn html(findings: &Findings) -> String {
    let (mut problems, smaller) = Problem::largest(findings);
    let (held, smaller_held) = Problem::largest_held(findings);
    problems.extend(held);
    let summaries = [
        sections::smaller_leaks(&smaller, &findings.sources),
        sections::smaller_held(&smaller_held, &findings.sources),
        sections::out_of_memory(findings),
        sections::ranks(findings),
    ];
    let peaks =
        peak::notable(findings).map(|one| peak::section(one, MAX_PEAK_ROWS, &findings.sources));
    let details = [
        sections::bisection(findings),
        sections::steps(findings),
        sections::balances(findings),
        sections::minor(findings),
        findings.census.as_ref().and_then(sections::census),
    ];
    let page = Page {
        findings,
        verdict: status::answer(findings),
        run: [Some(status::run(findings)), status::held(findings), status::minor(findings)]
            .map(Option::unwrap_or_default)
            .concat(),
        facts: if findings.leaks.is_empty() && findings.fatal_failure().is_none() {
            status::facts(findings)
        } else {
            Vec::new()
        },
        problems,
        summaries: summaries.into_iter().flatten().chain(peaks).collect(),
        flames: flames::all(findings),
        charts: charts::all(findings),
        trees: sections::trees(findings),
        details: details.into_iter().flatten().collect(),
    };
    // Writing to a string cannot fail, and the templates call nothing that can.
    page.render().unwrap_or_default()
}

#[derive(Template)]
#[template(path = "page.html")]
struct Page<'a> {
    findings: &'a Findings,
    verdict: &'static str,
    run: String,
    facts: Vec<(&'static str, String)>,
    problems: Vec<Problem<'a>>,
    summaries: Vec<Section>,
    charts: Vec<Chart>,
    flames: Vec<Flame>,
    trees: Option<Section>,
    details: Vec<Section>,
}

/// A sentence whose `quoted` parts are set as code.
#[derive(Template)]
#[template(path = "prose.html")]
struct Prose<'a> {
    text: &'a str,
}

impl askama::filters::HtmlSafe for Prose<'_> {}

fn prose(text: &str) -> Prose<'_> {
    Prose { text }
}

/// A node of a tree and all that hangs from it.
#[derive(Template)]
#[template(path = "branch.html")]
struct Branch<'a> {
    /// The answer to the parent's question that leads here.
    answer: &'static str,
    node: &'a TreeNode,
}

impl askama::filters::HtmlSafe for Branch<'_> {}

impl<'a> Branch<'a> {
    fn root(fit: &'a TreeFit) -> Self {
        Self { answer: "", node: &fit.root }
    }

    fn child(answer: &'static str, node: &'a TreeNode) -> Self {
        Self { answer, node }
    }

    fn rate(&self) -> Bytes {
        Bytes(self.node.value)
    }

    fn rows(&self) -> String {
        counted(self.node.rows as u64, "row")
    }
}

/// The features that explain most, with their shares.
fn importances(fit: &TreeFit) -> Vec<(&str, String)> {
    let mut shares: Vec<_> = fit.importances.iter().filter(|&(_, &share)| share > 0.0).collect();
    shares.sort_by(|(_, a), (_, b)| b.total_cmp(a));
    let shares = shares.into_iter().take(MAX_IMPORTANCES);
    shares.map(|(name, &share)| (name.as_str(), percent(share))).collect()
}

/// A line, less its indent, in pieces, each with the class of the weightiest mark on it.
fn pieces(line: &ExcerptLine) -> Vec<(&'static str, &str)> {
    let ends = line.marks.iter().flat_map(|mark| [mark.span.start, mark.span.end]);
    let indent = line.text.len() - line.text.trim_start().len();
    let mut ends: Vec<_> = ends.chain([0, line.text.len()]).map(|end| end.max(indent)).collect();
    ends.sort_unstable();
    ends.dedup();
    let piece = |span: Range<usize>| {
        let marks = line.marks.iter().filter(|mark| mark.span.contains(&span.start));
        let class = marks.map(|mark| mark.primary).max().map_or("", mark_class);
        (class, &line.text[span])
    };
    ends.windows(2).map(|pair| piece(pair[0]..pair[1])).collect()
}

fn mark_class(primary: bool) -> &'static str {
    if primary { "keeper" } else { "site" }
}

fn align_class(align: &Align) -> &'static str {
    match align {
        Align::Left => "text",
        Align::Right => "figure",
    }
}
