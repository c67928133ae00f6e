//! Scores leakfinder on real candle loops whose answers are known.

mod case;
mod cases;
mod job;
mod net;
mod run;
mod score;
mod scoreboard;
mod workers;

use std::process::ExitCode;

use pico_args::Arguments;
use trainer::DeviceChoice;

use crate::case::{Case, Truth};
use crate::job::{Job, Variant};
use crate::scoreboard::Scoreboard;

#[global_allocator]
static ALLOC: leakfinder::Allocator = leakfinder::Allocator::system();

type Failure = Box<dyn std::error::Error>;

const USAGE: &str = "\
corpus [OPTIONS] [FILTER]     score the cases whose names contain FILTER
  --quick                     only a few cases of each kind, with one seed
  --seeds N                   three give each case every pattern of batch sizes [default: 3]

corpus --show NAME [OPTIONS]  print one run's report
  --fixed | --bisect          run its fixed twin, or search it by cuts
  --seed N                    [default: 0]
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
    let checks = args.contains("--checks");
    reject_the_rest(args)?;

    let job = Job { case, variant: variant.unwrap_or(Variant::Plain), seed };
    let device = device.open()?;
    let report = job.report(&device)?;
    if checks {
        let keepers = case::marked_keepers();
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
    let filter: String = args.subcommand()?.unwrap_or_default();
    reject_the_rest(args)?;

    let on_host = device.open()?.is_cpu();
    let mut cases = cases::all();
    cases.retain(|case| case.name.contains(&filter) && (case.is_quick || !quick));
    cases.retain(|case| on_host || matches!(case.truth, Truth::TensorLeak | Truth::LookAlike));
    let jobs: Vec<_> = cases.into_iter().flat_map(|case| jobs(case, seeds)).collect();
    if jobs.is_empty() {
        return Err(format!("nothing to run for the filter {filter:?} and {seeds} seeds").into());
    }

    let board = Scoreboard::new(&workers::run_all(jobs, device));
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
    let with_seeds = move |variant| (0..seeds).map(move |seed| Job { case, variant, seed });
    variants.into_iter().flatten().flat_map(with_seeds)
}
