//! Chooses the blocks that a scan reads, where there are too many to read them all.
//!
//! Of a site that piles up, the oldest few iterations are enough to show the holder. Every other
//! site gets an equal quota, so that one collection is never crowded out by a million strings.

use std::ops::Range;

use leakfinder_analysis::piles_up;
use leakfinder_recording::Arrange;
use leakfinder_recording::scan::History;

/// The blocks of fewer iterations cannot show a chain, so these are read even beyond the limit.
const FEWEST_ITERATIONS: u64 = 4;
/// That may take this many times the limit.
const OVERDRAFT: u64 = 4;

pub(super) struct Selection {
    /// For how many iterations the piles are read, unless all is.
    pub(super) width: Option<u64>,
    /// In the order of the histories.
    pub(super) quotas: Vec<Quota>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Quota {
    /// How many more of the site's blocks are read.
    blocks: u64,
    /// The iterations that they must be of.
    births: Option<Range<u64>>,
}

impl Quota {
    /// Whether a block is to be read, which uses a part of the quota up.
    #[inline]
    pub(super) fn admits(&mut self, birth: Option<u64>) -> bool {
        let is_in_time =
            self.births.as_ref().is_none_or(|b| birth.is_some_and(|birth| b.contains(&birth)));
        let is_admitted = is_in_time && self.blocks > 0;
        self.blocks -= u64::from(is_admitted);
        is_admitted
    }
}

/// Selects about `limit` blocks after `now` iterations, and at least one of each site. Piles may
/// overdraw that, up to about `most`.
pub(super) fn select(histories: &[History], now: u64, limit: u64, most: u64) -> Selection {
    let limit = limit.min(most);
    if histories.iter().map(|history| history.live.blocks).sum::<u64>() <= limit {
        // Other threads go on allocating, so each site may have some more by now.
        let all = |history: &History| Quota { blocks: 2 * history.live.blocks, births: None };
        return Selection { width: None, quotas: histories.iter().map(all).collect() };
    }
    // A pile with fewer blocks than iterations is a rare leak, or the nodes of a collection.
    let dense_rate = |history: &History| {
        let rate =
            history.new.blocks as f64 / now.saturating_sub(history.first_birth?).max(1) as f64;
        (piles_up(history) && (rate > 0.5 || history.live.blocks > limit / 4)).then_some(rate)
    };
    let per_iteration: f64 = histories.iter().filter_map(dense_rate).sum();
    let width =
        ((limit as f64 / 2.0 / per_iteration).min(now as f64) as u64).max(FEWEST_ITERATIONS);
    let affordable = (OVERDRAFT * limit).min(most / 2) as f64 / (per_iteration * width as f64);
    let others = histories.iter().filter(|history| dense_rate(history).is_none());
    let equal = equal_quota(others.map(|history| history.live.blocks).collect(), limit / 2);

    let quota = |history: &History| match dense_rate(history).zip(history.first_birth) {
        Some((rate, first)) => Quota {
            // A site's iterations differ, so it may take twice its share if there is room.
            blocks: (rate * width as f64 * affordable.min(2.0)).ceil() as u64,
            births: Some(first..first + width),
        },
        // A sparse pile is read from its witnesses on, if it cannot be read whole.
        None if piles_up(history) && history.live.blocks > equal => {
            Quota { blocks: equal, births: history.first_birth.map(|first| first..now + 1) }
        }
        None => Quota { blocks: equal, births: None },
    };
    Selection { width: Some(width), quotas: histories.iter().map(quota).collect() }
}

/// The largest quota with which sites of these `counts` stay within `budget`. It is at least 1.
fn equal_quota(mut counts: Vec<u64>, mut budget: u64) -> u64 {
    counts.arrange_by(Ord::cmp);
    for (index, &count) in counts.iter().enumerate() {
        let share = budget / (counts.len() - index) as u64;
        if count > share {
            return share.max(1);
        }
        budget -= count;
    }
    counts.last().map_or(1, |largest| largest + budget)
}

#[cfg(test)]
mod tests {
    use leakfinder_recording::scan::Tally;

    use super::*;

    fn tally(blocks: u64) -> Tally {
        Tally { blocks, bytes: 64 * blocks }
    }

    fn fixed(blocks: u64) -> History {
        History {
            then: tally(blocks),
            now: tally(blocks),
            live: tally(blocks),
            ..History::default()
        }
    }

    /// A site that has kept `rate` blocks in each of 1,000 iterations, measured from the 400th on.
    fn pile(rate: u64) -> History {
        let (then, new) = (tally(400 * rate), tally(600 * rate));
        History {
            then,
            new,
            first_birth: Some(400),
            has_several_births: true,
            ..fixed(1000 * rate)
        }
    }

    #[test]
    fn a_small_heap_is_read_whole() {
        assert_eq!(select(&[pile(2), fixed(50)], 1000, 8000, 64_000).width, None);
    }

    #[test]
    fn a_large_heap_is_read_for_a_few_iterations_and_its_small_sites_whole() {
        let selection = select(&[pile(100), fixed(5_000_000), fixed(3)], 1000, 8000, 64_000);
        assert_eq!(selection.width, Some(40));
        assert_eq!(selection.quotas[0].births, Some(400..440));
        assert_eq!(selection.quotas[1], Quota { blocks: 3997, births: None });
        assert!(selection.quotas[2].blocks >= 3);
    }

    #[test]
    fn a_huge_iteration_is_read_only_in_part() {
        let selection = select(&[pile(1_000_000)], 1000, 8000, 64_000);
        assert_eq!((selection.width, selection.quotas[0].blocks), (Some(4), 32_000));
    }
}
