//! Runs each seed in a process of its own, and counts.

use std::ops::Range;
use std::process::Command;

use leakfinder::{Follows, Leak};
use rand::SeedableRng;
use rand::rngs::SmallRng;
use serde::{Deserialize, Serialize};

use crate::plan::Plan;
use crate::server::{self, Truth};
use crate::support::{Result, in_parallel, judge, outcome, show};

pub(crate) const SEED: &str = "BENCH_SEED";
/// Servers mostly wait, so each core can run this many at once.
const SERVERS_PER_CORE: usize = 5;

#[derive(Serialize, Deserialize)]
struct Outcome {
    description: String,
    verdict: String,
    /// `None` for a clean server.
    found: Option<Found>,
    has_warned: bool,
}

/// How a report compares with the planted leak.
#[derive(Serialize, Deserialize)]
struct Found {
    is_rightly_cleared: bool,
    has_line: bool,
    /// True if the line is where the collection was reserved, and not where it is filled.
    is_reservation: bool,
    blames_nothing_else: bool,
    /// The reported rate over the true one.
    rate: Option<f64>,
    /// `None` if the report does not say what the leak follows.
    follows_rightly: Option<bool>,
}

/// Runs one server in this process, and prints its outcome and its report.
pub(crate) fn run_here(seed: u64) -> Result {
    let mut rng = SmallRng::seed_from_u64(seed);
    let plan = Plan::new(&mut rng);
    let description = format!("{plan:?}");
    let (report, truth) = server::run(plan, &mut rng)?;
    let verdict = report.verdict().to_string();
    let found = truth.map(|truth| {
        let could_hide = report.findings().could_hide.unwrap_or(0) as f64;
        let leak = report.leaks().first().filter(|leak| is_planted(leak, &truth));
        Found {
            is_rightly_cleared: verdict != "no_leak" || could_hide >= truth.per_request,
            has_line: leak.is_some(),
            is_reservation: leak.is_some_and(|leak| leak.reserved),
            blames_nothing_else: report.leaks().iter().all(|leak| is_planted(leak, &truth)),
            rate: leak.map(|leak| match truth.per_second {
                Some(rate) => leak.bytes_per_second.unwrap_or(0) as f64 / rate,
                None => leak.bytes_per_iteration as f64 / truth.per_request,
            }),
            follows_rightly: leak
                .and_then(|leak| leak.follows)
                .map(|follows| (follows == Follows::Clock) == truth.per_second.is_some()),
        }
    });
    let outcome = Outcome { description, verdict, found, has_warned: false };
    println!("{}\n{report}", serde_json::to_string(&outcome)?);
    Ok(())
}

fn is_planted(leak: &Leak, truth: &Truth) -> bool {
    // A reserved holder is made on the line before its store, which allocates nothing.
    let is_line = |line: u32| line + u32::from(leak.reserved) == truth.line;
    leak.kept_at.as_ref().is_some_and(|at| at.file.ends_with(truth.file) && is_line(at.line))
}

fn run_apart(seed: u64) -> Result<(u64, Outcome)> {
    let output = Command::new(std::env::current_exe()?).env(SEED, seed.to_string()).output()?;
    let printed = String::from_utf8(output.stdout)?;
    let line = printed.lines().next().filter(|_| output.status.success());
    let line = line.ok_or_else(|| format!("seed {seed} ended with {}", output.status))?;
    let has_warned = String::from_utf8_lossy(&output.stderr).contains("leakfinder: warning:");
    Ok((seed, Outcome { has_warned, ..serde_json::from_str(line)? }))
}

/// What is counted, whether a server is right in that if it applies, and the share that must be.
type Measure = (&'static str, fn(&Outcome) -> Option<bool>, Option<f64>);

const MEASURES: [Measure; 9] = [
    (
        "no leak over could_hide cleared",
        |run| Some(run.found.as_ref()?.is_rightly_cleared),
        Some(1.0),
    ),
    ("leaks found", |run| run.found.as_ref().map(|_| run.verdict == "leak"), None),
    ("line", |run| Some(run.found.as_ref()?.has_line), Some(0.97)),
    ("rate within 10%", |run| Some((run.found.as_ref()?.rate? - 1.0).abs() <= 0.1), Some(1.0)),
    ("nothing else blamed", blames_nothing_else, None),
    ("what it follows is right", |run| run.found.as_ref()?.follows_rightly, None),
    (
        "clean servers not called a leak",
        |run| run.found.is_none().then(|| run.verdict != "leak"),
        Some(0.995),
    ),
    (
        "clean servers not warned of",
        |run| run.found.is_none().then_some(!run.has_warned),
        Some(0.95),
    ),
    ("not inconclusive", |run| Some(run.verdict != "inconclusive"), None),
];

fn blames_nothing_else(run: &Outcome) -> Option<bool> {
    run.found.as_ref().filter(|found| found.has_line).map(|found| found.blames_nothing_else)
}

/// Prints the score and each miss, and fails if a target is missed.
pub(crate) fn score(seeds: Range<u64>) -> Result {
    let threads = SERVERS_PER_CORE * std::thread::available_parallelism()?.get();
    let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build()?;
    let runs = pool.install(|| in_parallel(seeds, run_apart))?;
    for (name, is_right, target) in MEASURES {
        let counted: Vec<_> = runs.iter().filter_map(|(_, run)| is_right(run)).collect();
        let right = counted.iter().filter(|&&is_right| is_right).count();
        let figure = format!("{right} of {}", counted.len());
        let Some(target) = target else {
            show(name, figure);
            continue;
        };
        let is_met = right as f64 >= target * counted.len() as f64 && !counted.is_empty();
        judge(name, figure, format!("{}%", 100.0 * target), is_met);
    }
    let found = runs.iter().filter_map(|(_, run)| run.found.as_ref());
    show("lines that only reserve", found.filter(|found| found.is_reservation).count());
    for (seed, run) in &runs {
        if let Some((name, ..)) = MEASURES.iter().find(|measure| measure.1(run) == Some(false)) {
            let rate = run.found.as_ref().and_then(|found| found.rate);
            let rate = rate.map(|rate| format!(" at {rate:.2}× the rate")).unwrap_or_default();
            println!("{SEED}={seed} misses `{name}`: {}{rate}; {}", run.verdict, run.description);
        }
    }
    outcome()
}
