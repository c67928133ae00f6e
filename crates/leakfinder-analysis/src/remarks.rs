//! What a reader should know about the measurement itself.

use leakfinder_recording::{DebugInfo, Memory, Place, Recording, StepRole};

use crate::held::Pattern;
use crate::keeper::Keeper;
use crate::levels::{self, Levels};
use crate::remark::Remark;
use crate::surplus::NOTABLE_SURPLUS;

pub(crate) fn on_measurement(
    recording: &Recording,
    keepers: &[Keeper],
    held: &[(Keeper, Pattern)],
) -> Vec<Remark> {
    let has_line = |keeper: &Keeper| {
        keeper.holder.as_ref().and_then(|holder| holder.path.first()?.at.as_ref()).is_some()
    };
    let lacks_a_line = !keepers.iter().chain(held.iter().map(|held| &held.0)).all(has_line);
    let failure = recording.evidence.out_of_memory.as_ref();
    let is_unresolved = recording.snapshots.iter().any(|snapshot| snapshot.unresolved.is_some());
    let has_checkpoints = recording.steps.iter().any(|step| step.role == StepRole::Checkpoint);
    let is_a_loop = recording.run.tick_seconds.is_none();
    let ran = !recording.samples.is_empty();
    let lacks_lines = lacks_a_line || failure.is_some_and(|failure| failure.frame.is_none());
    let why_no_line = match &recording.evidence.debug_info {
        Some(DebugInfo::Replaced(path)) if is_unresolved => {
            Some(Remark::BinaryReplaced(path.clone()))
        }
        _ if is_unresolved => Some(Remark::Unresolved),
        _ if !lacks_a_line => None,
        Some(DebugInfo::Separate) if has_located_holder(recording) => {
            Some(Remark::DebugFileMissing)
        }
        _ => lacks_line_tables(recording).then_some(Remark::NoLineTables),
    };
    let remarks = [
        (ran && !recording.evidence.coverage.ledger, Remark::NoAllocator),
        (!keepers.is_empty() && is_a_loop && !has_checkpoints, Remark::NoCheckpoints),
    ];
    let remarks = remarks.into_iter().filter_map(|(applies, remark)| applies.then_some(remark));

    remarks
        .chain(why_no_line.filter(|_| lacks_lines))
        .chain(unseen_device_memory(recording))
        .chain(taken_devices(recording))
        .collect()
}

/// True if a holder was located, and no frame of any holder has a line.
fn lacks_line_tables(recording: &Recording) -> bool {
    let holders = || recording.snapshots.iter().flat_map(|snapshot| &snapshot.holders);
    let sites = holders().flat_map(|holder| &holder.sites).map(|site| &site.frame);
    let mut frames = holders().flat_map(|holder| &holder.path).chain(sites);
    has_located_holder(recording) && frames.all(|frame| frame.at.is_none())
}

fn has_located_holder(recording: &Recording) -> bool {
    recording
        .snapshots
        .iter()
        .flat_map(|snapshot| &snapshot.holders)
        .any(|holder| holder.step.is_some())
}

fn unseen_device_memory(recording: &Recording) -> impl Iterator<Item = Remark> {
    let gauges = levels::last_gauges(recording).into_iter();
    let pools = gauges.flat_map(|(sample, gauges)| gauges.pools.iter().map(move |p| (sample, p)));
    pools.filter_map(|(sample, pool)| {
        let memory = Memory::Cuda(pool.device);
        let counter =
            recording.accounts.iter().position(|a| a.memory == memory && a.step.is_none())?;
        let unseen = Levels::of(recording, counter).at(sample)?.last as f64;
        let significant = unseen > (pool.used as f64 / 10.0).max(64.0 * 1024.0);
        let coverage = &recording.evidence.coverage;
        // A count for the whole process has the context too.
        let is_measured =
            coverage.unmeasured.is_none() && !coverage.counted_devices.contains(&pool.device);
        (significant && is_measured).then_some(Remark::PastHook { memory, unseen, used: pool.used })
    })
}

/// Without a count for this process, what a device loses past the hooks may be another's.
fn taken_devices(recording: &Recording) -> impl Iterator<Item = Remark> {
    let evidence = &recording.evidence;
    let devices = evidence.devices.iter().map(|device| device.ordinal);
    devices.filter(|ordinal| !evidence.coverage.counted_devices.contains(ordinal)).filter_map(
        |ordinal| {
            let rooms = levels::samples_since(recording, recording.sampled_iterations() / 8)
                .iter()
                .flat_map(|s| &s.rooms);
            let rooms = rooms.filter(|room| room.place == Place::Cuda(ordinal));
            let ours: Vec<_> = rooms.map(|room| room.used.saturating_add(room.left)).collect();
            let falls = ours.windows(2).filter(|pair| pair[1] < pair[0]).count();
            let taken = ours.first()?.saturating_sub(*ours.last()?);
            (falls > 1 && taken > NOTABLE_SURPLUS)
                .then_some(Remark::DeviceTaken(Memory::Cuda(ordinal), taken))
        },
    )
}

#[cfg(test)]
mod tests {
    use leakfinder_recording::Holder;

    use super::*;
    use crate::fixtures::{add_snapshot, keeper_of, leaking_run, steady};

    #[test]
    fn a_missing_line_is_put_down_to_its_cause() {
        let remarks = |debug_info| {
            let mut recording = leaking_run(100);
            recording.evidence.debug_info = debug_info;
            let kind = leakfinder_recording::Kind::GrowingCollection;
            add_snapshot(
                &mut recording,
                &[Holder { step: Some(0), ..Holder::new(kind, Vec::new()) }],
            );
            assert_eq!(on_measurement(&recording, &[], &[]), []);
            on_measurement(&recording, &[keeper_of(steady(100))], &[])
        };
        assert_eq!(remarks(None), [Remark::NoLineTables]);
        assert_eq!(remarks(Some(DebugInfo::Separate)), [Remark::DebugFileMissing]);
    }
}
