//! Runs an example on a device, and judges its report.

use std::process::Command;

use serde_json::Value;

use crate::{Result, ensure, expect, is_on_device};

fn run(command: &[&str]) -> Result<Value> {
    let (program, arguments) = command.split_first().ok_or("no example was named")?;
    let output = Command::new(program).args(arguments).arg("--json").output()?;
    let said = String::from_utf8_lossy(&output.stderr);
    ensure(output.status.success(), format_args!("it ended with {}: {said}", output.status))?;
    let report: Value = serde_json::from_slice(&output.stdout)?;
    println!("{} after {} iterations", report["verdict"], report["iterations"]);
    for leak in report["leaks"].as_array().into_iter().flatten() {
        let [memory, rate, step, kind, at] =
            ["memory", "bytes_per_iteration", "step", "kind", "kept_at"].map(|key| &leak[key]);
        println!(
            "{memory}: {rate} B per iteration in {step}, {kind} at {}:{}",
            at["file"], at["line"]
        );
    }
    for note in report["notes"].as_array().into_iter().flatten() {
        println!("note: {note}");
    }
    Ok(report)
}

/// It must leak on a device, at a line of an example or of its model.
pub(crate) fn leaks(command: &[&str]) -> Result {
    let report = run(command)?;
    let mut leaks = report["leaks"].as_array().into_iter().flatten();
    let leak = leaks.find(|leak| is_on_device(leak)).ok_or("no leak on a device was found")?;
    let file = leak["kept_at"]["file"].as_str().unwrap_or_default();
    ensure(
        file.starts_with("examples/") || file.starts_with("crates/trainer/"),
        "the line named is not the example's",
    )
}

pub(crate) fn is_clean(command: &[&str]) -> Result {
    expect(&run(command)?, "/verdict", "no_leak")
}

/// Built without leakfinder's `cuda` feature, it must not be cleared, and must learn what to add.
pub(crate) fn lacks_feature(command: &[&str]) -> Result {
    let report = run(command)?;
    expect(&report, "/verdict", "inconclusive")?;
    let reason = report["reason"].as_str().unwrap_or_default();
    println!("{reason}");
    ensure(reason.contains("feature") && reason.contains("cuda"), "the feature is not named")
}
