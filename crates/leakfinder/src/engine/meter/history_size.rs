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
