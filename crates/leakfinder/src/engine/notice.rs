//! What a finder says while the loop runs: as a tracing event, or on stderr if nobody listens.

use std::cell::Cell;
use std::fmt;
use std::io::{self, Write};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use leakfinder_analysis::{Sequel, Usage};
use leakfinder_probe::os::terminal_columns;
use leakfinder_recording::{Flow, Memory, Note};
use leakfinder_report::{Colour, Findings, Layout, Leak, live, terminal};
use tracing::Level;

use crate::low_memory::LowMemory;
use crate::supervisor;

/// What has to wait until the session's lock is released.
pub(crate) enum Notice {
    Event(Event),
    LowMemory(LowMemory),
    #[cfg(feature = "metrics")]
    Metrics(Box<crate::engine::metrics::Figures>),
    /// Write the recording now.
    Save,
    /// An allocation on the host has failed.
    Failure {
        findings: Box<Findings>,
        in_full: bool,
    },
    /// End the process, as `leakfinder bisect` asked.
    Exit(Box<Findings>),
}

pub(crate) enum Event {
    Leak { iteration: u64, leak: Box<Leak>, iterations_left: Option<u64> },
    Slack { iteration: u64, slack: Box<Leak>, iterations_left: Option<u64> },
    Stopped { iteration: u64, memory: Memory, step: Option<String>, sequel: Sequel },
    Progress { iteration: u64, usage: Usage, total: u64 },
    Step { iteration: u64, step: String, flow: Flow, live: i64 },
    Trouble(Note),
}

pub(crate) fn wants_steps() -> bool {
    tracing::event_enabled!(target: "leakfinder::steps", Level::DEBUG)
}

/// Whether a subscriber wrote the latest warning of a leak.
static WARNING_WAS_HEARD: AtomicBool = AtomicBool::new(false);

/// A message that knows whether it was written. That an event is enabled does not say so: a layer
/// without a filter enables every event, and may ignore it.
struct Message {
    text: String,
    was_heard: Cell<bool>,
}

impl Message {
    fn new(text: String) -> Self {
        Self { text, was_heard: Cell::new(false) }
    }
}

impl fmt::Display for Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.was_heard.set(true);
        f.write_str(&self.text)
    }
}

/// Emits a tracing event, and writes its message to stderr if no subscriber took it. Gives whether
/// one did.
macro_rules! tell {
    ($level:expr, $message:expr $(, $($field:tt)+)?) => {{
        let message = Message::new($message);
        tracing::event!(target: "leakfinder", $level, { $($($field)+)? }, "{message}");
        if !message.was_heard.get() {
            say(&message.text);
        }
        message.was_heard.get()
    }};
}

impl Event {
    pub(crate) fn emit(self) {
        match self {
            Self::Leak { iteration, leak, iterations_left } => {
                let was_heard = tell!( Level::WARN, live::warning(&leak, iterations_left),
                    iteration,
                    memory = %leak.memory,
                    bytes_per_iteration = leak.bytes_per_iteration,
                    step = leak.step,
                    kind = %leak.kind,
                    kept_at = leak.kept_at.as_ref().map(tracing::field::display),
                    iterations_left );
                WARNING_WAS_HEARD.store(was_heard, Relaxed);
            }
            Self::Slack { iteration, slack, iterations_left } => {
                tell!(
                    Level::WARN,
                    live::fragmentation(&slack, iterations_left),
                    iteration,
                    memory = %slack.memory,
                    bytes_per_iteration = slack.bytes_per_iteration,
                    total_bytes = slack.total_bytes,
                    iterations_left
                );
            }
            Self::Stopped { iteration, memory, step, sequel } => {
                let message =
                    Message::new(live::stopped(iteration, memory, step.as_deref(), sequel));
                tracing::info!(target: "leakfinder", iteration, %memory, step, "{message}");
                // A subscriber that took the warning, and takes nothing less, wants no stderr.
                if !message.was_heard.get() && !WARNING_WAS_HEARD.load(Relaxed) {
                    say(&message.text);
                }
            }
            Self::Progress { iteration, usage, total } => {
                tell!(
                    Level::INFO,
                    live::progress(iteration, &usage, total),
                    iteration,
                    place = %usage.place,
                    bytes_per_iteration = usage.bytes_per_iteration,
                    total_bytes = total,
                    used = usage.used
                );
            }
            Self::Step { iteration, step, flow, live } => tracing::debug!(
                target: "leakfinder::steps",
                iteration,
                step,
                memory = %flow.memory,
                allocated = flow.allocated,
                delta = flow.delta,
                peak = flow.peak,
                live,
            ),
            Self::Trouble(note) => _ = tell!(Level::WARN, live::trouble(&note)),
        }
    }
}

