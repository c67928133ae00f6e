//! Scores leakfinder on real candle loops whose answers are known.

mod answer;
mod case;
mod cases;
mod early;
mod job;
mod net;
mod run;
mod score;
mod scoreboard;
mod workers;

use std::env;
use std::path::PathBuf;
use std::process::{Command, ExitCode};

use pico_args::Arguments;
use trainer::DeviceChoice;

use crate::case::{Case, Truth};
use crate::job::{Job, Variant};
use crate::score::Check;
use crate::scoreboard::Scoreboard;

#[global_allocator]
static ALLOC: leakfinder::Allocator = leakfinder::Allocator::system();

type Failure = Box<dyn std::error::Error>;

const USAGE: &str = "\
corpus [OPTIONS] [FILTER]     score the cases whose names contain FILTER
  --quick                     only a few cases of each kind, with one seed
  --seeds N                   three give each case every pattern of batch sizes [default: 3]
  --early                     run the faults at a size that is fatal within a few iterations
  --command PATH              the `leakfinder` that reads those runs [default: the one beside this]

corpus --show NAME [OPTIONS]  print one run's report
  --fixed | --bisect          run its fixed twin, or search it by cuts
  --seed N                    [default: 0]
  --large N [--killed]        run N iterations at the large size, and then die of SIGKILL
  --checks                    print how the run scores instead, as JSON

Both take:
  --device cpu|cuda|cuda:N    on CUDA, tensor leaks are scored on device memory [default: cpu]
  --json

Exit status: 0 all targets met, 1 a target missed, 2 error.";

fn main() -> ExitCode {
    dispatch(Arguments::from_env()).unwrap_or_else(|failure| {
        eprintln!("error: {failure}");
        ExitCode::from(2)
    })
}

fn dispatch(mut args: Arguments) -> Result<ExitCode, Failure> {
    if args.contains(["-h", "--help"]) {
        println!("{USAGE}");
        return Ok(ExitCode::SUCCESS);
    }
    let device = args.opt_value_from_str("--device")?.unwrap_or(DeviceChoice::Cpu);
    let json = args.contains("--json");
    match args.opt_value_from_str::<_, String>("--show")? {
        Some(name) => show(&name, args, device, json).map(|()| ExitCode::SUCCESS),
        None => score_all(args, device, json),
    }
}

fn reject_the_rest(args: Arguments) -> Result<(), Failure> {
    match args.finish().first() {
        Some(unknown) => Err(format!("unexpected argument {unknown:?}; see --help").into()),
        None => Ok(()),
    }
}

fn show(name: &str, mut args: Arguments, device: DeviceChoice, json: bool) -> Result<(), Failure> {
    let case = cases::all().into_iter().find(|case| case.name == name);
    let case = case.ok_or_else(|| format!("no case is named {name:?}"))?;
    let mut variants = [Variant::Fixed, Variant::Bisected].into_iter();
    let variant = variants.find(|variant| variant.flag().is_some_and(|flag| args.contains(flag)));
    let seed = args.opt_value_from_str("--seed")?.unwrap_or(0);
    let large = args.opt_value_from_str("--large")?.map(|n| (n, args.contains("--killed")));
    let checks = args.contains("--checks");
    reject_the_rest(args)?;

    let job = Job { case, variant: variant.unwrap_or(Variant::Plain), seed, large };
    let device = device.open()?;
    let report = job.report(&device)?;
    if checks {
        let keepers = answer::marked_keepers();
        let checks = score::score(&job, device.location(), &keepers, report.findings());
        println!("{}", serde_json::to_string(&checks)?);
    } else if json {
        println!("{}", report.to_json());
    } else {
        println!("{report}");
    }
    Ok(())
}

fn score_all(mut args: Arguments, device: DeviceChoice, json: bool) -> Result<ExitCode, Failure> {
    let quick = args.contains("--quick");
    let seeds = args.opt_value_from_str("--seeds")?.unwrap_or(if quick { 1 } else { 3 });
    let early = args.contains("--early");
    let beside = env::current_exe()?.with_file_name("leakfinder");
    let command: PathBuf = args.opt_value_from_str("--command")?.unwrap_or(beside);
    let filter: String = args.subcommand()?.unwrap_or_default();
    reject_the_rest(args)?;

    let on_host = device.open()?.is_cpu();
    let mut cases = cases::all();
    cases.retain(|case| case.name.contains(&filter) && (case.is_quick || !quick));
    cases.retain(|case| on_host || matches!(case.truth, Truth::TensorLeak | Truth::LookAlike));
    let mut jobs: Vec<_> = cases.into_iter().flat_map(|case| jobs(case, seeds)).collect();
    jobs.retain(|job| !early || (job.case.large.is_some() && job.variant != Variant::Bisected));
    if early && !command.is_file() {
        let missing = command.display();
        return Err(format!("{missing} is missing; build the package leakfinder-cli too").into());
    }
    if jobs.is_empty() {
        return Err(format!("nothing to run for the filter {filter:?} and {seeds} seeds").into());
    }

    let run = |job: &Job| match early {
        true => early::checks(job, device, &command),
        false => run_apart(job, device).unwrap_or_else(|why| score::failed(job, &why.to_string())),
    };
    let board = Scoreboard::new(&workers::run_all(jobs, run), quick);
    if json {
        println!("{}", serde_json::to_string_pretty(&board)?);
    } else {
        print!("{board}");
    }
    Ok(if board.meets_targets() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn jobs(case: Case, seeds: u64) -> impl Iterator<Item = Job> {
    let twin = (case.truth != Truth::LookAlike).then_some(Variant::Fixed);
    let variants = [Some(Variant::Plain), twin, case.has_cuts.then_some(Variant::Bisected)];
    let with_seeds =
        move |variant| (0..seeds).map(move |seed| Job { case, variant, seed, large: None });
    variants.into_iter().flatten().flat_map(with_seeds)
}

/// Runs a job in a process of its own, so that it sees no other's memory.
fn run_apart(job: &Job, device: DeviceChoice) -> Result<Vec<Check>, Failure> {
    let output = Command::new(env::current_exe()?)
        .args(["--checks", "--device", &device.to_string(), "--show"])
        .args(job.to_string().split(' '))
        .output()?;
    if !output.status.success() {
        let errors = String::from_utf8_lossy(&output.stderr);
        return Err(format!("{}: {}", output.status, errors.lines().last().unwrap_or("")).into());
    }
    Ok(serde_json::from_slice(&output.stdout)?)
}
