//! An account's live bytes by age class.
//!
//! Each class divides time into periods, and follows the survivors of the last few. A block that
//! dies in the period of its birth, as nearly all do, costs one comparison.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64};

use leakfinder_recording::Aged;

use crate::ledger::amount::Amount;

const CLASSES: usize = 12;
const PERIODS: usize = Aged::READINGS as usize;
/// The shortest period is 2 to this power, and each class has twice that of the one before.
const SHORTEST: usize = (Aged::YOUNGEST / Aged::READINGS).ilog2() as usize;
/// An amount is one word, with its bytes in this many low bits. Sums may wrap, as only changes are read.
const BYTE_BITS: u32 = 40;

/// No class is read between two multiples of this.
pub(crate) const SHORTEST_PERIOD: u64 = 1 << SHORTEST;
/// Blocks of this age are in every class. It is a multiple of every period.
pub(crate) const OLDEST: u64 = (PERIODS as u64) << (SHORTEST + CLASSES - 1);

#[derive(Default)]
pub(crate) struct Ages {
    /// When the periods were last moved on.
    now: AtomicU64,
    /// True if the account is empty and every class has been reported as empty, so none can change.
    idle: AtomicBool,
    classes: [Class; CLASSES],
}

#[derive(Default)]
struct Class {
    /// The survivors of each earlier period. The last stands for all that are older still.
    survivors: [AtomicI64; PERIODS],
    reported: AtomicI64,
}

impl Ages {
    /// Starts afresh at `now`, with a `level` that is old already.
    pub(crate) fn reset(&self, now: u64, level: Amount) {
        self.now.store(now, Relaxed);
        self.idle.store(false, Relaxed);
        for class in &self.classes {
            class.survivors.iter().for_each(|bytes| bytes.store(0, Relaxed));
            class.survivors[PERIODS - 1].store(pack(level), Relaxed);
            class.reported.store(0, Relaxed);
        }
    }

    #[inline]
    pub(crate) fn count_death(&self, birth: u64, size: usize) {
        let now = self.now.load(Relaxed);
        if birth < now {
            self.count_old_death(birth, now, size);
        }
    }

    #[inline(never)]
    fn count_old_death(&self, birth: u64, now: u64, size: usize) {
        for (shift, class) in (SHORTEST..).zip(&self.classes) {
            let periods = ((now >> shift) - (birth >> shift)).min(PERIODS as u64) as usize;
            let Some(index) = periods.checked_sub(1) else { return };
            class.survivors[index].fetch_sub(pack(Amount::block(size)), Relaxed);
        }
    }

    /// Ends the periods that end at `now`, and calls `each` with the age and the change of each
    /// class that has changed.
    ///
    /// A free that races with this lands in a neighbouring period, and the two soon merge.
    pub(crate) fn advance(&self, now: u64, level: Amount, mut each: impl FnMut(u32, Amount)) {
        let level = pack(level);
        if level == 0 && self.idle.load(Relaxed) {
            return;
        }
        self.now.store(now, Relaxed);
        let ending = (SHORTEST..=now.trailing_zeros() as usize).zip(&self.classes);
        for (shift, Class { survivors, reported }) in ending {
            let [younger @ .., oldest] = survivors;
            let old = oldest.load(Relaxed);
            let newest = younger.iter().fold(level.wrapping_sub(old), |rest, bytes| {
                rest.wrapping_sub(bytes.load(Relaxed))
            });
            let of_age = younger.iter().fold(newest, |newer, bytes| bytes.swap(newer, Relaxed));
            oldest.fetch_add(of_age, Relaxed);
            let change = old.wrapping_sub(reported.load(Relaxed));
            if change != 0 {
                reported.store(old, Relaxed);
                each((PERIODS as u32) << shift, unpack(change));
            }
        }
        let is_told = |class: &Class| class.reported.load(Relaxed) == 0;
        self.idle.store(level == 0 && self.classes.iter().all(is_told), Relaxed);
    }
}

fn pack(amount: Amount) -> i64 {
    amount.bytes.wrapping_add(amount.blocks << BYTE_BITS)
}

fn unpack(word: i64) -> Amount {
    let bytes = word << (i64::BITS - BYTE_BITS) >> (i64::BITS - BYTE_BITS);
    Amount { bytes, blocks: word.wrapping_sub(bytes) >> BYTE_BITS }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn each_class_holds_exactly_the_bytes_over_its_age() {
        let (ages, mut told) = (Ages::default(), BTreeMap::<u32, Amount>::new());
        // Births, deaths and sizes. The account is empty for a while after iteration 300.
        let lifetime = |i: u64| [0, 1, 3, 17, 40, 90][i as usize % 6];
        let blocks = (0..200).chain(400..900).map(|i| (i, i + lifetime(i), 1 + i as usize));
        let blocks: Vec<_> = blocks.chain((500..900).map(|i| (i, u64::MAX, 7))).collect();
        let live = |now: u64, born_before: u64| -> Amount {
            let live = blocks.iter().filter(|block| block.0 < born_before && block.1 >= now);
            live.map(|block| Amount::block(block.2)).sum()
        };
        ages.reset(OLDEST, Amount::default());
        for now in 1..=1024 {
            for &(birth, _, size) in blocks.iter().filter(|block| block.1 == now - 1) {
                ages.count_death(OLDEST + birth, size);
            }
            if now % SHORTEST_PERIOD == 0 {
                let tell = |age, change| *told.entry(age).or_default() += change;
                ages.advance(OLDEST + now, live(now, now), tell);
            }
            for age in [16, 32, 64, 256].into_iter().filter(|&age| now % Aged::period(age) == 0) {
                let expected = live(now, now.saturating_sub(age.into()));
                assert_eq!(
                    told.get(&age).copied().unwrap_or_default(),
                    expected,
                    "age {age} at {now}"
                );
            }
        }
    }
}
