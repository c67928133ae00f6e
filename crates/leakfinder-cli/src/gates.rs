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
    #[arg(long, value_name = "SIZE", value_parser = size, allow_hyphen_values = true)]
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

fn size(text: &str) -> Result<u64, String> {
    parse_size::parse_size(text).map_err(|error| {
        format!("{error}; give a number and one of B, KiB, MiB, GiB, TiB, kB, MB, GB and TB, such as 512MiB")
    })
}

impl Gates {
    /// Says what is denied. `crash` describes one, if there was one.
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
        let too_high = self.max_peak.and_then(|most| {
            match findings.peaks.iter().find(|peak| peak.bytes > most) {
                Some(peak) => Some(format!(
                    "--max-peak: the peak of {} memory is {}, which is over {}",
                    peak.memory,
                    Bytes(peak.bytes as f64),
                    Bytes(most as f64)
                )),
                None => {
                    findings.peaks.is_empty().then(|| "--max-peak: no peak was measured".to_owned())
                }
            }
        });
        let failures = denied.chain(too_high).inspect(|failure| output::say(failure)).count();
        if failures > 0 && status == Status::Success { Status::Leak } else { status }
    }
}
