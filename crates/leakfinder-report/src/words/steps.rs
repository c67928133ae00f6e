//! Which steps a user knows by name.

use leakfinder_recording::{Recording, StepId, StepRole};

/// True if `step` is `end` and `previous` is no checkpoint, as in a loop that has none.
///
/// The finder names the steps `next` and `end` itself, so a user would not know them.
pub(super) fn is_whole_body(recording: &Recording, step: StepId, previous: Option<StepId>) -> bool {
    let role = |step: StepId| recording.steps[step].role;
    role(step) == StepRole::End && previous.is_none_or(|step| role(step) == StepRole::Next)
}
