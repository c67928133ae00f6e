//! The parts of format version 1 that are now stored otherwise: its keepers and its limit.

use std::sync::Arc;

use serde::Deserialize;

use crate::{
    Frame, Gain, Holder, Holding, Kind, Limit, Memory, PinnedView, Place, Recording, Room,
    SiteShare, Snapshot, StepId,
};

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Evidence {
    limit: Option<HostLimit>,
    keepers: Vec<Keeper>,
}

#[derive(Deserialize)]
struct HostLimit {
    bytes: u64,
    source: String,
}

#[derive(Deserialize)]
struct Keeper {
    kind: Kind,
    step: Option<StepId>,
    path: Vec<Frame>,
    reserved: bool,
    holds: Vec<Intake>,
    sites: Vec<SiteShare>,
    view: Option<PinnedView>,
    joined: u64,
    observed: u64,
    /// Whether the keeper was seen to let its oldest items go.
    releases: bool,
}

#[derive(Deserialize)]
struct Intake {
    memory: Memory,
    step: StepId,
    bytes_per_iteration: f64,
    /// How much more the keeper takes if the keepers that share its items let go.
    #[serde(default)]
    spare: f64,
}

impl Evidence {
    pub(super) fn migrate(&self, recording: &mut Recording) {
        if let Some(snapshot) = self.snapshot(recording.sampled_iterations()) {
            recording.add_snapshot(Arc::new(snapshot));
        }
        let mut samples = recording.samples.iter_mut().rev();
        let last = samples.find_map(|sample| Some((sample.gauges.as_ref()?.resident()?, sample)));
        if let Some((limit, (used, sample))) = self.limit.as_ref().zip(last) {
            let left = limit.bytes.saturating_sub(used);
            let limit = match limit.source.as_str() {
                "cgroup v1" => Limit::CgroupV1,
                "cgroup v2" => Limit::CgroupV2,
                _ => Limit::Ram,
            };
            sample.rooms.push(Room { place: Place::Host, limit, used, left });
        }
    }

    /// The keepers as holders at the end of the run.
    pub(super) fn snapshot(&self, iteration: u64) -> Option<Snapshot> {
        let observed = self.keepers.iter().map(|keeper| keeper.observed).max()?;
        let since = iteration.saturating_sub(observed.max(2)).max(1).min(iteration);
        let holders = self.keepers.iter().map(|keeper| keeper.holder(iteration - since)).collect();
        Some(Snapshot { iteration, since, holders, ..Snapshot::default() })
    }
}

impl Keeper {
    fn holder(&self, iterations: u64) -> Holder {
        let holding = |intake: &Intake| Holding {
            memory: intake.memory,
            step: intake.step,
            gained: ((intake.bytes_per_iteration + intake.spare) * iterations as f64) as u64,
            gain: if self.releases || self.joined == 0 { Gain::Steady } else { Gain::Lasting },
        };
        Holder {
            step: self.step,
            reserved: self.reserved,
            holds: self.holds.iter().map(holding).collect(),
            sites: self.sites.clone(),
            view: self.view,
            joined: self.joined,
            ..Holder::new(self.kind, self.path.clone())
        }
    }
}
