//! Excuses the growth of a step for which the user has declared a bound.

use leakfinder_recording::{Bytes, Recording};

use crate::Leak;

/// Removes the leaks that are within their step's bound, and notes how each bound stands.
pub(crate) fn apply<T>(recording: &Recording, leaks: &mut Vec<(T, Leak)>, notes: &mut Vec<String>) {
    for bound in &recording.run.bounds {
        let (step, limit) = (&bound.step, Bytes(bound.bytes as f64));
        let is_covered = |(_, leak): &(T, Leak)| leak.step.as_ref() == Some(step);
        let covered = leaks.iter().filter(|entry| is_covered(entry));
        notes.push(match covered.map(|(_, leak)| leak.total_bytes).reduce(u64::saturating_add) {
            Some(total) if total <= bound.bytes => {
                leaks.retain(|entry| !is_covered(entry));
                let total = Bytes(total as f64);
                format!("`{step}` is still growing, at {total} of its declared {limit}.")
            }
            Some(_) => format!("`{step}` has outgrown its declared bound of {limit}."),
            None if recording.step_named(step).is_some() => continue,
            None => format!("A bound was declared for `{step}`, but no step has that name."),
        });
    }
}
