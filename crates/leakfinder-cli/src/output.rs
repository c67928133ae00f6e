//! Stdout, stderr and the exit status.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};

use anyhow::Context;

use leakfinder_analysis::Verdict;
use leakfinder_report::{Colour, Findings, Layout, printable};

/// The exit status.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Status {
    Success = 0,
    Leak = 1,
    Error = 2,
    Inconclusive = 3,
}

impl Status {
    /// A run that ended in a failed allocation exits as for a leak, whatever its verdict.
    pub(crate) fn of(findings: &Findings) -> Self {
        if findings.fatal_failure().is_some() { Self::Leak } else { findings.verdict.into() }
    }
}

impl From<Verdict> for Status {
    fn from(verdict: Verdict) -> Self {
        match verdict {
            Verdict::NoLeak => Self::Success,
            Verdict::Leak => Self::Leak,
            Verdict::Inconclusive => Self::Inconclusive,
        }
    }
}

/// How a report is printed.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Form {
    pub(crate) json: bool,
    pub(crate) full: bool,
}

pub(crate) fn print(findings: &Findings, form: Form) -> anyhow::Result<()> {
    let text = if form.json {
        leakfinder_report::json(findings)
    } else {
        let layout = Layout {
            is_full: form.full,
            colour: Colour::for_stdout(),
            columns: terminal_columns(),
        };
        leakfinder_report::terminal(findings, layout)
    };
    to_stdout(format!("{}\n", text.trim_end()).as_bytes())
}

/// The terminal's width, if stdout is a terminal that states one.
fn terminal_columns() -> Option<usize> {
    if !io::stdout().is_terminal() {
        return None;
    }
    match ratatui::crossterm::terminal::size() {
        Ok((columns, _)) if columns > 0 => Some(columns.into()),
        _ => None,
    }
}

pub(crate) fn to_stdout(bytes: &[u8]) -> anyhow::Result<()> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(bytes).and_then(|()| stdout.flush()) {
        // A reader such as `head` has all that it wants.
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot write to stdout"),
    }
}

/// Writes a line to stderr. Control characters are escaped, since names and paths come from files.
pub(crate) fn say(message: impl Display) {
    let line = format!("leakfinder: {}\n", printable(&message.to_string()));
    // After a hang-up there is no terminal, and `eprintln!` would panic.
    _ = io::stderr().write_all(line.as_bytes());
}

pub(crate) fn error(message: impl Display) {
    say(format_args!("error: {message}"));
}
