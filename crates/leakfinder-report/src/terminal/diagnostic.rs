//! A problem, drawn as a compiler draws an error.

use annotate_snippets::{Annotation, AnnotationKind, Level, Origin, Renderer, Snippet};

use leakfinder_recording::Arrange;

use super::colour::Colour;
use super::wrap::wrapped;
use crate::content::{Excerpt, ExcerptLine, Problem};
use crate::text::{printable, shortened_path};

/// Lines further apart than this get a snippet each, since a snippet must spell out the gap.
const MAX_GAP: u32 = 1000;
/// Wider than any excerpt, which is already cut to length.
const UNLIMITED_WIDTH: usize = 1 << 16;

pub(super) fn diagnostic(problem: &Problem<'_>, colour: Colour, columns: usize) -> String {
    let origin = problem.origin.map(|at| {
        let origin = Origin::path(printable(&shortened_path(&at.file)).into_owned());
        let origin = origin.line(at.line as usize);
        at.column.into_iter().fold(origin, |origin, column| origin.char_column(column as usize))
    });
    let last_line =
        problem.excerpts.iter().flat_map(|excerpt| &excerpt.lines).map(|line| line.number).max();
    let gutter = last_line.unwrap_or(0).to_string().len() + " = ".len();
    // The renderer aligns a fact's later lines with its first.
    let facts = problem.facts.iter().map(|(label, text)| {
        let width = columns.saturating_sub(gutter + label.len() + ": ".len());
        Level::NOTE.with_name(*label).message(wrapped(text, width, 0, ""))
    });
    let level = if problem.label == "leak" { Level::ERROR } else { Level::WARNING };
    let title = level.with_name(problem.label).primary_title(printable(&problem.title));
    let group =
        title.elements(origin).elements(problem.excerpts.iter().flat_map(snippets)).elements(facts);
    let renderer = match colour {
        Colour::Plain => Renderer::plain(),
        Colour::Ansi => Renderer::styled(),
    };
    let text = renderer.term_width(UNLIMITED_WIDTH).render(&[group]) + "\n";
    // The renderer keeps a title on one line.
    let title = wrapped(&problem.title, columns, problem.label.len() + ": ".len(), "  ");
    text.replacen(printable(&problem.title).as_ref(), &title, 1)
}

fn snippets(excerpt: &Excerpt) -> Vec<Snippet<'_, Annotation<'_>>> {
    let near =
        |earlier: &ExcerptLine, later: &ExcerptLine| later.number - earlier.number <= MAX_GAP;
    let mut runs: Vec<_> = excerpt.lines.chunk_by(near).collect();
    // The first snippet gives the `-->` line, which must be the line to change.
    runs.arrange_by_key(|run| !run.iter().flat_map(|line| &line.marks).any(|mark| mark.primary));
    runs.into_iter().map(|run| snippet(run).path(printable(&excerpt.file))).collect()
}

fn snippet(lines: &[ExcerptLine]) -> Snippet<'_, Annotation<'_>> {
    let first = lines.first().map_or(1, |line| line.number);
    let (mut source, mut annotations, mut reached) = (String::new(), Vec::new(), first);
    for line in lines {
        // A gap of one line is printed, not folded, and must not pass for an empty line.
        source += &match line.number - reached {
            2 => "\n...\n".to_owned(),
            gap => "\n".repeat(gap as usize),
        };
        annotations.extend(line.marks.iter().map(|mark| {
            let kind = if mark.primary { AnnotationKind::Primary } else { AnnotationKind::Context };
            let span = source.len() + mark.span.start..source.len() + mark.span.end;
            kind.span(span).label(printable(&mark.label))
        }));
        source += &line.text;
        reached = line.number;
    }
    Snippet::source(source).line_start(first as usize).annotations(annotations)
}
