//! Groups the traced iterations, so that a snapshot's size does not grow with their number.

use std::ops::Range;

use leakfinder_recording::Cohort;

/// About so many are enough to tell where a holder's items begin and end.
const WANTED: u64 = 32;

pub(super) struct Cohorts(Vec<Cohort>);

impl Cohorts {
    pub(super) fn of(traced: &[Range<u64>]) -> Self {
        let traced = &traced[traced.len().saturating_sub(WANTED as usize)..];
        let width =
            traced.iter().map(|range| range.end - range.start).sum::<u64>().div_ceil(WANTED);
        let mut cohorts = Vec::new();
        for range in traced {
            let mut first = range.start;
            while first < range.end {
                // The first iteration is unlike the others.
                let count = if first == 0 { 1 } else { width.min(range.end - first) };
                cohorts.push(Cohort { first, count });
                first += count;
            }
        }
        Self(cohorts)
    }

    pub(super) fn len(&self) -> usize {
        self.0.len()
    }

    pub(super) fn index(&self, iteration: u64) -> Option<usize> {
        let index = self.0.partition_point(|cohort| cohort.first <= iteration).checked_sub(1)?;
        (iteration - self.0[index].first < self.0[index].count).then_some(index)
    }
}

impl From<Cohorts> for Vec<Cohort> {
    fn from(cohorts: Cohorts) -> Self {
        cohorts.0
    }
}
