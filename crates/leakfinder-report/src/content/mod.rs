//! What a report says, apart from how it is drawn, so that the terminal and the page agree.
//!
//! Text here is as the recording gave it. Each renderer escapes what it writes.

mod excerpt;
mod problem;
pub(crate) mod sections;
pub(crate) mod status;
mod table;

pub(crate) use excerpt::{Excerpt, ExcerptLine};
pub(crate) use problem::Problem;
pub use problem::headline;
pub(crate) use sections::Section;
pub use status::full_in;
pub(crate) use table::{Align, Table};

use leakfinder_recording::{Frame, Location};

use crate::text::{quoted, shortened};

fn file_and_line(at: &Location) -> String {
    format!("{}:{}", shortened(&at.file), at.line)
}

/// A name, followed by its line where that is known.
fn name_at(name: &str, at: Option<&Location>) -> String {
    match at {
        Some(at) => format!("{} ({})", quoted(name), file_and_line(at)),
        None => quoted(name),
    }
}

/// A call by its line, or else by its function.
fn place_of(frame: &Frame) -> Option<String> {
    frame.at.as_ref().map(file_and_line).or_else(|| frame.function.as_deref().map(quoted))
}
