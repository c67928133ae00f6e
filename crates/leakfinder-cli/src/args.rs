//! The command line.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{Args, Parser, ValueHint};

use crate::gates::Gates;

const EXIT_STATUS: &str = "Exit status: 0 no leak, 1 leak or crash, 2 error, 3 inconclusive.";
const DIFF_STATUS: &str = "Exit status: 1 if AFTER has a new leak, one over 10% faster, or a peak over \
    5% higher; else 3 if AFTER is inconclusive; else 0. 2 is an error.";

/// Finds the line that makes a training loop run out of memory.
#[derive(Debug, Parser)]
#[command(name = "leakfinder", version, after_help = EXIT_STATUS)]
pub(crate) struct Cli {
    #[command(subcommand)]
    pub(crate) subcommand: Subcommand,
}

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Subcommand {
    /// Record a command, then report, however the command ends
    #[command(after_help = EXIT_STATUS)]
    Run(RunArgs),
    /// Prove the leaking step by cutting the command's loop short
    ///
    /// The loop needs cut points, from `#[leakfinder::steps]` or
    /// `checkpoint!("name", cut: continue)`. The command ends when the search does.
    #[command(after_help = EXIT_STATUS)]
    Bisect(CommandArgs),
    /// Report on recordings, finished or still being written
    #[command(after_help = EXIT_STATUS)]
    Report(ReportArgs),
    /// Compare two runs: leaks that are new, fixed, faster or slower, and each peak by line
    #[command(after_help = DIFF_STATUS)]
    Diff(DiffArgs),
    /// Follow a running job until it ends; without a terminal, print a line for each change
    #[command(after_help = EXIT_STATUS)]
    Watch {
        /// A recording, or a folder of them
        #[arg(value_name = "FILE_OR_FOLDER", value_hint = ValueHint::AnyPath)]
        path: PathBuf,
    },
    /// Print a completion script for a shell
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}

#[derive(Debug, Args)]
pub(crate) struct RunArgs {
    #[command(flatten)]
    pub(crate) gates: Gates,
    #[command(flatten)]
    pub(crate) command: CommandArgs,
}

#[derive(Debug, Args)]
pub(crate) struct DiffArgs {
    /// Print the comparison as JSON
    #[arg(long)]
    pub(crate) json: bool,
    /// The earlier run: a recording, or a folder of its ranks
    #[arg(value_hint = ValueHint::AnyPath)]
    pub(crate) before: PathBuf,
    /// The later run
    #[arg(value_hint = ValueHint::AnyPath)]
    pub(crate) after: PathBuf,
}

#[derive(Debug, Args)]
pub(crate) struct CommandArgs {
    /// Record into this folder instead of a temporary one
    #[arg(long, value_name = "FOLDER", value_hint = ValueHint::DirPath)]
    pub(crate) out: Option<PathBuf>,
    /// Print the report as JSON; the command's own stdout goes to stderr
    #[arg(long)]
    pub(crate) json: bool,
    /// Print all the evidence too: each step, the peak by call, a plot and the trees' figures
    #[arg(long, conflicts_with = "json")]
    pub(crate) full: bool,
    /// A program that uses a `LeakFinder`, or a launcher of one, with its arguments
    #[arg(required = true, trailing_var_arg = true, value_hint = ValueHint::CommandWithArguments)]
    pub(crate) command: Vec<OsString>,
}

#[derive(Debug, Args)]
pub(crate) struct ReportArgs {
    /// Print the report as JSON
    #[arg(long, group = "format")]
    pub(crate) json: bool,
    /// Print all the evidence too: each step, the peak by call, a plot and the trees' figures
    #[arg(long, group = "format")]
    pub(crate) full: bool,
    /// Write the report as one HTML file that works offline
    #[arg(long, group = "format", value_name = "FILE", value_hint = ValueHint::FilePath)]
    pub(crate) html: Option<PathBuf>,
    /// Write a trace for Perfetto: steps as slices, memory as counters
    #[arg(long, group = "format", value_name = "FILE", value_hint = ValueHint::FilePath)]
    pub(crate) perfetto: Option<PathBuf>,
    /// Write the live memory by stack, as last recorded, as a profile for `go tool pprof`
    #[arg(long, group = "format", value_name = "FILE", value_hint = ValueHint::FilePath)]
    pub(crate) pprof: Option<PathBuf>,
    /// Print the live bytes of each step over the run as CSV, or write them to a file named *.csv
    #[arg(long, group = "format", value_name = "FILE.csv", num_args = 0..=1, value_hint = ValueHint::FilePath)]
    pub(crate) csv: Option<Option<PathBuf>>,
    #[command(flatten)]
    pub(crate) gates: Gates,
    /// The program that was recorded, if it had too little memory left to look its lines up
    #[arg(long, value_name = "PATH", value_hint = ValueHint::ExecutablePath)]
    pub(crate) binary: Option<PathBuf>,
    /// Recordings, or folders of them; several are merged as the ranks of one job
    #[arg(required_unless_present = "csv", value_name = "FILE_OR_FOLDER", value_hint = ValueHint::AnyPath)]
    pub(crate) paths: Vec<PathBuf>,
}
