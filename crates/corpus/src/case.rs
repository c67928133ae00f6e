//! What a case is, and how it states the right answer.

use std::panic::Location;
use std::sync::Mutex;

use candle_core::Result;
use leakfinder::Kind;

use crate::run::Run;

/// What the finder should say of a case.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Truth {
    /// Tensors pile up, on whichever device the case runs.
    TensorLeak,
    /// Host memory piles up, whatever the device.
    HostLeak,
    /// Host memory piles up more slowly than the tolerance.
    MinorGrowth,
    /// Nothing piles up for ever, though it may look so.
    LookAlike,
}

/// A training loop with a known answer.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Case {
    pub(crate) name: &'static str,
    pub(crate) truth: Truth,
    pub(crate) train: fn(&Run) -> Result<()>,
    pub(crate) iterations: usize,
    /// Whether its checkpoints offer cuts, so that bisection is scored.
    pub(crate) has_cuts: bool,
    /// Whether `--quick` runs it.
    pub(crate) is_quick: bool,
}

impl Case {
    pub(crate) const fn new(
        name: &'static str,
        truth: Truth,
        train: fn(&Run) -> Result<()>,
    ) -> Self {
        let has_cuts = matches!(truth, Truth::TensorLeak | Truth::HostLeak);
        Self { name, truth, train, iterations: 400, has_cuts, is_quick: false }
    }

    pub(crate) const fn iterations(self, iterations: usize) -> Self {
        Self { iterations, ..self }
    }

    pub(crate) const fn without_cuts(self) -> Self {
        Self { has_cuts: false, ..self }
    }

    pub(crate) const fn quick(self) -> Self {
        Self { is_quick: true, ..self }
    }
}

/// A [`Case`] named after its function.
macro_rules! case {
    ($truth:ident, $train:ident) => {
        $crate::case::Case::new(stringify!($train), $crate::case::Truth::$truth, $train)
    };
}
pub(crate) use case;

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
    *slot.expect("no case has more than four leaks") = Some(keeper);
}

/// The keepers that this process has marked.
pub(crate) fn marked_keepers() -> Vec<Keeper> {
    KEEPERS.lock().expect("no case panics while marking").iter().flatten().copied().collect()
}
