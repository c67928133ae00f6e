//! Keeps the history bounded: recent iterations stay whole, older ones merge.
//!
//! Merged samples are aligned to a power of two that only grows. So a merged sample covers older
//! ones whole, and the thinned history depends on the length of the run and the size of its
//! tables, not on when the thinning was done.

use std::borrow::Cow;

use crate::{Arrange, Recording, Sample};

/// The most recent samples that stay whole, and the most merged ones before them.
const MAX_WHOLE: usize = 1024;
/// The fewest of each, however many steps and accounts there are.
const MIN_WHOLE: usize = 32;
/// Steps and accounts times whole samples, which bounds memory when the tables are large.
const MAX_CELLS: usize = 32 * 1024;

impl Recording {
    /// Appends a sample, and thins the history when it has grown long.
    pub fn push(&mut self, mut sample: Sample) {
        if !sample.aged.is_sorted_by_key(|aged| aged.account) {
            sample.aged.arrange_by_key(|aged| aged.account);
        }
        self.samples.push(sample);
        if self.samples.len() >= self.whole_samples() * 5 / 2 {
            self.thin();
        }
    }

    /// The same for one of a server's ticks.
    pub fn push_tick(&mut self, tick: Sample) {
        self.ticks.push(tick);
        if self.ticks.len() >= self.whole_samples() * 5 / 2 {
            self.thin();
        }
    }

    /// Merges old samples as far as the length of the run calls for.
    pub fn thin(&mut self) {
        let whole = self.whole_samples() as u64;
        merge_old(&mut self.samples, whole);
        merge_old(&mut self.ticks, whole);
    }

    /// The recording as a file gives it back. It is copied only if there is something to merge.
    pub fn thinned(&self) -> Cow<'_, Self> {
        let mut thinned = Cow::Borrowed(self);
        let longest = self.sampled_iterations().max(self.ticks.last().map_or(0, Sample::end));
        if longest > 2 * self.whole_samples() as u64 {
            thinned.to_mut().thin();
        }
        thinned
    }

    fn whole_samples(&self) -> usize {
        let cells = (self.steps.len() + self.accounts.len()).max(1);
        (MAX_CELLS / cells).clamp(MIN_WHOLE, MAX_WHOLE)
    }
}

fn merge_old(samples: &mut Vec<Sample>, whole: u64) {
    let old = samples.last().map_or(0, Sample::end).saturating_sub(whole);
    let stride = old.div_ceil(whole).next_power_of_two();
    samples.dedup_by(|later, earlier| {
        let merges = later.end() <= old && later.first / stride == earlier.first / stride;
        if merges {
            earlier.absorb(later);
        }
        merges
    });
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Level;

    fn sample(iteration: u64) -> Sample {
        let level = Level::new((iteration % 7) as i64, 1);
        Sample { first: iteration, count: 1, levels: vec![Some(level)], ..Sample::default() }
    }

    #[test]
    fn the_result_does_not_depend_on_when_thinning_ran() {
        let mut stepwise = Recording::default();
        (0..50_000).for_each(|iteration| stepwise.push(sample(iteration)));
        assert!(stepwise.samples.len() < 3 * MAX_WHOLE);
        stepwise.thin();

        let samples = (0..50_000).map(sample).collect();
        let mut at_once = Recording { samples, ..Recording::default() };
        at_once.thin();

        assert_eq!(stepwise, at_once);
        assert_eq!(at_once.samples.iter().map(|s| s.count).sum::<u64>(), 50_000);
        assert!(at_once.samples.iter().rev().take(MAX_WHOLE).all(|s| s.count == 1));
        let oldest = at_once.samples[0].level(0).unwrap();
        assert_eq!((oldest.floor, oldest.high), (0, 6));
    }
}
