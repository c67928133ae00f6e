//! Runs each job in a process of its own, so that none sees another's memory.

use std::process::Command;
use std::sync::Mutex;
use std::{env, thread};

use trainer::DeviceChoice;

use crate::Failure;
use crate::job::Job;
use crate::score::{self, Check};

const PROCESSES_AT_ONCE: usize = 2;

/// Each job with its checks, in the order given.
pub(crate) fn run_all(jobs: Vec<Job>, device: DeviceChoice) -> Vec<(Job, Vec<Check>)> {
    let mut results: Vec<_> = jobs.into_iter().map(|job| (job, Vec::new())).collect();
    let queue = Mutex::new(results.iter_mut());
    let next = || queue.lock().ok()?.next();
    thread::scope(|scope| {
        for _ in 0..PROCESSES_AT_ONCE {
            scope.spawn(|| {
                while let Some((job, checks)) = next() {
                    *checks = run_one(job, device)
                        .unwrap_or_else(|failure| score::failed(job, &failure.to_string()));
                }
            });
        }
    });
    results
}

fn run_one(job: &Job, device: DeviceChoice) -> Result<Vec<Check>, Failure> {
    let output = Command::new(env::current_exe()?)
        .args(["--show", job.case.name, "--checks", "--seed", &job.seed.to_string()])
        .args(["--device", &device.to_string()])
        .args(job.variant.flag())
        .output()?;
    if !output.status.success() {
        let errors = String::from_utf8_lossy(&output.stderr);
        return Err(format!("{}: {}", output.status, errors.lines().last().unwrap_or("")).into());
    }
    Ok(serde_json::from_slice(&output.stdout)?)
}
