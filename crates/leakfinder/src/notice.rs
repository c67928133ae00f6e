//! What a finder says while the loop runs: as a tracing event, or on stderr if nobody listens.

use std::io::Write;

use leakfinder_analysis::Usage;
use leakfinder_recording::{Bytes, Flow, Memory, Place};
use leakfinder_report::{full_in, headline, printable};
use tracing::Level;

use crate::{Findings, Leak, Report};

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
    /// End the process, as `leakfinder bisect` asked.
    Exit(Report),
}

pub(crate) enum Event {
    Leak { iteration: u64, leak: Box<Leak>, iterations_left: Option<u64> },
    Stopped { iteration: u64, memory: Memory, step: Option<String> },
    Progress { iteration: u64, usage: Usage, total: u64 },
    Step { iteration: u64, step: String, flow: Flow, live: i64 },
    Trouble(String),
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
            to_stderr(&format!("leakfinder: {message}"));
        }
    }};
}

impl Event {
    pub(crate) fn emit(self) {
        match self {
            Self::Leak { iteration, leak, iterations_left } => {
                let left = iterations_left.map(|left| format!("; {}", full_in(left)));
                tell!(
                    Level::WARN,
                    format!("warning: {}{}", headline(&leak), left.unwrap_or_default()),
                    iteration,
                    memory = %leak.memory,
                    bytes_per_iteration = leak.bytes_per_iteration,
                    step = leak.step,
                    kind = %leak.kind,
                    kept_at = leak.kept_at.as_ref().map(tracing::field::display),
                    iterations_left
                );
            }
            Self::Stopped { iteration, memory, step } => {
                let place = step.as_ref().map(|step| format!(" in step `{}`", printable(step)));
                let message = format!(
                    "iteration {iteration}: the {memory} growth{} has stopped, so it was no leak",
                    place.unwrap_or_default()
                );
                // A subscriber that took the warning, and takes nothing less, wants no stderr.
                if tracing::event_enabled!(target: "leakfinder", Level::WARN) {
                    tracing::info!(target: "leakfinder", iteration, %memory, step, "{message}");
                } else {
                    to_stderr(&format!("leakfinder: {message}"));
                }
            }
            Self::Progress { iteration, usage, total } => {
                let bytes = |bytes: u64| Bytes(bytes as f64).to_string();
                let message = format!(
                    "iteration {iteration}: {} growth {} per iteration, {} in total, {} in use",
                    usage.place,
                    bytes(usage.bytes_per_iteration),
                    bytes(total),
                    usage.used.map_or("an unknown amount".into(), bytes),
                );
                tell!(
                    Level::INFO,
                    message,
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
            Self::Trouble(text) => tell!(Level::WARN, format!("warning: {}", printable(&text))),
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

/// Unlike `eprintln!`, this does not panic when stderr is closed.
pub(crate) fn to_stderr(text: &str) {
    _ = std::io::stderr().write_all(format!("{}\n", text.trim_end()).as_bytes());
}