/// The final findings as events, for a subscriber that wants them.
pub(crate) fn emit_findings(findings: &Findings) {
    let (verdict, iterations) = (findings.verdict, findings.iterations);
    tracing::info!(
        target: "leakfinder::findings",
        %verdict,
        iterations,
        reason = findings.reason,
        could_hide = findings.could_hide,
    );
    let leaks = findings.leaks.iter().map(|leak| (leak, false, None));
    let minor = findings.minor.iter().map(|leak| (leak, true, None));
    let held = findings.held.iter().map(|held| (&held.growth, false, Some(held.pattern)));
    for (leak, minor, held) in leaks.chain(minor).chain(held) {
        // Subscribers count the events of the first target as leaks.
        macro_rules! emit {
            ($target:literal) => {
                tracing::info!(
                    target: $target,
                    minor,
                    pattern = held.map(tracing::field::display),
                    memory = %leak.memory,
                    bytes_per_iteration = leak.bytes_per_iteration,
                    total_bytes = leak.total_bytes,
                    step = leak.step,
                    kind = %leak.kind,
                    kept_at = leak.kept_at.as_ref().map(tracing::field::display),
                    fix = leak.fix,
                )
            };
        }
        if held.is_some() { emit!("leakfinder::held") } else { emit!("leakfinder::findings") }
    }
}

fn say(message: &str) {
    to_stderr(&format!("leakfinder: {message}"));
}

pub(crate) fn report_to_stderr(findings: &Findings) {
    if !supervisor::will_report() {
        to_stderr(&short_report(findings));
    }
}

fn short_report(findings: &Findings) -> String {
    terminal(
        findings,
        Layout { is_full: false, colour: Colour::for_stderr(), columns: terminal_columns() },
    )
}

/// Reports a failed allocation from inside the allocator.
///
/// It does not wait for the lock of stderr. A thread that holds that lock, inside `eprintln!`, may
/// have failed to allocate too, and is then waiting for this thread.
pub(crate) fn failure_to_stderr(findings: &Findings, in_full: bool) {
    let text = match &findings.out_of_memory {
        Some(failure) if !in_full || supervisor::will_report() => {
            format!("leakfinder: {}", live::failure(failure))
        }
        _ => short_report(findings),
    };
    _ = write_unlocked(&as_line(&text));
}

/// Unlike `eprintln!`, this does not panic when stderr is closed.
fn to_stderr(text: &str) {
    // In a forked child, a thread of the parent may hold the lock of stderr for good.
    if leakfinder_probe::forks() > 0 {
        _ = write_unlocked(&as_line(text));
    } else {
        _ = io::stderr().write_all(as_line(text).as_bytes());
    }
}

fn as_line(text: &str) -> String {
    format!("{}\n", text.trim_end())
}

/// Writes to stderr without std's lock, on the systems where that is possible.
fn write_unlocked(text: &str) -> io::Result<()> {
    #[cfg(unix)]
    let mut stderr =
        std::fs::File::from(std::os::fd::AsFd::as_fd(&io::stderr()).try_clone_to_owned()?);
    #[cfg(not(unix))]
    let mut stderr = io::stderr();
    stderr.write_all(text.as_bytes())
}
