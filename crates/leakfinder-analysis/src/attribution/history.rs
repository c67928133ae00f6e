//! What the other snapshots say of a holder's claim in one.

use leakfinder_recording::{Holder, Snapshot};

use super::claim::{Claim, Tenure};
use crate::growth::Growth;

/// A holder that has lost nothing for one part in so many of the run is no window.
const LATEST_START: u64 = 4;

/// Whether both were made by one line in one step.
pub(crate) fn is_same_holder(a: &Holder, b: &Holder) -> bool {
    let same_line = match (a.path.first(), b.path.first()) {
        (Some(a), Some(b)) => {
            a.at.as_ref().zip(b.at.as_ref()).map_or(a == b, |(a, b)| a.same_line(b))
        }
        (a, b) => a.is_none() && b.is_none(),
    };
    same_line && a.step == b.step && a.reserved == b.reserved
}

/// The first iteration of which a holder has items in a snapshot.
pub(super) fn oldest(snapshot: &Snapshot, holder: &Holder) -> Option<u64> {
    let holdings =
        snapshot.holders.iter().filter(|h| is_same_holder(h, holder)).flat_map(|h| &h.holds);
    let first = holdings.filter_map(|holding| holding.items.iter().position(|&bytes| bytes > 0));
    Some(snapshot.cohorts[first.min()?].first)
}

/// Corrects a claim in the snapshot at `index`.
pub(super) fn review(
    claim: &mut Claim<'_>,
    growth: &Growth,
    snapshots: &[impl AsRef<Snapshot>],
    index: usize,
) {
    let (snapshot, holder) = (snapshots[index].as_ref(), claim.holder);
    let mut from_here = snapshots[index..].iter().map(AsRef::as_ref).rev();
    let in_snapshot = |later: &Snapshot| {
        let same = later.holders.iter().filter(|other| is_same_holder(other, holder));
        Some((same.max_by_key(|other| other.regrown_in)?.regrown_in, later.iteration))
    };
    if let Some((Some(regrown_in), until)) = from_here.find_map(in_snapshot) {
        claim.kept_its_size(snapshot, growth, regrown_in..until);
    }

    let had_older = |earlier: &_| {
        oldest(AsRef::as_ref(earlier), holder)
            .is_some_and(|then| Some(then) < oldest(snapshot, holder))
    };
    let has_let_go = |later: &_| has_let_go(snapshot, AsRef::as_ref(later), holder, growth);
    let is_brief = (claim.tenure == Tenure::Long && snapshots[..index].iter().any(had_older))
        || (claim.tenure < Tenure::Brief && snapshots[index + 1..].iter().any(has_let_go));
    // A leak may begin while a cache in its step is still filling, and so after the growth does.
    let first = oldest(snapshot, holder).unwrap_or(snapshot.iteration);
    let age = snapshot.iteration.saturating_sub(first);
    let saw_it_begin = |earlier: &_| {
        (first + 1..=first + age / 2).contains(&AsRef::<Snapshot>::as_ref(earlier).iteration)
    };
    let began_late = age > snapshot.iteration / LATEST_START
        && snapshots[..index].iter().any(saw_it_begin)
        && !snapshots[..index].iter().any(had_older);
    if is_brief {
        claim.tenure = Tenure::Brief;
    } else if claim.tenure == Tenure::Brief
        && began_late
        && !snapshots[index + 1..].iter().any(has_let_go)
    {
        claim.tenure = Tenure::Long;
    }
}

/// Whether a later snapshot shows that all the items which a holder had `then` are gone.
fn has_let_go(then: &Snapshot, later: &Snapshot, holder: &Holder, growth: &Growth) -> bool {
    let oldest_of = |other: &Holder| {
        let holdings = other.holds.iter().filter(|h| h.memory == growth.memory);
        let mut holdings = holdings.filter(|h| growth.is_spread || Some(h.step) == growth.step);
        let first = holdings.find_map(|h| h.items.iter().position(|&bytes| bytes > 0))?;
        Some(later.cohorts[first].first)
    };
    let covers_them = later.cohorts.first().map(|cohort| cohort.first) <= oldest(then, holder);
    // A snapshot that finds nothing, as after the loop's variables are dropped, shows nothing.
    let is_telling = later
        .holders
        .iter()
        .any(|other| is_same_holder(other, holder) || oldest_of(other).is_some());
    // Items whose holder is not listed may be its own.
    let may_be_it = |other: &&Holder| is_same_holder(other, holder) || other.path.is_empty();
    let mut kept = later.holders.iter().filter(may_be_it).filter_map(oldest_of);
    covers_them && is_telling && kept.all(|first| first >= then.iteration)
}
