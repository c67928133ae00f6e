//! Runs the user's command to its end.

#[cfg(unix)]
mod family;
mod mailbox;
mod mode;
#[cfg(unix)]
mod unix;

use std::path::Path;
use std::process::{Command, ExitStatus};
use std::{fmt, io};

use anyhow::Context;

pub(crate) use self::mailbox::Mailbox;
pub(crate) use self::mode::Mode;
#[cfg(unix)]
use self::unix::{describe_signal, run_to_end};
use crate::args::CommandArgs;

/// How the command ended. It displays as a clause: "`train` exited with status 1".
#[derive(Debug)]
pub(crate) struct End {
    program: String,
    status: ExitStatus,
    /// Whether this process was told to stop, as by Ctrl-C.
    pub(crate) interrupted: bool,
}

impl End {
    pub(crate) fn succeeded(&self) -> bool {
        self.status.success()
    }
}

impl fmt::Display for End {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.status.code() {
            Some(code) => write!(f, "`{}` exited with status {code}", self.program),
            None => write!(
                f,
                "`{}` was killed by {}",
                self.program,
                describe_signal(self.status, self.interrupted)
            ),
        }
    }
}

/// Runs the command so that it records into `folder`, and calls `tick` often while it runs.
///
/// The command's finders are also told of the folders in `mailbox`, if there is one.
pub(crate) fn supervise(
    args: &CommandArgs,
    folder: &Path,
    mailbox: Option<&Mailbox>,
    mode: Mode,
    tick: impl FnMut(),
) -> anyhow::Result<End> {
    let (program, arguments) = args.command.split_first().context("no command was given")?;
    let mut command = Command::new(program);
    // The trailing slash marks it as a folder also on a node where it does not exist yet.
    command.args(arguments).env("LEAKFINDER_OUT", folder.join(""));
    if let Some(mailbox) = mailbox {
        command
            .env("LEAKFINDER_BINARIES", mailbox.binaries())
            .env("LEAKFINDER_SHOWN", mailbox.shown());
    }
    match mode {
        Mode::Record => command.env_remove("LEAKFINDER_BISECT"),
        Mode::Bisect => command.env("LEAKFINDER_BISECT", "1"),
    };
    if args.json {
        command.stdout(io::stderr());
    }
    let program = program.to_string_lossy().into_owned();
    let (status, interrupted) =
        run_to_end(&mut command, mode, tick).with_context(|| format!("cannot run `{program}`"))?;
    Ok(End { program, status, interrupted })
}

/// Without signals, the console ends the command along with this process.
#[cfg(not(unix))]
fn run_to_end(
    command: &mut Command,
    _mode: Mode,
    mut tick: impl FnMut(),
) -> io::Result<(ExitStatus, bool)> {
    let mut child = command.spawn()?;
    loop {
        if let Some(status) = child.try_wait()? {
            return Ok((status, false));
        }
        tick();
        std::thread::sleep(mode::POLL_INTERVAL);
    }
}

#[cfg(not(unix))]
fn describe_signal(_status: ExitStatus, _interrupted: bool) -> &'static str {
    "the system"
}
