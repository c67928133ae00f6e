//! leakfinder beside the heap profilers, on clean and leaking loops:
//! `cargo bench --features bench-profilers --bench compare [-- PART…]`.
//!
//! It needs `heaptrack` on the path. Peak memory is the watched process's alone, so it leaves out
//! the two helpers that heaptrack runs beside it.

mod profilers;
#[path = "../support/mod.rs"]
mod support;

use std::time::Instant;

use support::allocator::{Choice, Chosen};
use support::worker::{self, Job, Worker};
use support::workload::{Model, is_keeper};
use support::{Result, median, run_parts, size, time};

#[global_allocator]
static ALLOCATOR: Chosen = Chosen;

const REPEATS: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Tool {
    Bare,
    Leakfinder,
    Dhat,
    Heaptrack,
}

const TOOLS: [Tool; 4] = [Tool::Bare, Tool::Leakfinder, Tool::Dhat, Tool::Heaptrack];

struct Measurement {
    loop_seconds: f64,
    /// With start-up and the writing of the output.
    process_seconds: f64,
    peak_bytes: Option<u64>,
    output_bytes: u64,
    answer: Option<String>,
}

fn main() -> Result {
    worker::serve().unwrap_or_else(|| {
        run_parts(
            &[
                ("tiny", || compare(Model::TINY, 2_000)),
                ("mid", || compare(Model::MID, 500)),
                ("transformer", || compare(Model::TRANSFORMER, 50)),
                ("threads", || compare(Model::TINY_THREADS, 100)),
            ],
            &[],
        )
    })
}

fn compare(model: Model, iterations: u64) -> Result {
    for leaking in [false, true] {
        let job = Job { leaking, ..Job::bare(model) };
        let round = |_| TOOLS.iter().map(|&tool| measure(tool, &job, iterations)).collect();
        let rounds: Vec<Vec<_>> = (0..REPEATS).map(round).collect::<Result<_>>()?;
        let title = if leaking { "leaking" } else { "clean" };
        print_row([title, "iteration", "× bare", "process", "peak", "output", "top answer"]);
        for (index, tool) in TOOLS.iter().enumerate() {
            let over_rounds = |figure: &dyn Fn(&Measurement, &Measurement) -> f64| {
                median(rounds.iter().map(|round| figure(&round[index], &round[0])))
            };
            let first = &rounds[0][index];
            let answer = match &first.answer {
                Some(place) if leaking && is_keeper(place) => {
                    format!("{place}: the line to change")
                }
                Some(place) if leaking => format!("{place}: not the line to change"),
                answer => answer.clone().unwrap_or("none".into()),
            };
            print_row([
                &format!("  {tool:?}").to_lowercase(),
                &time(over_rounds(&|run, _| run.loop_seconds) / iterations as f64),
                &format!("{:.2}", over_rounds(&|run, bare| run.loop_seconds / bare.loop_seconds)),
                &time(over_rounds(&|run, _| run.process_seconds)),
                &first.peak_bytes.map_or("unknown".into(), |bytes| size(bytes).to_string()),
                &size(first.output_bytes).to_string(),
                &answer,
            ]);
        }
    }
    Ok(())
}

fn print_row([tool, iteration, ratio, process, peak, output, answer]: [&str; 7]) {
    println!("  {tool:<13}{iteration:>10}{ratio:>8}{process:>10}{peak:>11}{output:>11}  {answer}");
}

fn measure(tool: Tool, bare: &Job, iterations: u64) -> Result<Measurement> {
    let folder = tempfile::tempdir()?;
    let output = folder.path().join("output.json");
    let with_output = Job { output: Some(output.clone()), ..bare.clone() };
    let start = Instant::now();
    let mut worker = match tool {
        Tool::Bare => Worker::spawn(bare),
        Tool::Leakfinder => Worker::spawn(&with_output.watched()),
        Tool::Dhat => Worker::spawn(&Job { allocator: Choice::DHAT, ..with_output }),
        Tool::Heaptrack => {
            Worker::spawn_under(&["heaptrack", "--output", &output.to_string_lossy()], bare)
        }
    }?;
    let loop_seconds = worker.turn(iterations)?;
    let outcome = worker.finish()?;
    let process_seconds = start.elapsed().as_secs_f64();

    // heaptrack adds an extension of its own.
    let written = std::fs::read_dir(&folder)?.next().transpose()?.map(|entry| entry.path());
    let answer = match (tool, &written) {
        (Tool::Bare, _) => None,
        (_, None) => return Err(format!("{tool:?} wrote no file").into()),
        (Tool::Leakfinder, _) => outcome.kept_at.or(outcome.verdict),
        (Tool::Dhat, Some(file)) => profilers::dhat(file)?,
        (Tool::Heaptrack, Some(file)) => profilers::heaptrack(file)?,
    };
    let output_bytes = written.map(std::fs::metadata).transpose()?.map_or(0, |file| file.len());
    Ok(Measurement {
        loop_seconds,
        process_seconds,
        peak_bytes: outcome.peak_bytes,
        output_bytes,
        answer,
    })
}
