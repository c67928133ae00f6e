//! What a finder says while the loop runs: as a tracing event, or on stderr if nobody listens.

use std::io::Write;

use leakfinder_analysis::{Sequel, Usage};
use leakfinder_recording::{Flow, Memory, Note, Place};
use leakfinder_report::{Colour, Findings, Leak, live, terminal};
use tracing::Level;

pub(crate) type LowMemoryCallback = Box<dyn FnOnce(&LowMemory) + Send>;

/// What [`Builder::on_low_memory`](crate::Builder::on_low_memory) tells its callback.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct LowMemory {
    /// The host, or a device.
    pub place: Place,
    /// The bytes in use there.
    pub used: u64,
    /// The most that can be used.
    pub limit: u64,
    /// How fast it grows.
    pub bytes_per_iteration: u64,
    /// The iterations until it is full.
    pub iterations_left: u64,
    /// The same in seconds, at the recent pace.
    pub seconds_left: Option<f64>,
}

/// What has to wait until the session's lock is released.
pub(crate) enum Notice {
    Event(Event),
    LowMemory(LowMemory),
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
    Stopped { iteration: u64, memory: Memory, step: Option<String>, sequel: Sequel },
    Progress { iteration: u64, usage: Usage, total: u64 },
    Step { iteration: u64, step: String, flow: Flow, live: i64 },
    Trouble(Note),
}

pub(crate) fn wants_steps() -> bool {
    tracing::event_enabled!(target: "leakfinder::steps", Level::DEBUG)
}

/// Emits a tracing event, or writes its message to stderr unless a subscriber has enabled it.
macro_rules! tell {
    ($level:expr, $message:expr $(, $($field:tt)+)?) => {{
        let message = $message;
        if tracing::event_enabled!(target: "leakfinder", $level) {
            tracing::event!(target: "leakfinder", $level, { $($($field)+)? }, "{message}");
        } else {
            say(&message);
        }
    }};
}

impl Event {
    pub(crate) fn emit(self) {
        match self {
            Self::Leak { iteration, leak, iterations_left } => {
                tell!(
                    Level::WARN,
                    live::warning(&leak, iterations_left),
                    iteration,
                    memory = %leak.memory,
                    bytes_per_iteration = leak.bytes_per_iteration,
                    step = leak.step,
                    kind = %leak.kind,
                    kept_at = leak.kept_at.as_ref().map(tracing::field::display),
                    iterations_left
                );
            }
            Self::Stopped { iteration, memory, step, sequel } => {
                let message = live::stopped(iteration, memory, step.as_deref(), sequel);
                // A subscriber that took the warning, and takes nothing less, wants no stderr.
                if tracing::event_enabled!(target: "leakfinder", Level::WARN) {
                    tracing::info!(target: "leakfinder", iteration, %memory, step, "{message}");
                } else {
                    say(&message);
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
            Self::Trouble(note) => tell!(Level::WARN, live::trouble(&note)),
        }
    }
}

/// The final findings as events, for a subscriber that wants them.
pub(crate) fn emit_findings(findings: &Findings) {
    let (verdict, iterations) = (findings.verdict, findings.iterations);
    tracing::info!(target: "leakfinder::findings", %verdict, iterations, reason = findings.reason);
    let all = findings.leaks.iter().map(|leak| (leak, false));
    for (leak, minor) in all.chain(findings.minor.iter().map(|leak| (leak, true))) {
        tracing::info!(
            target: "leakfinder::findings",
            minor,
            memory = %leak.memory,
            bytes_per_iteration = leak.bytes_per_iteration,
            step = leak.step,
            kind = %leak.kind,
            kept_at = leak.kept_at.as_ref().map(tracing::field::display),
            fix = leak.fix,
        );
    }
}

pub(crate) fn say(message: &str) {
    to_stderr(&format!("leakfinder: {message}"));
}

pub(crate) fn report_to_stderr(findings: &Findings) {
    to_stderr(&terminal(findings, Colour::for_stderr()));
}

/// Unlike `eprintln!`, this does not panic when stderr is closed.
fn to_stderr(text: &str) {
    _ = std::io::stderr().write_all(format!("{}\n", text.trim_end()).as_bytes());
}
