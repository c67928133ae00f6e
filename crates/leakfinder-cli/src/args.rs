//! The command line.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{Args, Parser, ValueHint};

const EXIT_STATUS: &str = "Exit status: 0 no leak, 1 leak, 2 error, 3 inconclusive.";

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
    Run(CommandArgs),
    /// Prove the leaking step by cutting the command's loop short
    ///
    /// The loop needs cut points, from `#[leakfinder::steps]` or
    /// `checkpoint!("name", cut: continue)`. The command ends when the search does.
    #[command(after_help = EXIT_STATUS)]
    Bisect(CommandArgs),
    /// Report on recordings, finished or still being written
    #[command(after_help = EXIT_STATUS)]
    Report(ReportArgs),
    /// Print a completion script for a shell
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}

#[derive(Debug, Args)]
pub(crate) struct CommandArgs {
    /// Record into this folder instead of a temporary one
    #[arg(long, value_name = "FOLDER", value_hint = ValueHint::DirPath)]
    pub(crate) out: Option<PathBuf>,
    /// Print the report as JSON; the command's own stdout goes to stderr
    #[arg(long)]
    pub(crate) json: bool,
    /// A program that uses a `LeakFinder`, or a launcher of one, with its arguments
    #[arg(required = true, trailing_var_arg = true, value_hint = ValueHint::CommandWithArguments)]
    pub(crate) command: Vec<OsString>,
}

#[derive(Debug, Args)]
pub(crate) struct ReportArgs {
    /// Print the report as JSON
    #[arg(long, group = "format")]
    pub(crate) json: bool,
    /// Write the report as one HTML file that works offline
    #[arg(long, group = "format", value_name = "FILE", value_hint = ValueHint::FilePath)]
    pub(crate) html: Option<PathBuf>,
    /// Write a trace for Perfetto: steps as slices, memory as counters
    #[arg(long, group = "format", value_name = "FILE", value_hint = ValueHint::FilePath)]
    pub(crate) perfetto: Option<PathBuf>,
    /// The program that was recorded, if it had too little memory left to look its lines up
    #[arg(long, value_name = "PATH", value_hint = ValueHint::ExecutablePath)]
    pub(crate) binary: Option<PathBuf>,
    /// Recordings, or folders of them; several are merged as the ranks of one job
    #[arg(required = true, value_name = "FILE_OR_FOLDER", value_hint = ValueHint::AnyPath)]
    pub(crate) paths: Vec<PathBuf>,
}
