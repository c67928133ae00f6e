//! Forwards signals to the command.
//!
//! The command stays in this process's group, so that it can read the terminal and job control
//! works. The terminal's Ctrl-C therefore reaches it by itself, and is not sent a second time.

use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};
use std::{fs, io, thread};

use signal_hook::consts::{SIGHUP, SIGINT, SIGKILL, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
use signal_hook::flag;
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithOrigin;
use signal_hook::low_level::siginfo::Origin;
use signal_hook::low_level::signal_name;

use super::family::Family;
use super::mode::{Mode, POLL_INTERVAL};
use crate::output;

/// How long a search may take to stop.
const BISECT_GRACE: Duration = Duration::from_secs(2);
/// How long the processes that an interrupted command leaves behind may take to stop.
const ORPHAN_GRACE: Duration = Duration::from_secs(30);
/// A command that ignores Ctrl-C is killed once it has been pressed this many times.
const INTERRUPTS_TO_KILL: u32 = 3;

/// Returns the command's status, and whether this process was told to stop.
pub(super) fn run_to_end(
    command: &mut Command,
    mode: Mode,
    tick: impl FnMut(),
) -> io::Result<(ExitStatus, bool)> {
    let end = forward_signals(command, mode, tick)?;
    // The handlers stay installed, so this process would ignore Ctrl-C while it waits for a reader
    // of its report. Restore the default action, unless it was already told to stop: then a second
    // Ctrl-C would cost the report.
    let (_, interrupted) = end;
    for signal in [SIGINT, SIGQUIT, SIGTERM] {
        flag::register_conditional_default(signal, Arc::new(AtomicBool::new(!interrupted)))?;
    }
    Ok(end)
}

fn forward_signals(
    command: &mut Command,
    mode: Mode,
    mut tick: impl FnMut(),
) -> io::Result<(ExitStatus, bool)> {
    let mut signals = SignalsInfo::<WithOrigin>::new([SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2])?;
    // A handler would undo `nohup`, for the command too.
    if !is_ignored(SIGHUP) {
        signals.add_signal(SIGHUP)?;
    }
    let mut family = Family::spawn(command)?;
    let (mut interrupted, mut interrupts, mut deadline) = (false, 0, None);
    loop {
        // Reap before reading the signals: if a Ctrl-C has ended the command, it is then sure to be
        // pending for this process too.
        let status = family.reap()?;
        for origin in signals.pending() {
            interrupted |= forward(&origin, &family);
            interrupts += u32::from(origin.signal == SIGINT);
        }
        if let Some(status) = status
            && (!interrupted || family.is_gone())
        {
            return Ok((status, interrupted));
        }
        if interrupted && deadline.is_none() {
            if mode == Mode::Bisect {
                deadline = Some(Instant::now() + BISECT_GRACE);
            } else if status.is_some() {
                let seconds = ORPHAN_GRACE.as_secs();
                output::say(format_args!("giving the command's processes {seconds} s to stop"));
                deadline = Some(Instant::now() + ORPHAN_GRACE);
            }
        }
        if interrupts >= INTERRUPTS_TO_KILL || deadline.is_some_and(|end| Instant::now() >= end) {
            family.signal_all(SIGKILL);
            // Only the command is waited for, since we may lack the right to kill its descendants.
            if let Some(status) = status {
                return Ok((status, true));
            }
        }
        tick();
        thread::sleep(POLL_INTERVAL);
    }
}

/// Passes a signal on, and returns whether it asks for a stop.
fn forward(origin: &Origin, family: &Family) -> bool {
    let from_terminal = origin.process.is_none() && matches!(origin.signal, SIGINT | SIGQUIT);
    let asks_for_stop = !matches!(origin.signal, SIGUSR1 | SIGUSR2);
    if !asks_for_stop {
        family.signal_child(origin.signal);
    } else if !from_terminal {
        // Signal the descendants too, since a wrapper script would not pass the signal on.
        family.signal_all(origin.signal);
    }
    asks_for_stop
}

fn is_ignored(signal: i32) -> bool {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    let mask = mask.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok());
    mask.is_some_and(|mask| mask & (1 << (signal - 1)) != 0)
}

pub(super) fn describe_signal(status: ExitStatus, interrupted: bool) -> String {
    let signal = status.signal().unwrap_or_default();
    let name = signal_name(signal).unwrap_or("unnamed");
    if signal == SIGKILL && !interrupted {
        format!("{name} (signal {signal}), as happens when memory runs out")
    } else {
        format!("{name} (signal {signal})")
    }
}
