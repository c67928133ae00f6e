//! Reads and analyses recordings in parallel.

use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{panic, thread};

use leakfinder_analysis::Verdict;
use leakfinder_recording::{Recording, Run, file};
use leakfinder_report::{Findings, findings, merge_ranks};

use crate::folder::Input;
use crate::output::{self, Status};

/// What was made of each file that could be read.
pub(crate) struct Loaded<T> {
    pub(crate) items: Vec<T>,
    unreadable: Vec<file::Error>,
}

/// Applies `digest` to each recording, and prints an error for each file that cannot be read. A
/// thread reads one recording at a time.
pub(crate) fn load<T: Send>(
    inputs: &[Input],
    digest: impl Fn(&Path, Recording) -> T + Sync,
) -> Loaded<T> {
    let mut loaded = Loaded { items: Vec::new(), unreadable: Vec::new() };
    let results = map_in_parallel(inputs, |input| {
        file::read(&input.path).map(|read| digest(&input.path, read))
    });
    for (input, result) in inputs.iter().zip(results) {
        match result {
            Ok(item) => loaded.items.push(item),
            Err(error) if input.optional && error.is_not_a_recording() => {}
            Err(error) => {
                output::error(&error);
                loaded.unreadable.push(error);
            }
        }
    }
    loaded
}

/// A `digest` that keeps only what merging needs.
pub(crate) fn judge(recording: &Recording) -> (Run, Findings) {
    (recording.run.clone(), findings(recording))
}

impl<T> Loaded<T> {
    pub(crate) fn is_complete(&self) -> bool {
        self.unreadable.is_empty()
    }
}

impl<A, B> Loaded<(A, B)> {
    pub(crate) fn unzip(self) -> (Loaded<A>, Vec<B>) {
        let (items, seconds) = self.items.into_iter().unzip();
        (Loaded { items, unreadable: self.unreadable }, seconds)
    }
}

impl Loaded<(Run, Findings)> {
    /// Merges the findings. A bad file hides no leak in the others, but rules out `no_leak`.
    pub(crate) fn merge(self) -> (Findings, Status) {
        let complete = self.is_complete();
        let mut findings = merge_ranks(self.items);
        findings.notes.extend(self.unreadable.iter().map(|error| format!("Left out: {error}")));
        if complete || findings.verdict == Verdict::Leak {
            let status = Status::of(&findings);
            return (findings, status);
        }
        findings.verdict = Verdict::Inconclusive;
        findings.reason.get_or_insert_with(|| {
            "The readable files show no leak, but some are not readable: mend or remove them."
                .into()
        });
        (findings, Status::Error)
    }
}

fn map_in_parallel<T: Sync, U: Send>(items: &[T], map: impl Fn(&T) -> U + Sync) -> Vec<U> {
    let next = AtomicUsize::new(0);
    let work = || {
        let mut done = Vec::new();
        loop {
            let index = next.fetch_add(1, Ordering::Relaxed);
            let Some(item) = items.get(index) else { return done };
            done.push((index, map(item)));
        }
    };
    let threads = thread::available_parallelism().map_or(1, usize::from).min(items.len());
    let mut done = thread::scope(|scope| {
        let helpers: Vec<_> = (1..threads)
            .filter_map(|_| thread::Builder::new().spawn_scoped(scope, work).ok())
            .collect();
        let mut done = work();
        for helper in helpers {
            done.extend(helper.join().unwrap_or_else(|cause| panic::resume_unwind(cause)));
        }
        done
    });
    done.sort_by_key(|&(index, _)| index);
    done.into_iter().map(|(_, result)| result).collect()
}
