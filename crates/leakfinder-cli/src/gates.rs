//! `--deny` and `--max-peak`, which fail a run that has no leak.

use clap::{Args, ValueEnum};
use leakfinder_recording::Bytes;
use leakfinder_report::{Findings, headline, inside_clause};

use crate::output::{self, Status};

#[derive(Debug, Args)]
pub(crate) struct Gates {
    /// Exit with 1 in place of 0 for any of these
    #[arg(long, value_name = "KINDS", value_delimiter = ',')]
    deny: Vec<Denied>,
    /// Exit with 1 in place of 0 if the peak of any memory is over this, such as 512MiB
    #[arg(long, value_name = "SIZE", value_parser = size_in_bytes, allow_hyphen_values = true)]
    max_peak: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
enum Denied {
    /// The command failed, or a recording has no ending
    Crash,
    /// Memory builds up without being a leak
    Held,
    /// Memory grows more slowly than the tolerance
    Minor,
}

fn size_in_bytes(text: &str) -> Result<u64, String> {
    parse_size::parse_size(text).map_err(|error| {
        format!("{error}; give a number and one of B, KiB, MiB, GiB, TiB, kB, MB, GB and TB, such as 512MiB")
    })
}

impl Gates {
    /// Prints each gate that the run fails, and returns the exit status that follows. `crash`
    /// describes how the run crashed, if it did.
    pub(crate) fn apply(
        &self,
        status: Status,
        findings: &Findings,
        crash: Option<String>,
    ) -> Status {
        let denied = self.deny.iter().filter_map(|denied| match denied {
            Denied::Crash => crash.as_ref().map(|crash| format!("--deny crash: {crash}")),
            Denied::Held => findings.held.first().map(|held| {
                let at = held.kept_at.as_ref().map(|at| format!(", at {at}")).unwrap_or_default();
                format!(
                    "--deny held: {} of {} memory is held{at}{}",
                    Bytes(held.total_bytes as f64),
                    held.memory,
                    inside_clause(&held.inside)
                )
            }),
            Denied::Minor => {
                findings.minor.first().map(|growth| format!("--deny minor: {}", headline(growth)))
            }
        });
        let mut failures: Vec<_> = denied.collect();
        failures.extend(self.peak_failure(findings));
        for failure in &failures {
            output::say(failure);
        }
        if !failures.is_empty() && status == Status::Success { Status::Leak } else { status }
    }

    /// Why the run fails `--max-peak`, if it does.
    fn peak_failure(&self, findings: &Findings) -> Option<String> {
        let limit = self.max_peak?;
        if findings.peaks.is_empty() {
            return Some("--max-peak: no peak was measured".to_owned());
        }
        let peak = findings.peaks.iter().find(|peak| peak.bytes > limit)?;
        Some(format!(
            "--max-peak: the peak of {} memory is {}, which is over {}",
            peak.memory,
            Bytes(peak.bytes as f64),
            Bytes(limit as f64)
        ))
    }
}
