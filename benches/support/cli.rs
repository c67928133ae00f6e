//! `leakfinder report`, run as a user would.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Instant;

use serde_json::Value;

use super::Result;

/// The report on a file or folder, and the seconds that the command took.
pub(crate) fn report(recording: &Path) -> Result<(Value, f64)> {
    let mut command = Command::new(program()?);
    command.args(["report", "--json"]).arg(recording).stderr(Stdio::inherit());
    let start = Instant::now();
    let output = command.output()?;
    let seconds = start.elapsed().as_secs_f64();
    Ok((serde_json::from_slice(&output.stdout)?, seconds))
}

/// The program that `BENCH_CLI` names, or else a fresh release build.
fn program() -> Result<PathBuf> {
    if let Some(program) = std::env::var_os("BENCH_CLI") {
        return Ok(program.into());
    }
    let build = Command::new(env!("CARGO"))
        .args(["build", "--quiet", "--release", "--package=leakfinder-cli"])
        .arg("--message-format=json-render-diagnostics")
        .stderr(Stdio::inherit())
        .output()?;
    let messages = serde_json::Deserializer::from_slice(&build.stdout).into_iter::<Value>();
    let built =
        messages.flatten().find_map(|message| message["executable"].as_str().map(PathBuf::from));
    Ok(built.ok_or("cannot build leakfinder-cli")?)
}
