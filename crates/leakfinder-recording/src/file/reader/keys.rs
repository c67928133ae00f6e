//! A line as it is read.

use std::sync::Arc;

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::version_1;
use crate::file::line::Line;
use crate::{Account, Ending, Evidence, Peak, Profile, Sample, Snapshot, Step};

/// A [`Line`] as it is read. Unlike an enum, a struct lets unknown keys stand beside its own.
/// `S` is a snapshot as the file's version writes it.
#[derive(Deserialize)]
pub(super) struct Keys<S> {
    step: Option<Step>,
    account: Option<Account>,
    field: Option<String>,
    evidence: Option<Box<AnyEvidence>>,
    snapshot: Option<S>,
    peak: Option<Arc<Peak>>,
    profile: Option<Arc<Profile>>,
    sample: Option<Box<Sample>>,
    tick: Option<Box<Sample>>,
    ending: Option<Ending>,
    progress: Option<Progress>,
    format: Option<IgnoredAny>,
}

impl<S> Keys<S> {
    pub(super) fn take_version_1(&mut self) -> Option<version_1::Evidence> {
        Some(std::mem::take(&mut self.evidence.as_mut()?.older))
    }
}

#[derive(Deserialize)]
struct AnyEvidence {
    #[serde(flatten)]
    current: Evidence,
    #[serde(flatten)]
    older: version_1::Evidence,
}

#[derive(Deserialize)]
struct Progress {
    iterations: u64,
}

impl<S: Into<Snapshot>> TryFrom<Keys<S>> for Line {
    type Error = &'static str;

    fn try_from(keys: Keys<S>) -> Result<Self, Self::Error> {
        if keys.format.is_some() {
            return Err("a second recording begins here; keep each in a file of its own");
        }
        let mut lines = (keys.sample.map(Self::Sample).into_iter())
            .chain(keys.step.map(Self::Step))
            .chain(keys.account.map(Self::Account))
            .chain(keys.field.map(Self::Field))
            .chain(keys.evidence.map(|evidence| Self::Evidence(Box::new(evidence.current))))
            .chain(keys.snapshot.map(|snapshot| Self::Snapshot(Arc::new(snapshot.into()))))
            .chain(keys.peak.map(Self::Peak))
            .chain(keys.profile.map(Self::Profile))
            .chain(keys.tick.map(Self::Tick))
            .chain(keys.ending.map(Self::Ending))
            .chain(keys.progress.map(|Progress { iterations }| Self::Progress { iterations }));
        match (lines.next(), lines.next()) {
            (Some(line), None) => Ok(line),
            _ => Err("expected exactly one of the keys `step`, `account`, `field`, `evidence`, \
                      `snapshot`, `peak`, `profile`, `sample`, `tick`, `ending` and `progress`"),
        }
    }
}
