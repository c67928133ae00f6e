//! How a command is supervised.

use std::time::Duration;

pub(super) const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// What the command is run for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mode {
    /// Real training, which may take its time to save when it is told to stop.
    Record,
    /// A search by cuts, which has nothing worth saving.
    Bisect,
}
