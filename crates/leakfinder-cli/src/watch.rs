//! `leakfinder watch`.

mod job;
mod screen;

use std::io::{self, IsTerminal};
use std::path::Path;
use std::thread;
use std::time::Duration;

use self::job::Job;
use crate::output::{self, Form, Status};

/// The time between two looks at the files. A finder writes its recording twice as often.
const INTERVAL: Duration = Duration::from_millis(500);

pub(crate) fn watch(path: &Path) -> anyhow::Result<Status> {
    let mut job = Job::find(path)?;
    if io::stdout().is_terminal() {
        screen::show(&mut job, INTERVAL)?;
    } else {
        while !job.is_over() {
            for line in job.look()? {
                output::to_stdout(format!("{line}\n").as_bytes())?;
            }
            if !job.is_over() {
                thread::sleep(INTERVAL);
            }
        }
    }
    let Some(findings) = job.findings() else { return Ok(Status::Inconclusive) };
    output::print(findings, Form::default())?;
    let status = Status::of(findings);
    Ok(if job.has_bad_files() && status != Status::Leak { Status::Error } else { status })
}
