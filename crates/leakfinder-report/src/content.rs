//! What a report says, apart from how it is drawn, so that the terminal and the page agree.
//!
//! Text here is as the recording gave it. Each renderer escapes what it writes.

mod call_name;
mod call_tree;
pub(crate) mod dependency;
mod excerpt;
pub(crate) mod peak;
mod places;
mod problem;
pub(crate) mod sections;
pub(crate) mod status;
mod table;
pub(crate) mod tensors;

pub(crate) use excerpt::{Excerpt, ExcerptLine};
pub(crate) use problem::Problem;
pub use problem::headline;
pub(crate) use sections::Section;
pub(crate) use table::{Align, Table};
