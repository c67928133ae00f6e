//! Accuracy on unchanged models of candle-transformers, with small random weights:
//! `cargo bench --features pretrained --bench architectures [-- developed | unseen]`.
//!
//! Each runs clean, with a misuse that leaks, and too large for a limit. The line of a failure is
//! compared with the standard library's backtrace. `BENCH_MODEL=NAME:HOW` runs one and prints its report.

mod child;
mod models;
#[path = "../support/mod.rs"]
mod support;
mod weights;

use std::process::{Command, Output};

use models::{Architecture, DEVELOPED, Size, UNSEEN};
use serde_json::Value;
use support::{Result, aim, judge, run_parts, show};

const MODEL: &str = "BENCH_MODEL";
const LIMIT_KIB: u64 = 400_000;

fn main() -> Result {
    if let Ok(wanted) = std::env::var(MODEL) {
        let (name, how) = wanted.split_once(':').ok_or("BENCH_MODEL must be like llama:clean")?;
        let architecture = DEVELOPED.iter().chain(&UNSEEN).find(|known| known.name == name);
        return child::run(architecture.ok_or("no such model")?, how);
    }
    run_parts(
        &[("developed", || score(&DEVELOPED, false)), ("unseen", || score(&UNSEEN, true))],
        &[],
    )
}

/// What one run in a process of its own has left.
struct Run {
    report: Value,
    has_ended: bool,
    stderr: String,
}

fn run(architecture: &Architecture, how: impl ToString) -> Result<Run> {
    let Output { status, stdout, stderr } = Command::new("sh")
        .args(["-c", &format!(r#"ulimit -S -d {LIMIT_KIB}; exec "$0""#)])
        .arg(std::env::current_exe()?)
        .env(MODEL, format!("{}:{}", architecture.name, how.to_string()))
        .output()?;
    let stderr = String::from_utf8(stderr)?;
    let report =
        serde_json::from_slice(&stdout).map_err(|_| format!("{}: {stderr}", architecture.name))?;
    Ok(Run { report, has_ended: status.success(), stderr })
}

fn is_at(call: &Value, file: &str, line: u32) -> bool {
    call["file"].as_str().is_some_and(|path| path.ends_with(file)) && call["line"] == line
}

fn items(list: &Value) -> impl DoubleEndedIterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// The line that keeps the outputs of a model which has no cache.
fn keeping_line() -> u32 {
    let index = include_str!("child.rs").lines().position(|line| line.ends_with("// the fault"));
    index.map_or(0, |index| index as u32 + 1)
}

/// Whether the report names both lines of the cache as a KV cache, or else the line that keeps the outputs.
fn names_the_misuse(architecture: &Architecture, report: &Value) -> bool {
    let Some((file, lines)) = architecture.cache else {
        return is_at(&report["leaks"][0]["kept_at"], "child.rs", keeping_line());
    };
    lines.into_iter().all(|line| {
        items(&report["leaks"]).any(|leak| {
            let innermost = items(&leak["inside"]).next_back();
            innermost.is_some_and(|call| is_at(&call["at"], file, line))
                && !leak["kv_cache"].is_null()
        })
    })
}

/// Whether the failure's innermost line in candle-transformers is the backtrace's.
fn names_the_failure(run: &Run) -> bool {
    let inside = items(&run.report["out_of_memory"]["inside"]);
    let reported = inside.rev().find(|call| call["package"] == "candle-transformers");
    let mut lines = run.stderr.lines().filter(|line| line.trim_start().starts_with("at "));
    let truth = lines.find(|line| line.contains("/candle-transformers-"));
    reported.zip(truth).is_some_and(|(call, truth)| {
        truth.contains(&format!(
            "{}:{}:",
            call["at"]["file"].as_str().unwrap_or("?"),
            call["at"]["line"]
        ))
    })
}

/// The predicted sizes are a target only for models that the finder has not seen.
fn score(architectures: &[Architecture], is_unseen: bool) -> Result {
    let (mut cleared, mut lines, mut predictions) = (0, 0, 0);
    for architecture in architectures {
        let verdict = run(architecture, "clean")?.report["verdict"].clone();
        let has_leak = names_the_misuse(architecture, &run(architecture, "misused")?.report);
        let (Size::Rows(size) | Size::Length(size)) = architecture.size;
        let fit = run(architecture, size)?.report["peaks"][0]["fit"].clone();
        let largest = fit["largest"].as_f64().map(|largest| largest as usize);
        let fits = largest
            .map(|size| run(architecture, size))
            .transpose()?
            .is_some_and(|run| run.has_ended);
        let too_large = run(architecture, largest.map_or(16 * size, |size| size * 3 / 2))?;
        let has_failure = names_the_failure(&too_large);
        let bound = &too_large.report["peaks"][0]["fit"]["largest"];

        let figures = format!(
            "clean: {verdict}; leak's line: {has_leak}; failure's line: {has_failure}; predicted {largest:?} \
             runs: {fits}; half more dies: {}, and gives the bound {bound}",
            !too_large.has_ended
        );
        show(architecture.name, figures);
        cleared += usize::from(verdict != "leak");
        lines += usize::from(has_leak) + usize::from(has_failure);
        predictions += usize::from(fits && !too_large.has_ended);
    }
    let all = architectures.len();
    judge("clean runs not called a leak", format!("{cleared} of {all}"), "all", cleared == all);
    judge(
        "lines",
        format!("{lines} of {}", 2 * all),
        "95%",
        lines as f64 >= 0.95 * (2 * all) as f64,
    );
    let print = if is_unseen { judge } else { aim };
    print("predicted sizes", format!("{predictions} of {all}"), "all", predictions == all);
    Ok(())
}
