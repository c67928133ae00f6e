//! The holders of memory that rose and did not last.
//!
//! No ledger says how much of it is whose. But while it rose, its holders took in as much in each
//! iteration as the account gained.

use std::sync::Arc;

use leakfinder_recording::{Holder, Snapshot};

use crate::build_up::BuildUp;

/// A holder that takes in less than this share of the rise has no part in it.
const NOTABLE: f64 = 0.2;
/// A value that is kept for the next iteration joins two.
const FEWEST_JOINED: u64 = 3;

/// The holders in the snapshot that explains most of it, and their shares.
pub(super) fn holders<'a>(
    snapshots: &'a [Arc<Snapshot>],
    build_up: &BuildUp,
) -> Vec<(&'a Snapshot, &'a Holder, f64)> {
    let in_snapshot = |snapshot: &'a Arc<Snapshot>| {
        let located =
            snapshot.holders.iter().filter(|holder| holder.step.is_some() || holder.reserved);
        let shares = located.filter_map(|h| Some((&**snapshot, h, share(snapshot, h, build_up)?)));
        shares.collect::<Vec<_>>()
    };
    let sum = |shares: &[(_, _, f64)]| shares.iter().map(|share| share.2).sum::<f64>();
    let miss = |shares: &[(_, _, f64)]| sum(shares).ln().abs();
    let all = snapshots.iter().rev().map(in_snapshot);
    let mut best = all.min_by(|a, b| miss(a).total_cmp(&miss(b))).unwrap_or_default();
    let sum = sum(&best);
    best.iter_mut().for_each(|share| share.2 /= sum);
    best
}

fn share(snapshot: &Snapshot, holder: &Holder, build_up: &BuildUp) -> Option<f64> {
    let (growth, trend) = (build_up.growth, build_up.growth.trend);
    let holding =
        holder.holds.iter().find(|h| h.memory == growth.memory && Some(h.step) == growth.step)?;
    let cohorts = snapshot.cohorts.iter().zip(&holding.items);
    let filled: Vec<_> = cohorts.skip_while(|(_, bytes)| **bytes == 0).collect();
    let filled =
        &filled[..filled.iter().rposition(|(_, bytes)| **bytes > 0).map_or(0, |last| last + 1)];
    let (iterations, bytes) = filled
        .iter()
        .fold((0.0, 0.0), |sum, (c, bytes)| (sum.0 + c.count as f64, sum.1 + **bytes as f64));
    let of_items =
        (holder.joined >= FEWEST_JOINED).then(|| bytes / iterations.max(1.0) / trend.rate);
    let of_buffer = match holding.gain {
        Some(gain) => gain as f64 / trend.rate,
        None => holding.buffer as f64 / trend.total as f64,
    };
    let share =
        of_items.unwrap_or(0.0).max(if build_up.is_sure { of_buffer.min(1.0) } else { 0.0 });
    (share >= NOTABLE).then_some(share)
}
