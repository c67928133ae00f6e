//! Keeps up with the recordings of a job.
//!
//! A file that has changed is read from its start, since the writer may have replaced it with a
//! thinned copy.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};
use std::{slice, thread};

use anyhow::{Context, bail};
use leakfinder_recording::{Run, file};
use leakfinder_report::{Findings, live, merge_ranks, printable};

use crate::folder::{Input, inputs};
use crate::load::judge;

/// How long to wait for a job that has just started to make its file. Also how long a file that no
/// writer has open must stay unchanged before its process counts as dead.
const PATIENCE: Duration = Duration::from_secs(2);

pub(super) struct Job {
    path: PathBuf,
    files: BTreeMap<PathBuf, FollowedFile>,
    findings: Option<Findings>,
    has_said_it_waits: bool,
}

struct FollowedFile {
    /// The file's length and modification time when it was last read.
    stamp: Option<(u64, Option<SystemTime>)>,
    changed: Instant,
    /// The result of the last read that succeeded.
    judged: Option<(Run, Findings)>,
    is_bad: bool,
    is_over: bool,
}

impl Job {
    pub(super) fn find(path: &Path) -> anyhow::Result<Self> {
        let start = Instant::now();
        while !path.exists() && start.elapsed() < PATIENCE {
            thread::sleep(PATIENCE / 20);
        }
        path.metadata().with_context(|| format!("{}: cannot be read", path.display()))?;
        Ok(Self {
            path: path.to_owned(),
            files: BTreeMap::new(),
            findings: None,
            has_said_it_waits: false,
        })
    }

    pub(super) fn findings(&self) -> Option<&Findings> {
        self.findings.as_ref()
    }

    pub(super) fn has_bad_files(&self) -> bool {
        self.files.values().any(|file| file.is_bad)
    }

    pub(super) fn is_over(&self) -> bool {
        self.findings.is_some() && self.files.values().all(|file| file.is_over)
    }

    /// Reads what has changed, and returns the news.
    pub(super) fn look(&mut self) -> anyhow::Result<Vec<String>> {
        let (mut news, mut has_changed) = (Vec::new(), false);
        for input in inputs(slice::from_ref(&self.path)) {
            let new = || FollowedFile {
                stamp: None,
                changed: Instant::now(),
                judged: None,
                is_bad: false,
                is_over: false,
            };
            let file = self.files.entry(input.path.clone()).or_insert_with(new);
            has_changed |= file.read(&input, &mut news);
        }
        if has_changed {
            let findings = merge_ranks(self.files.values().filter_map(|file| file.judged.clone()));
            news.extend(live::changes(self.findings.as_ref(), &findings));
            self.findings = Some(findings);
        }
        if self.findings.is_none() && self.has_bad_files() {
            bail!(news.join("; "));
        }
        if self.findings.is_none() && !self.has_said_it_waits {
            self.has_said_it_waits = true;
            news.push(format!("waiting for a recording in {}", self.path.display()));
        }
        for (path, file) in &mut self.files {
            news.extend(file.check_for_end(path));
        }
        Ok(news.iter().map(|line| printable(line).into()).collect())
    }
}

impl FollowedFile {
    /// Reads the file if it has changed, and returns whether there are findings to merge again.
    fn read(&mut self, input: &Input, news: &mut Vec<String>) -> bool {
        let stamp = input.path.metadata().ok().map(|file| (file.len(), file.modified().ok()));
        if stamp.is_none() || stamp == self.stamp {
            return false;
        }
        self.stamp = stamp;
        self.changed = Instant::now();
        match file::read(&input.path) {
            Ok(recording) => {
                self.judged = Some(judge(&recording));
                self.is_bad = false;
                self.is_over = false;
            }
            Err(error) if input.optional && error.is_not_a_recording() => self.is_over = true,
            Err(error) => {
                if !self.is_bad {
                    news.push(error.to_string());
                }
                self.is_bad = true;
            }
        }
        self.judged.is_some()
    }

    /// Marks the file as over once its process has finished or died, and returns the news, once.
    fn check_for_end(&mut self, path: &Path) -> Option<String> {
        let has_ended = self.judged.as_ref().is_some_and(|(_, findings)| findings.ended);
        let is_dead = || {
            self.changed.elapsed() > PATIENCE
                && (!path.exists() || file::is_being_written(path) == Some(false))
        };
        if self.is_over || !(has_ended || is_dead()) {
            return None;
        }
        self.is_over = true;
        let (run, findings) = self.judged.as_ref()?;
        let who = run.rank.map_or(format!("process {}", run.pid), |rank| format!("rank {rank}"));
        let end = if has_ended { "has finished" } else { "has died, or stopped recording," };
        Some(format!("{who} {end} after {} iterations", findings.iterations))
    }
}
