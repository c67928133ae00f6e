//! What the samples take up in malloc. Without the allocator, nothing else counts that.

use leakfinder_recording::Recording;

#[derive(Default)]
pub(super) struct HistorySize {
    samples: usize,
    lists: usize,
    table: usize,
}

impl HistorySize {
    #[cold]
    pub(super) fn update(&mut self, recording: &Recording) {
        fn chunk<T>(list: &Vec<T>) -> usize {
            match list.capacity() * size_of::<T>() {
                0 => 0,
                bytes => (bytes + 8).next_multiple_of(16).max(32),
            }
        }
        if recording.samples.len() < self.samples {
            *self = Self::default();
        }
        for sample in &recording.samples[self.samples..] {
            self.lists += chunk(&sample.levels) + chunk(&sample.visits) + chunk(&sample.flows);
            self.lists += chunk(&sample.fields)
                + chunk(&sample.aged)
                + chunk(&sample.rooms)
                + sample.gauges.as_ref().map_or(0, |g| chunk(&g.pools));
        }
        (self.samples, self.table) = (recording.samples.len(), chunk(&recording.samples));
    }

    pub(super) fn bytes(&self) -> i64 {
        (self.lists + self.table) as i64
    }
}

#[cfg(test)]
mod tests {
    use leakfinder_recording::Sample;

    use super::*;

    /// A sample whose only list takes 16 bytes for each of its `fields`.
    fn sample(fields: usize) -> Sample {
        Sample { fields: vec![None; fields], ..Sample::default() }
    }

    #[test]
    fn a_list_takes_a_chunk_of_malloc_unless_it_is_empty() {
        let lists = |fields| {
            let mut size = HistorySize::default();
            size.update(&Recording { samples: vec![sample(fields)], ..Recording::default() });
            size.lists
        };
        assert_eq!([0, 1, 2, 10].map(lists), [0, 32, 48, 176]);
    }

    #[test]
    fn each_sample_counts_once_and_all_are_counted_anew_after_thinning() {
        let mut size = HistorySize::default();
        let mut recording = Recording { samples: Vec::with_capacity(4), ..Recording::default() };
        size.update(&recording);
        let table = size.bytes();
        assert!(table > 4 * size_of::<Sample>() as i64);
        for expected in [32, 64, 96] {
            recording.samples.push(sample(1));
            size.update(&recording);
            assert_eq!(size.bytes() - table, expected);
        }
        recording.samples.truncate(1);
        size.update(&recording);
        assert_eq!(size.bytes() - table, 32);
    }
}
