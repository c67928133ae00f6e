//! The report as text.

mod colour;
mod diagnostic;
mod full;
mod page;
mod plot;
mod short;
mod table;
mod wrap;

use leakfinder_recording::Census;

pub use self::colour::Colour;
use self::page::Page;
use crate::content::sections;
use crate::findings::Findings;

/// Longer lines are hard to read, however wide the terminal is. Files and pipes get this width.
const MAX_COLUMNS: usize = 100;
const MIN_COLUMNS: usize = 40;

/// How a report is laid out. The default is the short report, for a file or a log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Layout {
    /// True for the full report with all its evidence, and false for the short one.
    pub is_full: bool,
    /// Plain text, or text with a terminal's colour codes.
    pub colour: Colour,
    /// The width of the terminal, if it goes to one.
    pub columns: Option<usize>,
}

impl Layout {
    /// The full report, for a file or a log.
    pub const FULL: Self = Self { is_full: true, colour: Colour::Plain, columns: None };

    fn page(self) -> Page {
        Page::new(self.colour, self.columns.unwrap_or(MAX_COLUMNS).clamp(MIN_COLUMNS, MAX_COLUMNS))
    }
}

/// The report for a person. The text ends with a line break.
pub fn terminal(findings: &Findings, layout: Layout) -> String {
    let mut page = layout.page();
    match layout.is_full {
        true => full::write(&mut page, findings),
        false => short::write(&mut page, findings),
    }
    page.finish()
}

/// A census as plain tables: live tensors by line and op, then other memory by step.
pub fn census(census: &Census) -> String {
    let mut page = Layout::FULL.page();
    page.section(sections::census(census));
    page.finish()
}
