//! What the programs share: their one option, their model files, and the check of their answer.
//!
//! Each program misuses a published crate, unless it is run with `--fixed`. The line that the report
//! should name ends in the comment `// the fault`.

use std::path::PathBuf;

use leakfinder::{Leak, Report, Verdict};

/// The result of a program's `main`.
pub type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// English text for the programs that tokenize.
pub const TEXT: &str = include_str!("../../../../LICENSE-APACHE");

/// True in the clean run.
pub fn is_fixed() -> bool {
    std::env::args().any(|argument| argument == "--fixed")
}

/// A file that `run.sh` has downloaded, such as `google-t5/t5-small/config.json`.
pub fn model_file(name: &str) -> PathBuf {
    PathBuf::from(std::env::var_os("MODELS").unwrap_or_default()).join(name)
}

/// Prints the report, and fails unless it has the right answer.
///
/// The clean run must be `no_leak`. The other must be `leak`, with every leak at the marked line.
/// If the keeper is in a dependency, `inside` has the lines there that the largest leak may name.
pub fn check(report: &Report, inside: &[&str]) -> Result {
    println!("{report}");
    let expected = if is_fixed() { Verdict::NoLeak } else { Verdict::Leak };
    if report.verdict() != expected {
        return Err(format!("the verdict is {}, not {expected}", report.verdict()).into());
    }
    if let Some(leak) = report.leaks().iter().find(|leak| !is_at_the_fault(leak)) {
        return Err(format!("a leak is not at the marked line, but at {:?}", leak.kept_at).into());
    }
    let Some(largest) = report.leaks().first() else { return Ok(()) };
    let places = largest.inside.iter().filter_map(|call| call.at.as_ref());
    let places: Vec<_> = places.map(|at| format!("{}:{}", at.file, at.line)).collect();
    if !inside.is_empty() && !inside.iter().any(|line| places.iter().any(|place| place == line)) {
        return Err(format!("the lines inside are {places:?}, with none of {inside:?}").into());
    }
    Ok(())
}

fn is_at_the_fault(leak: &Leak) -> bool {
    let Some(at) = &leak.kept_at else { return false };
    let source = std::fs::read_to_string(&at.file).unwrap_or_default();
    source.lines().nth(at.line as usize - 1).is_some_and(|line| line.ends_with("// the fault"))
}
