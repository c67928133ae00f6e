//! Names a step by its statement's text and line.

use proc_macro2::{Delimiter, Spacing, Span, TokenStream, TokenTree};

/// Enough to recognise a statement by, and little enough for a column of a table.
const MAX_CHARS: usize = 48;

/// For example `history.push(loss) (line 21)`.
pub(crate) fn of_step(statement: TokenStream, at: Span) -> String {
    let mut line = OneLine::default();
    line.add_all(statement);
    let text = shorten(line.text.trim_end_matches([';', ' ']));
    match extent(at) {
        Some((start, _)) => format!("{text} (line {})", start.0),
        None => text,
    }
}

fn shorten(text: &str) -> String {
    if text.chars().count() <= MAX_CHARS {
        return text.to_owned();
    }
    let kept: String = text.chars().take(MAX_CHARS - 1).collect();
    format!("{}…", kept.trim_end())
}

/// A line and a column.
type Position = (usize, usize);

/// Where a span starts and ends, which only the compiler knows.
fn extent(span: Span) -> Option<(Position, Position)> {
    if !proc_macro::is_available() {
        return None;
    }
    let span = span.unwrap();
    Some(((span.line(), span.column()), (span.end().line(), span.end().column())))
}

/// Tokens spaced as in the source, with lines joined as rustfmt would and comments left out.
#[derive(Default)]
struct OneLine {
    text: String,
    end: Option<Position>,
    /// Whether the last token was part of an operator or lifetime that the next one completes.
    joint: bool,
}

impl OneLine {
    fn add_all(&mut self, tokens: TokenStream) {
        for token in tokens {
            let TokenTree::Group(group) = &token else {
                let words: Vec<_> =
                    token.to_string().split_whitespace().map(String::from).collect();
                self.add(&words.join(" "), token.span());
                self.joint =
                    matches!(token, TokenTree::Punct(mark) if mark.spacing() == Spacing::Joint);
                continue;
            };
            let (open, close) = match group.delimiter() {
                Delimiter::Parenthesis => ("(", ")"),
                Delimiter::Bracket => ("[", "]"),
                Delimiter::Brace => ("{", "}"),
                Delimiter::None => {
                    self.add_all(group.stream());
                    continue;
                }
            };
            self.add(open, group.span_open());
            self.add_all(group.stream());
            self.add(close, group.span_close());
        }
    }

    fn add(&mut self, token: &str, span: Span) {
        let (start, end) = extent(span).unzip();
        // syn gives both delimiters of a group the span of the whole, so they are spaced by rule.
        let touches = match token {
            ")" | "]" | "." | "?" | "," | ";" => true,
            "}" => self.text.ends_with('{'),
            _ => self.text.ends_with(['(', '[']) || (start.is_some() && start == self.end),
        };
        if !(touches || self.joint || self.text.is_empty()) {
            self.text.push(' ');
        }
        self.text.push_str(token);
        self.end = end;
        self.joint = false;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_text_is_cut_between_characters() {
        assert_eq!(shorten(&"é".repeat(48)), "é".repeat(48));
        assert_eq!(shorten(&"é".repeat(49)), "é".repeat(47) + "…");
    }
}
