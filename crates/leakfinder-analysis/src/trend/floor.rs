//! A series of levels, reduced to the rises that were never given back.
//!
//! The floor at an iteration is the lowest level from there to the end.

use leakfinder_recording::Level;

/// The first iterations build lazy state, and say nothing of the rest.
pub(crate) const WARM_UP: u64 = 2;
/// A floor rules growth out if it has no room for this share of it.
const ROOM_FOR: f64 = 0.5;
/// A count of random events is this many deviations under its mean once in a hundred times.
pub(super) const UNLUCKY: f64 = 2.3;
/// A gain under this share of an earlier one is clearly smaller.
pub(crate) const CLEARLY_FEWER: f64 = 0.85;
/// Keeps sums of levels and iterations from overflowing, whatever a file claims.
const MAX_VALUE: i64 = 1 << 52;

/// The floor at each of `levels`: the lowest level from there to the end.
pub(crate) fn floor_of(levels: impl IntoIterator<Item = i64>) -> Vec<i64> {
    let mut floor: Vec<_> = levels.into_iter().collect();
    for index in (1..floor.len()).rev() {
        floor[index - 1] = floor[index - 1].min(floor[index]);
    }
    floor
}

/// A rise of the floor.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Rise {
    /// The iteration at whose end it shows.
    pub(crate) at: u64,
    /// The iteration of the reading before.
    pub(crate) since: u64,
    pub(crate) bytes: f64,
    /// By how many blocks the floor has risen since the rise before.
    pub(crate) blocks: f64,
}

#[derive(Debug, Default)]
pub(crate) struct Floor {
    pub(crate) rises: Vec<Rise>,
    /// One past the last iteration that was read.
    pub(crate) end: u64,
    /// Iterations, latest first, and the most that was given back from each on.
    noise: Vec<(u64, f64)>,
    /// The longest time above the floor.
    pub(crate) settling: u64,
    /// The last iteration that added blocks for good.
    pub(crate) last_gain: u64,
    /// How many of the last iterations were in flight together. The order of their ends tells nothing.
    pub(crate) unordered: u64,
    /// A counter knows no blocks.
    pub(crate) counts_blocks: bool,
}

impl Floor {
    pub(crate) fn new(readings: &[(u64, Level)], counts_blocks: bool) -> Self {
        let bounded = |value: i64| value.clamp(-MAX_VALUE, MAX_VALUE);
        let lowest = floor_of(readings.iter().map(|(_, level)| bounded(level.floor)));
        let mut readings = readings.iter().map(|&(at, level)| {
            (at.min(MAX_VALUE as u64), Level::from(<[i64; 4]>::from(level).map(bounded)))
        });
        let Some((mut later, last)) = readings.next_back() else { return Self::default() };
        let mut floor = Self { end: later + 1, counts_blocks, ..Self::default() };
        let (mut blocks, mut last_on_floor) = (last.blocks, later);
        for (index, (at, level)) in readings.enumerate().rev() {
            if later < WARM_UP {
                break;
            }
            let later_floor = lowest[index + 1];
            if level.blocks < last.blocks {
                floor.last_gain = floor.last_gain.max(later);
            }
            if lowest[index] < later_floor {
                let rise = (later_floor - lowest[index]) as f64;
                let more_blocks = (blocks - level.blocks).max(0) as f64;
                floor.rises.push(Rise { at: later, since: at, bytes: rise, blocks: more_blocks });
                blocks = blocks.min(level.blocks);
            }
            let given_back = (level.high - level.last.min(later_floor)) as f64;
            if given_back > 0.0 && at >= WARM_UP {
                floor.noise.extend((given_back > floor.noise_since(0)).then_some((at, given_back)));
                floor.settling = floor.settling.max(last_on_floor.saturating_sub(at));
            }
            if level.floor == lowest[index] {
                last_on_floor = at;
            }
            later = at;
        }
        floor.rises.reverse();
        floor
    }

    /// The most that was given back of what was there in iteration `from` or later.
    pub(crate) fn noise_since(&self, from: u64) -> f64 {
        self.noise.iter().rfind(|noise| noise.0 >= from).map_or(0.0, |noise| noise.1)
    }

    /// Whether its rises, and the noise from `noisy_from` on, leave room for growth by `rate` from any
    /// iteration after `since` to the end. That growth comes every `gap` iterations.
    pub(crate) fn has_room(&self, rate: f64, gap: f64, since: u64, noisy_from: u64) -> bool {
        let ends = self.rises.iter().map(|rise| rise.at).filter(|&at| at > since);
        let mut room = self.noise_since(noisy_from);
        let mut rises = self.rises.iter().rev();
        ends.rev().chain([since]).all(|at| {
            let needed = rate * (self.end.saturating_sub(at) as f64 - 2.0 * gap);
            let is_enough = room >= ROOM_FOR * needed;
            room += rises.next().map_or(0.0, |rise| rise.bytes);
            is_enough
        })
    }

    /// The size of the rise that a byte has come with, on average.
    pub(crate) fn usual_rise(&self) -> f64 {
        let sizes = || self.rises.iter().map(|rise| rise.bytes);
        sizes().map(|size| size * size).sum::<f64>() / sizes().sum::<f64>().max(1.0)
    }

    /// Whether its first half rose more than twice as much as its second.
    pub(crate) fn slows_down(&self) -> bool {
        let rise = |from, to| self.between(from, to).iter().map(|rise| rise.bytes).sum::<f64>();
        rise(0, self.end / 2) > 2.0 * rise(self.end / 2, self.end)
    }

    /// True if it has gained clearly fewer blocks in the second half of the iterations since `onset`
    /// than in the first, by more than chance explains.
    pub(crate) fn gains_ever_fewer_blocks(&self, onset: u64) -> bool {
        let start = onset.max(WARM_UP);
        let half = self.end.saturating_sub(start) / 2;
        let gains = |from, to| self.between(from, to).iter().map(|rise| rise.blocks);
        let first: f64 = gains(start, start + half).sum();
        let second: f64 = gains(self.end - half, self.end).sum();
        // The variance of the two sums' difference follows from that of one iteration's gain.
        let squares: f64 = gains(start, self.end).map(|blocks| blocks * blocks).sum();
        let variance = squares - (first + second).powi(2) / (2 * half).max(1) as f64;
        second < CLEARLY_FEWER * first && first - second > UNLUCKY * variance.max(0.0).sqrt()
    }

    /// The rises from iteration `from` up to, but without, `to`.
    pub(crate) fn between(&self, from: u64, to: u64) -> &[Rise] {
        let index = |iteration| self.rises.partition_point(|rise| rise.at < iteration);
        self.rises.get(index(from)..index(to)).unwrap_or_default()
    }
}
