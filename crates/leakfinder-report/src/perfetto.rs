//! Recordings as a trace in the JSON trace event format, which Perfetto opens.

use std::collections::BTreeMap;
use std::io::{self, BufWriter, Write};

use leakfinder_recording::{Account, Recording, Sample};
use serde_json::{Value, json};

use crate::text::printable;

/// Writes a trace with a process per recording, its steps as slices and its memory as counters.
///
/// Each process's clock starts with its loop. A recording holds the time that each step took in
/// all, so a step that ran several times in an iteration is one slice, and so is a step over
/// iterations that were merged.
///
/// # Errors
///
/// Only those of `out`, which need not be buffered.
pub fn perfetto(recordings: &[Recording], out: impl Write) -> io::Result<()> {
    let mut out = BufWriter::new(out);
    out.write_all(br#"{"displayTimeUnit":"ms","traceEvents":["#)?;
    let mut trace = Trace { out, separator: "\n" };
    // Real process ids can repeat across machines.
    for (pid, recording) in (1..).zip(recordings) {
        let mut process = Process { trace: &mut trace, pid, recording, counters: BTreeMap::new() };
        process.write()?;
    }
    trace.out.write_all(b"\n]}\n")?;
    trace.out.flush()
}

struct Trace<W> {
    out: W,
    separator: &'static str,
}

struct Process<'a, W> {
    trace: &'a mut Trace<W>,
    pid: u32,
    recording: &'a Recording,
    /// What each counter shows now. Most never move, and only changes are written.
    counters: BTreeMap<String, i64>,
}

impl<W: Write> Process<'_, W> {
    fn write(&mut self) -> io::Result<()> {
        let Recording { run, accounts, samples, .. } = self.recording;
        let rank = run.rank.map(|rank| format!("rank {rank}: ")).unwrap_or_default();
        let name = format!("{rank}{} (pid {})", printable(&run.program), run.pid);
        self.event(json!({ "ph": "M", "name": "process_name", "args": { "name": name } }))?;
        self.event(json!({ "ph": "M", "name": "thread_name", "args": { "name": "loop" } }))?;

        // Dear counters are read in few iterations; in between, the last reading stands.
        let mut levels = vec![None; accounts.len()];
        let mut start = 0;
        for sample in samples {
            let end = sample.nanos.max(start);
            self.slices(sample, start, end)?;
            self.levels(sample, &mut levels, end)?;
            self.gauges(sample, end)?;
            start = end;
        }
        Ok(())
    }

    fn slices(&mut self, sample: &Sample, mut start: u64, end: u64) -> io::Result<()> {
        let name = if sample.count > 1 { "merged iterations" } else { "iteration" };
        self.slice(name, start, end, json!({ "first": sample.first, "count": sample.count }))?;
        let mut args_by_step = BTreeMap::<_, Value>::new();
        for flow in &sample.flows {
            args_by_step.entry(flow.step).or_default()[flow.memory.to_string()] =
                json!({ "delta": flow.delta, "allocated": flow.allocated, "peak": flow.peak });
        }
        for visit in &sample.visits {
            let Some(step) = self.recording.steps.get(visit.step) else { continue };
            let mut args = args_by_step.remove(&visit.step).unwrap_or_default();
            args["runs"] = visit.runs.into();
            let stop = start.saturating_add(visit.nanos).min(end);
            self.slice(&printable(&step.name), start, stop, args)?;
            start = stop;
        }
        Ok(())
    }

    fn levels(&mut self, sample: &Sample, levels: &mut [Option<i64>], at: u64) -> io::Result<()> {
        let mut totals = BTreeMap::new();
        for (index, (account, level)) in self.recording.accounts.iter().zip(levels).enumerate() {
            let read = sample.level(index).map(|level| level.last);
            if let Some(bytes) = read.filter(|&bytes| level.replace(bytes).unwrap_or(0) != bytes) {
                self.born_in(account, bytes, at)?;
            }
            if let Some(bytes) = *level {
                let total = totals.entry(account.memory).or_insert(0_i64);
                *total = total.saturating_add(bytes);
            }
        }
        totals
            .into_iter()
            .try_for_each(|(memory, bytes)| self.counter(memory.to_string(), bytes, at))
    }

    fn born_in(&mut self, account: &Account, bytes: i64, at: u64) -> io::Result<()> {
        let Some(step) = account.step.and_then(|step| self.recording.steps.get(step)) else {
            return Ok(());
        };
        self.counter(format!("{} born in {}", account.memory, printable(&step.name)), bytes, at)
    }

    fn gauges(&mut self, sample: &Sample, at: u64) -> io::Result<()> {
        let Some(gauges) = &sample.gauges else { return Ok(()) };
        let resident =
            [("anonymous", gauges.anonymous), ("shared", gauges.shared), ("file", gauges.file)];
        let resident = resident.map(|(kind, bytes)| (format!("resident {kind}"), bytes));
        let pools = gauges.pools.iter().flat_map(|pool| {
            let name = |figure| format!("cuda:{} pool {figure}", pool.device);
            [(name("used"), Some(pool.used)), (name("reserved"), Some(pool.reserved))]
        });
        for (name, bytes) in resident.into_iter().chain(pools) {
            if let Some(bytes) = bytes {
                self.counter(name, bytes.try_into().unwrap_or(i64::MAX), at)?;
            }
        }
        Ok(())
    }

    fn slice(&mut self, name: &str, start: u64, end: u64, args: Value) -> io::Result<()> {
        let (ts, dur) = (micros(start), micros(end - start));
        self.event(json!({ "ph": "X", "name": name, "ts": ts, "dur": dur, "args": args }))
    }

    fn counter(&mut self, name: String, bytes: i64, at: u64) -> io::Result<()> {
        if self.counters.insert(name.clone(), bytes) == Some(bytes) {
            return Ok(());
        }
        self.event(json!({ "ph": "C", "name": name, "ts": micros(at), "args": { "bytes": bytes } }))
    }

    fn event(&mut self, mut event: Value) -> io::Result<()> {
        event["pid"] = self.pid.into();
        event["tid"] = self.pid.into();
        let Trace { out, separator } = self.trace;
        out.write_all(std::mem::replace(separator, ",\n").as_bytes())?;
        Ok(serde_json::to_writer(out, &event)?)
    }
}

fn micros(nanos: u64) -> f64 {
    nanos as f64 / 1000.0
}
