//! Runs a fault at a size that is fatal within a few iterations, and reads what it leaves behind.

use std::env;
use std::error::Error;
use std::path::Path;
use std::process::Command;

use serde_json::Value;
use trainer::DeviceChoice;

use crate::answer::MARK;
use crate::job::{Job, Variant};
use crate::score::{Check, Measure};

const MIB: u64 = 1 << 20;
/// What the process takes beside its heap, under `ulimit -d`.
const OVERHEAD: u64 = 48 * MIB;
/// More iterations than any cap leaves room for.
const UNTIL_IT_DIES: usize = 19;

/// One run under `leakfinder run`.
struct Outcome {
    report: Value,
    right_lines: Vec<String>,
}

/// How a job scores when it ends after 4 iterations, by a failed allocation, and by SIGKILL.
pub(crate) fn checks(job: &Job, device: DeviceChoice, command: &Path) -> Vec<Check> {
    let run = |iterations, killed, cap| {
        let job = Job { large: Some((iterations, killed)), ..*job };
        Outcome::of(&job, device, command, cap).unwrap_or_else(|error| Outcome {
            report: error.to_string().into(),
            right_lines: Vec::new(),
        })
    };
    let (short, extra) = (run(4, false, None), job.seed % 3);
    if job.variant == Variant::Fixed {
        return [short, run(3 + extra as usize, true, None)].iter().map(Outcome::spares).collect();
    }
    // The seed decides how many more iterations fit.
    let rate = short.leak(device)["bytes_per_iteration"].as_u64().unwrap_or(0);
    let failed = run(UNTIL_IT_DIES, false, Some(short.peak() + extra * rate));
    let mut at_failure = failed.names_the_line(Measure::LineAtFailure, device);
    if failed.report["out_of_memory"]["filled_by"] != "leak" {
        at_failure.miss =
            Some(format!("filled by {}", failed.report["out_of_memory"]["filled_by"]));
    }
    vec![
        Check::new(Measure::LargeEnough, rate >= 50 * MIB, format!("{} MiB", rate / MIB)),
        short.names_the_line(Measure::LineAfterFour, device),
        at_failure,
        run(3 + extra as usize, true, None).names_the_line(Measure::LineAfterKill, device),
    ]
}

impl Outcome {
    fn of(
        job: &Job,
        device: DeviceChoice,
        command: &Path,
        cap: Option<u64>,
    ) -> Result<Self, Box<dyn Error>> {
        let limit = match (cap, device) {
            (None, _) => String::new(),
            (Some(cap), DeviceChoice::Cpu) => format!("ulimit -d {};", (cap + OVERHEAD) / 1024),
            (Some(cap), _) => format!("export STAND_IN_MEMORY={cap};"),
        };
        let folder = tempfile::tempdir()?;
        let output = Command::new(command)
            .args(["run", "--json", "--out"])
            .arg(folder.path())
            .args(["--", "sh", "-c"])
            .arg(format!("ulimit -c 0; {limit} exec \"$0\" --device {device} --show {job}"))
            .arg(env::current_exe()?)
            .output()?;
        let errors = String::from_utf8_lossy(&output.stderr);
        let right_lines = errors.lines().filter_map(|line| line.strip_prefix(MARK)).map(Into::into);
        Ok(Self {
            report: serde_json::from_slice(&output.stdout)?,
            right_lines: right_lines.collect(),
        })
    }

    /// The largest leak of the memory that tensors are in.
    fn leak(&self, device: DeviceChoice) -> &Value {
        let mut leaks = self.report["leaks"].as_array().into_iter().flatten();
        let on_host = matches!(device, DeviceChoice::Cpu);
        leaks.find(|leak| (leak["memory"] == "heap") == on_host).unwrap_or(&Value::Null)
    }

    fn peak(&self) -> u64 {
        let steps = self.report["steps"].as_array().into_iter().flatten();
        steps.filter_map(|step| step["peak"].as_u64()).max().unwrap_or(0)
    }

    fn names_the_line(&self, measure: Measure, device: DeviceChoice) -> Check {
        let at = &self.leak(device)["kept_at"];
        let line = format!("{}:{}", at["file"].as_str().unwrap_or("no file"), at["line"]);
        let miss =
            format!("expected {:?}, got {}: {line}", self.right_lines, self.report["verdict"]);
        Check::new(measure, self.right_lines.contains(&line), miss)
    }

    fn spares(&self) -> Check {
        let verdict = &self.report["verdict"];
        Check::new(
            Measure::LargeTwinSpared,
            verdict.is_string() && verdict != "leak",
            verdict.to_string(),
        )
    }
}
