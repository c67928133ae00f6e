//! How a case states the right answer.

use std::panic::Location;
use std::sync::Mutex;

use leakfinder::Kind;

/// The right answer for one leak.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Keeper {
    pub(crate) step: &'static str,
    pub(crate) kind: Kind,
    pub(crate) file: &'static str,
    pub(crate) line: u32,
    /// The line that reserved its collection, which is a right answer too.
    pub(crate) reserved_at: Option<u32>,
}

/// Begins each line of stderr that gives a right line, in a run that is recorded.
pub(crate) const MARK: &str = "the right line: ";

/// A fixed array, so that marking a line allocates nothing that the finder could see.
static KEEPERS: Mutex<[Option<Keeper>; 4]> = Mutex::new([None; 4]);

/// States that the line after this call keeps memory, in that step and that way.
#[track_caller]
pub(crate) fn next_line_keeps(step: &'static str, kind: Kind) {
    mark(step, kind, None);
}

/// As [`next_line_keeps`], for a collection that line `reserved_at` reserved before the loop.
#[track_caller]
pub(crate) fn next_line_fills(reserved_at: u32, step: &'static str, kind: Kind) {
    mark(step, kind, Some(reserved_at));
}

#[track_caller]
fn mark(step: &'static str, kind: Kind, reserved_at: Option<u32>) {
    let caller = Location::caller();
    let keeper = Keeper { step, kind, file: caller.file(), line: caller.line() + 1, reserved_at };
    let mut keepers = KEEPERS.lock().expect("no case panics while marking");
    let slot = keepers.iter_mut().find(|slot| slot.is_none_or(|marked| marked == keeper));
    let is_new = slot.expect("no case has more than four leaks").replace(keeper).is_none();
    // A run that is killed cannot be asked afterwards.
    if is_new && std::env::var_os("LEAKFINDER_OUT").is_some() {
        eprintln!("{MARK}{}:{}", keeper.file, keeper.line);
        reserved_at.iter().for_each(|line| eprintln!("{MARK}{}:{line}", keeper.file));
    }
}

/// The keepers that this process has marked.
pub(crate) fn marked_keepers() -> Vec<Keeper> {
    KEEPERS.lock().expect("no case panics while marking").iter().flatten().copied().collect()
}
