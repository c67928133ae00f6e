//! When to look for the holder of memory that builds up and does not last.

use leakfinder_analysis::{BuildUp, FEWEST_HIGHS};
use leakfinder_recording::Recording;
use rustc_hash::FxHashMap;

/// So many snapshots are spent on one account at most.
const MAX_TRIES: u32 = 3;
/// The longest that the next rise is waited for.
const MAX_WAIT: u64 = 400;

#[derive(Default)]
pub(super) struct BuildUps {
    tries: FxHashMap<usize, u32>,
    /// The one whose next rise is being traced, and the iteration at which the wait ends.
    awaited: Option<(BuildUp, u64)>,
}

impl BuildUps {
    /// Picks one to wait for, and returns for how many iterations to trace.
    pub(super) fn pick(&mut self, open: &[BuildUp], now: u64) -> Option<u64> {
        let has_tries = |b: &&BuildUp| self.tries.get(&b.growth.account) < Some(&MAX_TRIES);
        let build_up = *open.iter().find(has_tries).filter(|_| self.awaited.is_none())?;
        *self.tries.entry(build_up.growth.account).or_default() += 1;
        let length = build_up.until + 1 - build_up.growth.trend.onset;
        let wait =
            (rises(&build_up) + if build_up.is_cycle { 2 * length } else { 0 }).min(MAX_WAIT);
        self.awaited = Some((build_up, now + wait));
        Some(wait)
    }

    pub(super) fn is_waiting(&self) -> bool {
        self.awaited.is_some()
    }

    /// Whether a snapshot would show its holder now, or never. `traced_since` counts iterations.
    pub(super) fn is_due(
        &mut self,
        recording: &Recording,
        traced_since: impl Fn(u64) -> u64,
    ) -> bool {
        let Some((build_up, until)) = &self.awaited else { return false };
        let (now, span, growth) =
            (recording.sampled_iterations(), rises(build_up), build_up.growth);
        let recent =
            &recording.samples[recording.samples.len().saturating_sub(span as usize + 1)..];
        let levels: Vec<_> =
            recent.iter().map(|s| s.level(growth.account).map_or(0, |l| l.last)).collect();
        let gain = levels.first().zip(levels.last()).map_or(0, |(first, last)| last - first);
        let is_rising = levels.is_sorted() && gain as f64 >= growth.trend.rate * span as f64 / 2.0;
        // What has stopped is still there, and the first try may find it traced.
        let is_there = !build_up.is_cycle
            && self.tries[&growth.account] == 1
            && traced_since(growth.trend.onset) >= span;
        let is_due = now >= *until
            || is_there
            || (is_rising && traced_since(now.saturating_sub(span)) >= span);
        self.awaited.take_if(|_| is_due).is_some()
    }
}

/// The iterations in which it rises often enough to show a holder.
fn rises(build_up: &BuildUp) -> u64 {
    (FEWEST_HIGHS as u64 - 1) * build_up.growth.trend.pace.gap().unwrap_or(1)
}
