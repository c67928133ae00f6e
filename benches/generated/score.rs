//! Runs each seed in a process of its own, and counts.

use std::ops::Range;
use std::process::Command;

use super::program::{self, Outcome};
use crate::support::{Result, in_parallel, judge, outcome, show};

const SEED: &str = "BENCH_SEED";

/// Runs the one loop that this process was started for, if any.
pub(crate) fn serve() -> Option<Result> {
    let run = |seed: String| {
        let (outcome, report) = program::run(seed.parse()?);
        println!("{}\n{report}", serde_json::to_string(&outcome)?);
        Ok(())
    };
    std::env::var(SEED).ok().map(run)
}

fn run_apart(seed: u64) -> Result<(u64, Outcome)> {
    let output = Command::new(std::env::current_exe()?).env(SEED, seed.to_string()).output()?;
    let printed = String::from_utf8(output.stdout)?;
    let line = printed.lines().next().filter(|_| output.status.success());
    let line = line.ok_or_else(|| format!("seed {seed} ended with {}", output.status))?;
    Ok((seed, serde_json::from_str(line)?))
}

/// What is counted, whether a loop is right in that if it applies, and the share that must be.
type Measure = (&'static str, fn(&Outcome) -> Option<bool>, f64);

const MEASURES: [Measure; 7] = [
    ("leaks found", |run| run.planted.map(|_| run.verdict == "leak"), 0.98),
    ("line", |run| run.planted.map(|_| run.answers.first().is_some_and(|a| a.0)), 0.97),
    (
        "nothing else blamed",
        |run| Some(run.answers.iter().all(|a| a.0)).filter(|_| has_line(run)),
        0.0,
    ),
    ("high confidence is right", is_rightly_sure, 0.99),
    ("no leak over could_hide cleared", is_rightly_cleared, 1.0),
    (
        "clean loops not called a leak",
        |run| run.planted.is_none().then(|| run.verdict != "leak"),
        0.999,
    ),
    ("not inconclusive", |run| Some(run.verdict != "inconclusive"), 0.97),
];

fn has_line(run: &Outcome) -> bool {
    run.answers.iter().any(|answer| answer.0)
}

fn is_rightly_sure(run: &Outcome) -> Option<bool> {
    run.answers.iter().filter(|answer| answer.1).map(|answer| answer.0).reduce(|a, b| a && b)
}

fn is_rightly_cleared(run: &Outcome) -> Option<bool> {
    run.planted.map(|rate| run.verdict != "no_leak" || run.could_hide >= Some(rate))
}

/// Prints the score and each miss, and fails if a target is missed.
pub(crate) fn score(seeds: Range<u64>) -> Result {
    let runs = in_parallel(seeds, run_apart)?;
    for (name, is_right, target) in MEASURES {
        let counted: Vec<_> = runs.iter().filter_map(|(_, run)| is_right(run)).collect();
        let right = counted.iter().filter(|&&is_right| is_right).count();
        let figure = format!("{right} of {}", counted.len());
        let is_met = right as f64 >= target * counted.len() as f64 && !counted.is_empty();
        match target {
            0.0 => show(name, figure),
            _ => judge(name, figure, format!("{}%", 100.0 * target), is_met),
        }
    }
    for (seed, run) in &runs {
        let missed = MEASURES.iter().filter(|measure| measure.1(run) == Some(false));
        let missed = Vec::from_iter(missed.map(|measure| measure.0)).join("`, `");
        if !missed.is_empty() {
            println!("{SEED}={seed} misses `{missed}`: {}; {}", run.verdict, run.description);
        }
    }
    outcome()
}
