//! Runs jobs side by side.

use std::sync::Mutex;
use std::thread;

use crate::job::Job;
use crate::score::Check;

const PROCESSES_AT_ONCE: usize = 2;

/// Each job with its checks, in the order given.
pub(crate) fn run_all(
    jobs: Vec<Job>,
    run: impl Fn(&Job) -> Vec<Check> + Sync,
) -> Vec<(Job, Vec<Check>)> {
    let mut results: Vec<_> = jobs.into_iter().map(|job| (job, Vec::new())).collect();
    let queue = Mutex::new(results.iter_mut());
    let next = || queue.lock().ok()?.next();
    thread::scope(|scope| {
        for _ in 0..PROCESSES_AT_ONCE {
            scope.spawn(|| {
                while let Some((job, checks)) = next() {
                    *checks = run(job);
                }
            });
        }
    });
    results
}
