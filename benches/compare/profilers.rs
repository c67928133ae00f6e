//! The top answer of each heap profiler: the user's innermost line in the stack that leaks most.

use std::path::Path;
use std::process::Command;

use serde_json::Value;

use crate::support::Result;

/// The `file:line` in a frame's text, if that is in the benchmark's own loop or model.
fn users_line(frame: &str) -> Option<String> {
    let folders = ["support/work", "trainer/src/", "src/models/"];
    let place = frame
        .split([' ', '(', ')'])
        .find(|word| folders.iter().any(|folder| word.contains(folder)))?;
    let mut parts = place.rsplit('/').next()?.split(':');
    Some(format!("{}:{}", parts.next()?, parts.next()?))
}

pub(crate) fn dhat(file: &Path) -> Result<Option<String>> {
    let profile: Value = serde_json::from_slice(&std::fs::read(file)?)?;
    let stacks = profile["pps"].as_array().ok_or("dhat's file has no stacks")?;
    let bytes_at_end = |stack: &&Value| stack["eb"].as_u64();
    let top = stacks.iter().max_by_key(bytes_at_end).and_then(|stack| stack["fs"].as_array());
    let frames = top.into_iter().flatten().filter_map(Value::as_u64);
    Ok(frames.filter_map(|frame| profile["ftbl"][frame as usize].as_str()).find_map(users_line))
}

pub(crate) fn heaptrack(file: &Path) -> Result<Option<String>> {
    let printed = Command::new("heaptrack_print")
        .args(["--print-leaks=1", "--print-peaks=0", "--print-allocators=0", "--print-temporary=0"])
        .args(["--merge-backtraces=0", "--peak-limit=1", "--file"])
        .arg(file)
        .output()?;
    if !printed.status.success() {
        return Err(format!("heaptrack_print ended with {}", printed.status).into());
    }
    Ok(String::from_utf8_lossy(&printed.stdout).lines().find_map(users_line))
}
