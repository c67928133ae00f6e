//! Shows how far the search has come: a bar on a terminal, and otherwise a line per change.

use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};
use leakfinder_recording::{Bisection, Cut, file};
use leakfinder_report::printable;

use crate::folder::OutFolder;
use crate::output;

const MIN_PAUSE: Duration = Duration::from_millis(100);
/// Pausing this many times as long as a read took leaves the processor to the command.
const PAUSE_PER_READ: u32 = 10;
const TEMPLATE: &str = "{spinner} [{bar:20}] {elapsed} {wide_msg}";

pub(super) struct Progress<'a> {
    folder: &'a OutFolder,
    /// The bar is first drawn once there is a recording, so as not to cover `cargo run`'s own.
    bar: ProgressBar,
    next_read: Instant,
    shown: String,
}

impl<'a> Progress<'a> {
    pub(super) fn new(folder: &'a OutFolder) -> Self {
        let style = ProgressStyle::with_template(TEMPLATE).expect("the template is valid");
        let bar = ProgressBar::no_length().with_style(style.progress_chars("=> "));
        Self { folder, bar, next_read: Instant::now(), shown: String::new() }
    }

    pub(super) fn update(&mut self) {
        let start = Instant::now();
        if start < self.next_read {
            return;
        }
        if let Some(search) = self.read() {
            self.show(&search);
        }
        self.next_read = Instant::now() + MIN_PAUSE.max(start.elapsed() * PAUSE_PER_READ);
    }

    /// A bad file is not reported here, but once, when the command has ended.
    fn read(&self) -> Option<Bisection> {
        let inputs = self.folder.new_recordings().ok()?;
        let searches =
            inputs.iter().filter_map(|input| file::read(&input.path).ok()?.evidence.bisection);
        searches.into_iter().find(|search| search.end.is_none())
    }

    fn show(&mut self, search: &Bisection) {
        let done = search.trials.len() as u64;
        // One leak takes no more trials than this; a second leak lengthens the bar.
        let expected = u64::from(search.cuts.len().next_power_of_two().ilog2()) + 2;
        let total = expected.max(done + 1);
        let message = match &search.running {
            Some(cut) => format!("trial {} of about {total}: cutting {}", done + 1, place(cut)),
            None if done == 0 => "measuring the uncut loop".into(),
            None => self.shown.clone(),
        };
        if !self.bar.is_hidden() {
            self.bar.set_length(total);
            self.bar.set_position(done);
            self.bar.set_message(printable(&message).into_owned());
            self.bar.tick();
        } else if message != self.shown {
            output::say(&message);
        }
        self.shown = message;
    }
}

impl Drop for Progress<'_> {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}

/// "after `forward` (src/train.rs:19)".
pub(super) fn place(cut: &Cut) -> String {
    match &cut.at {
        Some(at) => format!("after `{}` ({at})", cut.step),
        None => format!("after `{}`", cut.step),
    }
}
