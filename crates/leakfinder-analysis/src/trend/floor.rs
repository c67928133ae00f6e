//! An account's levels, reduced to the rises that were never given back.

use leakfinder_recording::{Level, Recording};

/// The first iterations build lazy state, and say nothing of the rest.
pub(crate) const WARM_UP: u64 = 2;
/// Keeps sums of levels and iterations from overflowing, whatever a file claims.
const MAX_VALUE: i64 = 1 << 52;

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
    /// The most that was given back.
    pub(crate) noise: f64,
    /// The longest time above the floor.
    pub(crate) settling: u64,
    /// The last iteration that added blocks for good.
    pub(crate) last_gain: u64,
    /// A counter knows no blocks.
    pub(crate) counts_blocks: bool,
}

impl Floor {
    pub(crate) fn of(recording: &Recording, account: usize) -> Self {
        let counts_blocks = recording.accounts.get(account).is_some_and(|a| a.step.is_some());
        // The ledger is always read, and an account of it is opened when it first holds something.
        let unopened = counts_blocks.then(Level::default);
        let samples = recording.samples.iter();
        let readings = samples.filter_map(|s| Some((s.first, s.level(account).or(unopened)?)));
        Self::from_readings(readings, counts_blocks)
    }

    pub(crate) fn from_readings(
        readings: impl DoubleEndedIterator<Item = (u64, Level)>,
        counts_blocks: bool,
    ) -> Self {
        let bounded = |value: i64| value.clamp(-MAX_VALUE, MAX_VALUE);
        let mut readings = readings.rev().map(|(at, level)| {
            (at.min(MAX_VALUE as u64), Level::from(<[i64; 4]>::from(level).map(bounded)))
        });
        let Some((mut later, last)) = readings.next() else { return Self::default() };
        let mut floor = Self { end: later + 1, counts_blocks, ..Self::default() };
        let (mut bytes, mut blocks, mut last_on_floor) = (last.floor, last.blocks, later);
        for (at, level) in readings {
            if later < WARM_UP {
                break;
            }
            if level.blocks < last.blocks {
                floor.last_gain = floor.last_gain.max(later);
            }
            if level.floor < bytes {
                let rise = (bytes - level.floor) as f64;
                let more_blocks = (blocks - level.blocks).max(0) as f64;
                floor.rises.push(Rise { at: later, since: at, bytes: rise, blocks: more_blocks });
                blocks = blocks.min(level.blocks);
            }
            let given_back = level.high - level.last.min(bytes);
            if given_back > 0 && at >= WARM_UP {
                floor.noise = floor.noise.max(given_back as f64);
                floor.settling = floor.settling.max(last_on_floor.saturating_sub(at));
            }
            if level.floor <= bytes {
                (bytes, last_on_floor) = (level.floor, at);
            }
            later = at;
        }
        floor.rises.reverse();
        floor
    }

    /// The rises from iteration `from` up to, but without, `to`.
    pub(crate) fn between(&self, from: u64, to: u64) -> &[Rise] {
        let index = |iteration| self.rises.partition_point(|rise| rise.at < iteration);
        self.rises.get(index(from)..index(to)).unwrap_or_default()
    }
}
