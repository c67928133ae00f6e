//! The live bytes over the run, as one row for each reading.

use std::io::{self, Write};

use leakfinder_recording::Recording;

use crate::text::printable;

/// Writes the live bytes of each memory and step at each sample and tick of each recording.
///
/// A row without a step is a counter: what the process has of that memory beyond the steps' rows.
///
/// # Errors
/// If `output` fails.
pub fn csv(recordings: &[Recording], output: impl Write) -> io::Result<()> {
    let mut rows = ::csv::Writer::from_writer(output);
    rows.write_record(["rank", "pid", "iteration", "seconds", "memory", "step", "bytes"])?;
    for Recording { run, steps, accounts, samples, ticks, .. } in recordings {
        let names: Vec<_> =
            accounts.iter().map(|a| a.step.map(|step| as_text(&steps[step].name))).collect();
        let mut readings: Vec<_> = samples.iter().chain(ticks).collect();
        readings.sort_by_key(|sample| sample.nanos);
        for sample in readings {
            let iteration = sample.served.map_or(sample.end(), |served| served.requests);
            for ((account, name), level) in accounts.iter().zip(&names).zip(&sample.levels) {
                let Some(level) = level else { continue };
                let seconds = sample.nanos as f64 / 1e9;
                rows.serialize((
                    run.rank,
                    run.pid,
                    iteration,
                    seconds,
                    account.memory,
                    name,
                    level.last,
                ))?;
            }
        }
    }
    rows.flush()
}

/// A spreadsheet takes a cell that begins so for a formula, unless an apostrophe comes first.
fn as_text(name: &str) -> String {
    let name = printable(name);
    let guard = if name.trim_start().starts_with(['=', '+', '-', '@']) { "'" } else { "" };
    format!("{guard}{name}")
}
