//! Whether and how text is coloured.

use std::io::{self, IsTerminal};
use std::{env, ffi::OsStr};

use annotate_snippets::renderer::Style;

pub(super) const HEADING: Style = Style::new().bold();
pub(super) const FAINT: Style = Style::new().dimmed();

/// Whether a report carries colour codes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Colour {
    /// Text alone, fit for a log or a bug report.
    #[default]
    Plain,
    /// Text with ANSI colour codes.
    Ansi,
}

impl Colour {
    /// Colour if stdout is a terminal that shows it, and `NO_COLOR` is unset or empty.
    pub fn for_stdout() -> Self {
        Self::for_stream(&io::stdout())
    }

    /// Colour if stderr is a terminal that shows it, and `NO_COLOR` is unset or empty.
    pub fn for_stderr() -> Self {
        Self::for_stream(&io::stderr())
    }

    fn for_stream(stream: &impl IsTerminal) -> Self {
        let (no_color, term) = (env::var_os("NO_COLOR"), env::var_os("TERM"));
        Self::choose(stream.is_terminal(), no_color.as_deref(), term.as_deref())
    }

    fn choose(is_terminal: bool, no_color: Option<&OsStr>, term: Option<&OsStr>) -> Self {
        let refused = no_color.is_some_and(|value| !value.is_empty());
        let dumb = term.is_some_and(|term| term == "dumb");
        if is_terminal && !refused && !dumb { Self::Ansi } else { Self::Plain }
    }

    pub(super) fn paint(self, style: Style, text: &str) -> String {
        match self {
            Self::Plain => text.to_owned(),
            Self::Ansi => format!("{style}{text}{style:#}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn colour_needs_a_terminal_that_does_not_refuse_it() {
        let set = |value| Some(OsStr::new(value));
        assert_eq!(Colour::choose(true, None, set("xterm")), Colour::Ansi);
        assert_eq!(Colour::choose(true, set(""), None), Colour::Ansi);
        assert_eq!(Colour::choose(true, set("1"), set("xterm")), Colour::Plain);
        assert_eq!(Colour::choose(true, None, set("dumb")), Colour::Plain);
        assert_eq!(Colour::choose(false, None, set("xterm")), Colour::Plain);
    }
}
