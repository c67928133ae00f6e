//! Collects the blocks of a report.

use annotate_snippets::renderer::AnsiColor;
use leakfinder_analysis::Verdict;

use super::colour::{Colour, HEADING};
use super::wrap::wrapped;
use super::{diagnostic, table};
use crate::content::{Problem, Section, status};
use crate::findings::Findings;

pub(super) struct Page {
    pub(super) colour: Colour,
    columns: usize,
    text: String,
}

impl Page {
    pub(super) fn new(colour: Colour, columns: usize) -> Self {
        Self { colour, columns, text: String::new() }
    }

    pub(super) fn finish(self) -> String {
        format!("{}\n", self.text.trim_end())
    }

    /// Leaves one empty line, unless there is one or nothing has been written.
    pub(super) fn gap(&mut self) {
        if !self.text.is_empty() && !self.text.ends_with("\n\n") {
            self.text.push('\n');
        }
    }

    /// Adds text that is laid out already, between empty lines.
    pub(super) fn block(&mut self, text: &str) {
        self.gap();
        self.text += text;
        self.gap();
    }

    /// A sentence after a label. `indent` is the spaces before the label.
    pub(super) fn fact(&mut self, indent: &str, label: &str, sentence: &str) {
        let rest =
            wrapped(sentence, self.columns, indent.len() + label.len() + 2, &format!("{indent}  "));
        self.text += &format!("{indent}{}: {rest}\n", self.colour.paint(HEADING, label));
    }

    /// The answer in its colour, and then `rest`, which begins with a space or a colon.
    pub(super) fn answer(&mut self, findings: &Findings, rest: &str) {
        let hue = match findings.verdict {
            _ if findings.fatal_failure().is_some() => AnsiColor::BrightRed,
            Verdict::Leak => AnsiColor::BrightRed,
            Verdict::NoLeak if findings.held.is_empty() => AnsiColor::BrightGreen,
            Verdict::NoLeak | Verdict::Inconclusive => AnsiColor::Yellow,
        };
        let answer = status::answer(findings);
        let line = wrapped(&format!("{answer}{rest}"), self.columns, 0, "  ");
        self.text += &line.replacen(answer, &self.colour.paint(hue.on_default().bold(), answer), 1);
        self.text.push('\n');
    }

    /// The answer with what was watched, and then `closing`.
    pub(super) fn verdict(&mut self, findings: &Findings, closing: &str) {
        let link = match findings.verdict {
            Verdict::Leak => " found in",
            _ if findings.fatal_failure().is_some() => ": memory ran out after",
            Verdict::NoLeak => " in",
            Verdict::Inconclusive => " after",
        };
        let also = [status::held(findings), status::minor(findings)]
            .map(Option::unwrap_or_default)
            .concat();
        self.answer(findings, &format!("{link} {}{also}{closing}", status::run(findings)));
    }

    pub(super) fn problem(&mut self, problem: &Problem<'_>) {
        self.block(&diagnostic::diagnostic(problem, self.colour, self.columns));
    }

    pub(super) fn section(&mut self, section: Option<Section>) {
        let Some(section) = section else { return };
        self.gap();
        self.text += &self.colour.paint(HEADING, &wrapped(&section.title, self.columns, 0, "  "));
        self.text.push('\n');
        for sentence in &section.sentences {
            self.text += &format!("  {}\n", wrapped(sentence, self.columns, 2, "    "));
        }
        let tables: Vec<_> = section
            .tables
            .iter()
            .map(|rows| table::table(rows, self.colour, self.columns))
            .collect();
        self.text += &tables.join("\n");
        for advice in &section.advice {
            self.fact("  ", "help", advice);
        }
        self.gap();
    }
}
