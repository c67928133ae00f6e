//! Empty samples whose lists have room already.
//!
//! Lasting blocks that are allocated in each iteration lie between the loop's temporaries, and slow
//! its own `malloc` calls by more than all the finder's other work.

use leakfinder_probe::allocator_installed;
use leakfinder_recording::Sample;

/// By then the loop has opened most of its accounts.
const WARM_UP: u64 = 3;
const MAX_BATCH: usize = 256;
/// Bounds a batch's memory when there are thousands of steps.
const MAX_BATCH_CELLS: usize = 8192;

#[derive(Default)]
pub(super) struct Spares(Vec<Sample>);

impl Spares {
    pub(super) fn put(&mut self, mut sample: Sample) {
        // Without the allocator, spares would count as the program's memory.
        if allocator_installed() {
            sample.levels.clear();
            sample.visits.clear();
            sample.flows.clear();
            sample.fields.clear();
            self.0.push(sample);
        }
    }

    /// The sample for the iteration after that of `last`.
    pub(super) fn next(&mut self, last: &Sample) -> Sample {
        let make = || Sample {
            levels: Vec::with_capacity(last.levels.len()),
            visits: Vec::with_capacity(last.visits.len()),
            flows: Vec::with_capacity(last.flows.len()),
            fields: Vec::with_capacity(last.fields.len()),
            ..Sample::default()
        };
        if self.0.is_empty() && allocator_installed() {
            let fitting = MAX_BATCH_CELLS / (last.levels.len() + last.flows.len()).max(1);
            let batch = fitting.min(if last.first < WARM_UP { 0 } else { MAX_BATCH });
            self.0.extend(std::iter::repeat_with(make).take(batch));
        }
        Sample { first: last.end(), count: 1, ..self.0.pop().unwrap_or_else(make) }
    }
}
