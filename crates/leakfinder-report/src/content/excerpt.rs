//! Source lines with the calls on them marked.

use std::ops::Range;

use leakfinder_recording::{DependencyCall, Location, SourceLine};

use crate::text::{printable, shortened_path};

/// A line is cut off after this many characters.
const MAX_LINE: usize = 200;

/// The lines of one file that a finding refers to.
pub(crate) struct Excerpt {
    pub(crate) file: String,
    /// In the order of the file.
    pub(crate) lines: Vec<ExcerptLine>,
}

pub(crate) struct ExcerptLine {
    pub(crate) number: u32,
    /// Already printable but for tabs, because escaping it later would move the marks.
    pub(crate) text: String,
    pub(crate) marks: Vec<Mark>,
}

pub(crate) struct Mark {
    /// In bytes of [`ExcerptLine::text`].
    pub(crate) span: Range<usize>,
    pub(crate) label: String,
    /// Whether this is the line to change.
    pub(crate) primary: bool,
}

/// Gathers marks by file, in the order in which the files are first marked.
pub(super) struct Excerpts<'a> {
    sources: &'a [SourceLine],
    files: Vec<(String, Vec<ExcerptLine>)>,
}

impl<'a> Excerpts<'a> {
    pub(super) fn new(sources: &'a [SourceLine]) -> Self {
        Self { sources, files: Vec::new() }
    }

    /// Marks the call at `at`, and says whether its source was at hand.
    pub(super) fn mark(&mut self, at: &Location, label: String, primary: bool) -> bool {
        let Some(source) = self.source(&at.file, at.line) else { return false };
        let span = call_at(source, at.column);
        if span.is_empty() {
            return false;
        }
        let offset = |end: usize| displayed(&source[..end]).len();
        let mark = Mark { span: offset(span.start)..offset(span.end), label, primary };

        let file = self.files.iter().position(|(file, _)| *file == at.file).unwrap_or_else(|| {
            self.files.push((at.file.clone(), Vec::new()));
            self.files.len() - 1
        });
        let lines = &mut self.files[file].1;
        match lines.binary_search_by_key(&at.line, |line| line.number) {
            Ok(index) => lines[index].marks.push(mark),
            Err(index) => {
                let text = displayed(source);
                lines.insert(index, ExcerptLine { number: at.line, text, marks: vec![mark] });
            }
        }
        true
    }

    /// Marks a dependency's line, and says whether its source was at hand.
    pub(super) fn mark_dependency(&mut self, call: &DependencyCall, label: String) -> bool {
        call.source_location().is_some_and(|at| self.mark(&at, label, false))
    }

    pub(super) fn finish(self) -> Vec<Excerpt> {
        let excerpt = |(file, lines): (String, _)| Excerpt { file: shortened_path(&file), lines };
        self.files.into_iter().map(excerpt).collect()
    }

    fn source(&self, file: &str, line: u32) -> Option<&'a str> {
        let text = &self.sources.iter().find(|s| s.line == line && s.file == file)?.text;
        let end = text.char_indices().nth(MAX_LINE).map_or(text.len(), |(end, _)| end);
        Some(text[..end].trim_end())
    }
}

fn displayed(source: &str) -> String {
    source.split('\t').map(printable).collect::<Vec<_>>().join("\t")
}

/// The bytes of the call that begins at `column`, or of the whole statement if none does.
fn call_at(line: &str, column: Option<u32>) -> Range<usize> {
    let start = column.and_then(|column| line.char_indices().nth(column.checked_sub(1)? as usize));
    let call = start.map(|(start, _)| start..start + expression(&line[start..]).len());
    call.filter(|call| !call.is_empty()).unwrap_or(line.len() - line.trim_start().len()..line.len())
}

/// The call that `code` begins with, or for an operator, the rest of the expression.
fn expression(code: &str) -> &str {
    let (mut depth, mut only_path, mut in_string, mut escaped) = (0_usize, true, false, false);
    for (index, character) in code.char_indices() {
        if in_string {
            in_string = escaped || character != '"';
            escaped = !escaped && character == '\\';
            continue;
        }
        match character {
            '"' => in_string = true,
            '(' | '[' => depth += 1,
            ')' | ']' if depth == 1 && only_path => return &code[..=index],
            ')' | ']' if depth > 0 => depth -= 1,
            ')' | ']' | '{' | '}' | ',' | ';' if depth == 0 => return code[..index].trim_end(),
            ' ' if depth == 0 => only_path = false,
            _ => {}
        }
    }
    code
}

#[cfg(test)]
mod tests {
    use super::*;

    fn marked(line: &str, column: Option<u32>) -> &str {
        &line[call_at(line, column)]
    }

    #[test]
    fn the_call_at_the_column_is_marked() {
        assert_eq!(marked("  history.push(f(loss));", Some(11)), "push(f(loss))");
        assert_eq!(marked("é = (&total + &loss)?;", Some(5)), "(&total + &loss)");
        assert_eq!(marked("sum = sum + f(x); // why", Some(7)), "sum + f(x)");
        assert_eq!(marked(r#"log.push(format!("\":)"));"#, Some(5)), r#"push(format!("\":)"))"#);
        assert_eq!(marked("cache.insert(", Some(7)), "insert(");
    }

    #[test]
    fn without_a_usable_column_the_statement_is_marked() {
        for column in [None, Some(0), Some(7), Some(u32::MAX)] {
            assert_eq!(marked("\t f(x);", column), "f(x);");
        }
    }
}
