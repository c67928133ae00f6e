//! False alarms over many clean runs, and a death for want of memory:
//! `cargo bench --bench soak [-- PART…]`.
//!
//! `BENCH_SEED=N` repeats one clean run and prints its report.

#[path = "../support/mod.rs"]
mod support;

use std::ops::Range;
use std::process::Command;

use leakfinder::{Allocator, LeakFinder, checkpoint};
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use support::shapes::{SHAPES, Sizes};
use support::worker::{self, Job, Worker};
use support::workload::{Model, is_keeper};
use support::{Result, cli, in_parallel, judge, run_parts, show};

#[global_allocator]
static ALLOCATOR: Allocator = Allocator::system();

const CLEAN: Range<u64> = 0..1_000;
/// Seeds whose runs have a leak too. Without them, a finder that sees nothing would do best.
const CONTROLS: Range<u64> = 1_000..1_050;

fn main() -> Result {
    if let Ok(seed) = std::env::var("BENCH_SEED") {
        return run(seed.parse()?);
    }
    worker::serve().unwrap_or_else(|| run_parts(&[("clean", clean), ("death", death)], &[]))
}

/// Watches a mixture of shapes. The first line printed is the verdict, the second the mixture.
fn run(seed: u64) -> Result {
    let mut rng = SmallRng::seed_from_u64(seed);
    let (iterations, count) = (rng.random_range(400..=1_500), rng.random_range(1..=3));
    let mixture: Vec<_> = SHAPES.choose_multiple(&mut rng, count).collect();
    let mut steps: Vec<_> = mixture
        .iter()
        .map(|(name, make)| (*name, make(Sizes::new(rng.random(), iterations))))
        .collect();

    let (finder, mut history) = (LeakFinder::new(), Vec::new());
    for iteration in finder.watch(0..iterations) {
        for (name, step) in &mut steps {
            step(iteration);
            checkpoint!(*name);
        }
        if CONTROLS.contains(&seed) {
            history.push(std::hint::black_box(vec![1u8; 4096]));
        }
    }
    let report = finder.finish();
    let names: Vec<_> = steps.iter().map(|(name, _)| *name).collect();
    println!("{}\n{iterations} iterations of {}\n{report}", report.verdict(), names.join(", "));
    Ok(())
}

struct Run {
    seed: u64,
    verdict: String,
    mixture: String,
    warned: bool,
}

fn run_apart(seed: u64) -> Result<Run> {
    let output =
        Command::new(std::env::current_exe()?).env("BENCH_SEED", seed.to_string()).output()?;
    if !output.status.success() {
        return Err(format!("seed {seed} ended with {}", output.status).into());
    }
    let printed = String::from_utf8(output.stdout)?;
    let line = |index| printed.lines().nth(index).unwrap_or_default().to_owned();
    Ok(Run { seed, verdict: line(0), mixture: line(1), warned: !output.stderr.is_empty() })
}

fn clean() -> Result {
    let runs = in_parallel(CLEAN, run_apart)?;
    let controls = in_parallel(CONTROLS, run_apart)?;
    let count = |runs: &[Run], verdict| runs.iter().filter(|run| run.verdict == verdict).count();
    let of = |part: usize, all: &[Run]| format!("{part} of {}", all.len());

    let (alarms, found) = (count(&runs, "leak"), count(&controls, "leak"));
    judge("false alarms", of(alarms, &runs), "at most 1", alarms <= 1);
    show("inconclusive", of(count(&runs, "inconclusive"), &runs));
    let warned = runs.iter().filter(|run| run.warned).count();
    judge("runs with a live warning", of(warned, &runs), "at most 5%", 20 * warned <= runs.len());
    judge("planted leaks found", of(found, &controls), "all", found == controls.len());
    let not_cleared = runs.iter().filter(|run| run.verdict != "no_leak");
    for run in not_cleared.chain(controls.iter().filter(|run| run.verdict != "leak")) {
        show(&format!("BENCH_SEED={}", run.seed), format!("{}: {}", run.verdict, run.mixture));
    }
    Ok(())
}

fn death() -> Result {
    let folder = tempfile::tempdir()?;
    let output = Some(folder.path().into());
    let job = Job { leaking: true, output, ..Job::bare(Model::TINY).watched() };
    // A resource limit, unlike a cgroup, needs no privilege. `ulimit` counts in KiB.
    let capped = ["sh", "-c", "ulimit -c 0 && ulimit -d 2097152 && exec \"$0\""];
    let mut worker = Worker::spawn_under(&capped, &job)?;
    let last_words = worker.turn(200_000).err().ok_or("the loop outlived its cap")?.to_string();
    show("a leaking loop under 2 GiB", format!("ended with {}", worker.wait()?));
    let failure = last_words.lines().find(|line| line.contains("memory allocation of"));
    show(
        "its last words",
        failure.ok_or_else(|| format!("it died of something else: {last_words}"))?,
    );

    let (report, _) = cli::report(folder.path())?;
    let leak = &report["leaks"][0];
    let file = leak["kept_at"]["file"].as_str().unwrap_or("unknown");
    let place = format!("{file}:{}", leak["kept_at"]["line"]);
    let (verdict, rate) = (&report["verdict"], &leak["bytes_per_iteration"]);
    show(
        "its recording",
        format!("{verdict}, {rate} B in each of {} iterations", report["iterations"]),
    );
    judge("the line named", &place, "the push", is_keeper(&place));
    Ok(())
}
