//! Condenses scans again once their symbols have been read.

use leakfinder_recording::{OutOfMemory, Recording, Snapshot};

use crate::condense::{condense, failed_request};
use crate::sites::Sites;

/// What takes the place of a recording's unresolved snapshots, and of its failed allocation.
///
/// `sites` must have learnt their addresses.
pub fn resolve(recording: &Recording, sites: &mut Sites) -> (Vec<Snapshot>, Option<OutOfMemory>) {
    let mut failure = recording.evidence.out_of_memory.clone();
    let resolved = recording.snapshots.iter().filter_map(|snapshot| {
        let mut scan = snapshot.unresolved.as_ref()?.scan.clone();
        sites.describe(&mut scan.stacks);
        let is_its_scan = |failure: &&mut OutOfMemory| {
            failure.iteration == scan.iteration
                && scan.failed.is_some_and(|f| f.0 == failure.memory)
        };
        if let Some((failure, request)) =
            failure.as_mut().filter(is_its_scan).zip(failed_request(&scan))
        {
            (failure.frame, failure.lines) = request;
        }
        Some(Snapshot {
            number: snapshot.number,
            ..condense(&scan, recording.before_loop()).snapshot
        })
    });
    (resolved.collect(), failure)
}
