//! Excuses the growth of a step for which the user has declared a bound.

use leakfinder_recording::Recording;

use crate::keeper::Keeper;
use crate::remark::{BoundState, Remark};

/// Removes and returns the keepers that are within their step's bound, and says how each bound stands.
pub(crate) fn apply(
    recording: &Recording,
    keepers: &mut Vec<Keeper>,
) -> (Vec<Keeper>, Vec<Remark>) {
    let mut bounded = Vec::new();
    let states = recording.run.bounds.iter().filter_map(|bound| {
        let Some(step) = recording.step_named(&bound.step) else {
            return Some(Remark::Bound(bound.clone(), BoundState::NoSuchStep));
        };
        let covered = keepers.iter().filter(|keeper| keeper.step == Some(step));
        let total = covered.map(Keeper::total).reduce(u64::saturating_add)?;
        if total > bound.bytes {
            return Some(Remark::Bound(bound.clone(), BoundState::Outgrown));
        }
        bounded.extend(keepers.extract_if(.., |keeper| keeper.step == Some(step)));
        Some(Remark::Bound(bound.clone(), BoundState::Filling(total)))
    });
    let remarks = states.collect();
    (bounded, remarks)
}

pub(crate) fn covers(recording: &Recording, keeper: &Keeper) -> bool {
    let mut bounds = recording.run.bounds.iter().filter(|bound| keeper.total() <= bound.bytes);
    keeper.step.is_some() && bounds.any(|bound| recording.step_named(&bound.step) == keeper.step)
}
