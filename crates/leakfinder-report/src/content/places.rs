//! Places in the source, as they stand in a sentence.

use leakfinder_recording::{Frame, Location, Step};

use crate::text::{quoted, shortened};
use crate::units::count;

pub(super) fn file_and_line(at: &Location) -> String {
    format!("{}:{}", shortened(&at.file), at.line)
}

/// A name, followed by its line where that is known.
pub(super) fn name_at(name: &str, at: Option<&Location>) -> String {
    match at {
        Some(at) => format!("{} ({})", quoted(name), file_and_line(at)),
        None => quoted(name),
    }
}

/// A call by its line, or else by its function.
pub(super) fn place_of(frame: &Frame) -> Option<String> {
    frame.at.as_ref().map(file_and_line).or_else(|| frame.function.as_deref().map(quoted))
}

/// A moment of the run: "step `forward` of iteration 3". The step `end` is left out, since the
/// finder has named it itself.
pub(super) fn moment(step: &str, iteration: u64) -> String {
    match step {
        Step::END => format!("iteration {}", count(iteration)),
        _ => format!("step {} of iteration {}", quoted(step), count(iteration)),
    }
}
