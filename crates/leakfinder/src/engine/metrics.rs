//! Publishes a finder's figures through the `metrics` crate.

use std::collections::BTreeMap;
use std::time::Instant;

use leakfinder_analysis::Verdict;
use leakfinder_recording::{Memory, Place, Recording};
use leakfinder_report::{Findings, Unit};
use metrics::{counter, describe_counter, describe_gauge, gauge};

/// Later steps share one label. A step's number never changes, so no series is left behind.
const MAX_STEPS: usize = 32;
const OTHER_STEPS: &str = "other steps";

/// When the figures may next be published, and the moment of the last ones.
#[derive(Default)]
pub(crate) struct Published {
    pub(crate) next: Option<Instant>,
    pub(crate) moments: u64,
}

/// They are published outside the session's lock, since a recorder is the user's code.
pub(crate) struct Figures {
    verdict: Verdict,
    iterations: u64,
    in_flight: Option<u32>,
    live: BTreeMap<(Memory, String), i64>,
    growth: BTreeMap<Memory, Rates>,
    seconds_left: Vec<(Place, Option<f64>)>,
}

/// The bytes that the leaks of one memory add.
#[derive(Default)]
struct Rates {
    per_iteration: u64,
    per_second: u64,
}

impl Figures {
    pub(crate) fn new(recording: &Recording, findings: &Findings) -> Self {
        let (last, mut live) = (recording.latest_reading(), BTreeMap::new());
        for (index, account) in recording.accounts.iter().enumerate() {
            let Some(step) = account.step else { continue };
            let name = if step < MAX_STEPS { &recording.steps[step].name } else { OTHER_STEPS };
            let level = last.and_then(|sample| sample.level(index)).unwrap_or_default();
            *live.entry((account.memory, name.to_owned())).or_default() += level.last;
        }
        let mut growth: BTreeMap<_, _> =
            recording.memories().into_iter().map(|memory| (memory, Rates::default())).collect();
        let counts_requests = recording.run.tick_seconds.is_none();
        for leak in &findings.leaks {
            let rates = growth.entry(leak.memory).or_default();
            rates.per_second += leak.bytes_per_second.unwrap_or(0);
            // What grows by the clock has no rate per request.
            if !(counts_requests && leak.unit == Unit::Tick) {
                rates.per_iteration += leak.bytes_per_iteration;
            }
        }
        Self {
            verdict: findings.verdict,
            iterations: findings.iterations,
            in_flight: findings.in_flight,
            live,
            growth,
            seconds_left: findings
                .usage
                .iter()
                .map(|usage| (usage.place, usage.seconds_left))
                .collect(),
        }
    }

    /// The names have their units in them. None is declared, since an exporter may append that too.
    pub(crate) fn publish(self) {
        describe_gauge!("leakfinder_verdict", "1 for the verdict so far, and 0 for the others.");
        for verdict in [Verdict::Leak, Verdict::NoLeak, Verdict::Inconclusive] {
            gauge!("leakfinder_verdict", "verdict" => verdict.to_string())
                .set(u8::from(verdict == self.verdict));
        }
        describe_counter!(
            "leakfinder_iterations_total",
            "The iterations or requests that have begun."
        );
        counter!("leakfinder_iterations_total").absolute(self.iterations);
        if let Some(requests) = self.in_flight {
            describe_gauge!(
                "leakfinder_requests_in_flight",
                "The requests that have begun and not ended."
            );
            gauge!("leakfinder_requests_in_flight").set(requests);
        }
        describe_gauge!("leakfinder_live_bytes", "Live memory, by the step that allocated it.");
        for ((memory, step), bytes) in self.live {
            gauge!("leakfinder_live_bytes", "memory" => memory.to_string(), "step" => step)
                .set(bytes as f64);
        }
        describe_gauge!("leakfinder_leak_bytes", "What all leaks add in one iteration or request.");
        describe_gauge!("leakfinder_leak_bytes_per_second", "What all leaks add in one second.");
        for (memory, rates) in self.growth {
            gauge!("leakfinder_leak_bytes", "memory" => memory.to_string())
                .set(rates.per_iteration as f64);
            gauge!("leakfinder_leak_bytes_per_second", "memory" => memory.to_string())
                .set(rates.per_second as f64);
        }
        describe_gauge!(
            "leakfinder_time_left_seconds",
            "The time until memory is full, or infinity."
        );
        for (place, seconds) in self.seconds_left {
            gauge!("leakfinder_time_left_seconds", "place" => place.to_string())
                .set(seconds.unwrap_or(f64::INFINITY));
        }
    }
}
