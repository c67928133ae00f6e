//! Large heaps, long runs and many ranks: `cargo bench --bench scale [-- PART…]`.

mod support;

use std::hint::black_box;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

use leakfinder::{Allocator, LeakFinder, Report, checkpoint};
use support::{Result, cli, judge, run_parts, show, size, time};

#[global_allocator]
static ALLOCATOR: Allocator = Allocator::system();

const MIB: u64 = 1 << 20;
const LEAKING_RANK: &str = "137";

fn main() -> Result {
    if let Ok(rank) = std::env::var("BENCH_RANK") {
        return run_rank(rank == LEAKING_RANK);
    }
    if std::env::var_os("BENCH_LONG").is_some() {
        return long().and_then(|()| support::outcome());
    }
    run_parts(&[("pause", pause), ("long", long_apart), ("ranks", ranks)], &[])
}

/// The memory of records is not given back, so an earlier part's would count as the long run's.
fn long_apart() -> Result {
    let status = Command::new(std::env::current_exe()?).env("BENCH_LONG", "1").status()?;
    if status.success() { Ok(()) } else { Err(format!("the long run ended with {status}").into()) }
}

/// An iteration that costs next to nothing, so that the finder's own work shows.
fn step(history: &mut Vec<Vec<u64>>, leaking: bool) {
    let batch = black_box(vec![1u64; 256]);
    checkpoint!("load", rows = batch.len());
    let output = black_box(batch.clone());
    checkpoint!("forward");
    if leaking {
        history.push(output);
    }
    checkpoint!("log");
}

fn blamed_step(report: &Report) -> &str {
    report.leaks().first().and_then(|leak| leak.step.as_deref()).unwrap_or("none")
}

fn pause() -> Result {
    const BLOCKS: usize = 5_000_000;
    let finder = LeakFinder::new();
    // Each block holds a pointer, so that a scan can skip none.
    let ballast: Vec<_> = (0..BLOCKS / 2).map(|index| Box::new(Box::new(index))).collect();
    let (mut history, mut longest, mut last) = (Vec::new(), 0.0, Instant::now());
    for _ in finder.watch(0..400) {
        step(&mut history, true);
        longest = last.elapsed().as_secs_f64().max(longest);
        last = Instant::now();
    }
    let report = finder.finish();
    judge(
        "5 million live blocks",
        format!("longest pause {}", time(longest)),
        "under 1 s",
        longest < 1.0,
    );
    show("finish()", time(last.elapsed().as_secs_f64()));
    judge("step named", blamed_step(&report), "log", blamed_step(&report) == "log");
    report.findings().notes.iter().for_each(|note| show("note", note));
    black_box(ballast);
    Ok(())
}

fn long() -> Result {
    const ITERATIONS: u64 = 10_000_000;
    const ONSET: u64 = 9_900_000;
    let folder = tempfile::tempdir()?;
    let (file, largest) = (folder.path().join("run.jsonl"), folder.path().join("largest.jsonl"));
    let finder = LeakFinder::builder().record_to(&file).build();
    let own = |report: &Report| report.findings().gauges.as_ref().and_then(|gauges| gauges.own);
    let (mut history, mut most_own, mut most_on_disk, start) =
        (Vec::new(), None, 0, Instant::now());
    for iteration in finder.watch(0..ITERATIONS) {
        step(&mut history, iteration >= ONSET);
        if iteration % 500_000 == 499_999 {
            most_own = most_own.max(own(&finder.report()));
        }
        if iteration % 10_000 == 9_999 && file.metadata()?.len() > most_on_disk {
            // A link, unlike a copy, is free, and goes on growing until the file is replaced.
            std::fs::remove_file(&largest).ok();
            std::fs::hard_link(&file, &largest)?;
            most_on_disk = largest.metadata()?.len();
        }
    }
    let report = finder.finish();
    show(
        "10 million iterations",
        format!("{} each", time(start.elapsed().as_secs_f64() / ITERATIONS as f64)),
    );

    let own = most_own.max(own(&report)).ok_or("the finder did not measure its own memory")?;
    judge("the finder's own memory", size(own), "under 32 MiB", own < 32 * MIB);
    let on_disk = largest.metadata()?.len();
    judge("the file at its largest", size(on_disk), "under 64 MiB", on_disk < 64 * MIB);
    let onset = report.leaks().first().map_or("never".into(), |leak| leak.onset.to_string());
    let found = format!("in {}, from {onset}", blamed_step(&report));
    judge("a late leak", found, format!("in log, from {ONSET}"), blamed_step(&report) == "log");
    let (read, seconds) = cli::report(&largest)?;
    let figure = format!("{} for {} iterations", time(seconds), read["iterations"]);
    judge("`report` on the largest file", figure, "under 2 s", seconds < 2.0);
    Ok(())
}

fn ranks() -> Result {
    let folder = tempfile::tempdir()?;
    (0..256).try_for_each(|rank: u32| record_rank(&rank.to_string(), folder.path()))?;
    let (report, seconds) = cli::report(folder.path())?;
    let files = std::fs::read_dir(&folder)?.map(|file| Ok(file?.metadata()?.len()));
    let figure = format!("{} for {}", time(seconds), size(files.sum::<Result<u64>>()?));
    judge("256 ranks of 10,000 iterations", figure, "under 10 s", seconds < 10.0);
    let named = report["leaks"][0]["rank"].to_string();
    judge("the rank named", &named, LEAKING_RANK, named == LEAKING_RANK);
    Ok(())
}

fn record_rank(rank: &str, folder: &Path) -> Result {
    let mut command = Command::new(std::env::current_exe()?);
    command.env("BENCH_RANK", rank).env("RANK", rank).env("LEAKFINDER_OUT", folder);
    match command.stderr(Stdio::null()).status()? {
        status if status.success() => Ok(()),
        status => Err(format!("rank {rank} ended with {status}").into()),
    }
}

fn run_rank(leaking: bool) -> Result {
    let (finder, mut history) = (LeakFinder::new(), Vec::new());
    finder.watch(0..10_000).for_each(|_| step(&mut history, leaking));
    drop(finder.finish());
    Ok(())
}
