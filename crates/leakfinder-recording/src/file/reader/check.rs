//! Adds lines to a recording, refusing any that would break what an analysis relies on.

use std::collections::HashSet;

use super::limits::{MAX_AMOUNT, MAX_ENTRIES, MAX_PARTS};
use super::version_1;
use crate::file::line::Line;
use crate::scan::Scan;
use crate::{Evidence, Level, Peak, Profile, Recording, Run, Sample, Snapshot, Step, StepId};

/// One for the heap and one for each device.
const MAX_PEAKS: usize = 64;

type Checked = Result<(), String>;

/// A recording whose indices are all valid and whose samples are in order.
pub(super) struct CheckedRecording {
    recording: Recording,
    step_names: HashSet<String>,
    version_1: version_1::Evidence,
}

impl CheckedRecording {
    pub(super) fn new(run: Run) -> Self {
        let recording = Recording { run, ..Recording::default() };
        Self { recording, step_names: HashSet::new(), version_1: version_1::Evidence::default() }
    }

    pub(super) fn finish(mut self) -> Recording {
        self.recording.thin();
        self.version_1.migrate(&mut self.recording);
        self.recording
    }

    pub(super) fn add(&mut self, line: Line) -> Checked {
        match line {
            Line::Step(step) => self.add_step(step),
            Line::Account(account) => {
                self.check_steps_declared(account.step)?;
                append(&mut self.recording.accounts, account, "accounts")
            }
            Line::Field(name) => append(&mut self.recording.fields, name, "fields"),
            Line::Evidence(evidence) => self.set_evidence(*evidence),
            Line::Snapshot(snapshot) => {
                self.check_snapshot(&snapshot)?;
                self.recording.add_snapshot(snapshot);
                Ok(())
            }
            Line::Peak(peak) => {
                self.check_peak(&peak)?;
                self.recording.set_peak(peak);
                at_most(self.recording.peaks.len(), MAX_PEAKS, "peaks")
            }
            Line::Profile(profile) => {
                check_profile(&profile)?;
                self.recording.profile = Some(profile);
                Ok(())
            }
            Line::Sample(sample) => {
                self.check_sample(&sample)?;
                drop_superseded(&mut self.recording.samples, &sample)?;
                self.recording.push(*sample);
                Ok(())
            }
            Line::Tick(tick) => self.add_tick(*tick),
            Line::Ending(ending) => {
                plausible(ending.iterations, "iteration")?;
                self.recording.evidence.ending = Some(ending);
                Ok(())
            }
            Line::Progress { .. } => Ok(()),
        }
    }

    fn add_step(&mut self, step: Step) -> Checked {
        self.check_steps_declared(step.after)?;
        if !self.step_names.insert(step.name.clone()) {
            return Err("an earlier step has the same name".into());
        }
        append(&mut self.recording.steps, step, "steps")
    }

    pub(super) fn set_version_1(&mut self, evidence: version_1::Evidence) -> Checked {
        if let Some(snapshot) = evidence.snapshot(0) {
            self.check_snapshot(&snapshot)?;
        }
        self.version_1 = evidence;
        Ok(())
    }

    fn set_evidence(&mut self, evidence: Evidence) -> Checked {
        self.check_steps_declared(
            evidence.stores.iter().flat_map(|stores| &stores.steps).copied(),
        )?;
        self.check_steps_declared(
            evidence.reservations.iter().map(|reservation| reservation.step),
        )?;
        self.check_steps_declared(
            evidence.pages.iter().flat_map(|pages| &pages.pins).map(|pin| pin.step),
        )?;
        self.check_steps_declared(
            evidence.requests.iter().flat_map(|sort| &sort.kept).map(|kept| kept.0),
        )?;
        self.check_steps_declared(evidence.open_requests.iter().map(|open| open.0))?;
        let joins = evidence.joins.iter();
        self.check_steps_declared(
            joins.flat_map(|join| join.step.into_iter().chain([join.born_in])),
        )?;
        self.recording.evidence = Evidence { ending: None, ..evidence };
        Ok(())
    }

    fn check_snapshot(&self, snapshot: &Snapshot) -> Checked {
        at_most(snapshot.holders.len(), MAX_PARTS, "holders")?;
        check_gain_window(snapshot.since, snapshot.iteration)?;
        self.check_steps_declared(snapshot.turnover.iter().map(|account| account.1))?;
        for holder in &snapshot.holders {
            self.check_steps_declared(holder.step)?;
            self.check_steps_declared(holder.holds.iter().map(|holding| holding.step))?;
            self.check_steps_declared(holder.sites.iter().map(|site| site.step))?;
            holder.holds.iter().try_for_each(|holding| plausible(holding.gained, "size"))?;
        }
        if let Some(unresolved) = &snapshot.unresolved {
            self.check_scan(&unresolved.scan)?;
        }
        Ok(())
    }

    fn check_peak(&self, peak: &Peak) -> Checked {
        at_most(
            peak.shares.len().max(peak.course.len()).max(peak.step_ends.len()),
            MAX_PARTS,
            "parts of a peak",
        )?;
        self.check_steps_declared(peak.shares.iter().map(|share| share.step).chain([peak.step]))?;
        self.check_steps_declared(peak.step_ends.iter().map(|end| end.1))?;
        plausible(peak.iteration, "iteration")?;
        plausible(peak.bytes, "size")?;
        peak.shares.iter().try_for_each(|share| plausible(share.blocks, "count"))?;
        if peak.shares.iter().map(|share| share.bytes).fold(0, u64::saturating_add) > peak.bytes {
            return Err("the shares of the peak are more than all of it".into());
        }
        Ok(())
    }

    fn check_scan(&self, scan: &Scan) -> Checked {
        self.check_steps_declared(scan.blocks.iter().map(|block| block.step))?;
        let stacks = scan.blocks.iter().map(|block| block.stack);
        check_indices(
            stacks.chain(scan.failed.map(|(_, stack)| stack)),
            scan.stacks.len(),
            "stack",
        )?;
        let ends = scan.edges.iter().flat_map(|edge| [edge.from, edge.to]);
        let data = scan.blocks.iter().filter_map(|block| Some(block.tensor.as_ref()?.1));
        check_indices(ends.chain(data), scan.blocks.len(), "block")?;
        let bytes = scan.blocks.iter().map(|block| block.size).fold(0, u64::saturating_add);
        plausible(bytes, "size")?;
        for history in scan.stacks.iter().map(|stack| stack.history) {
            for tally in [history.then, history.midway, history.now, history.new, history.live] {
                plausible(tally.blocks.max(tally.bytes), "size")?;
            }
            plausible(history.first_birth.unwrap_or(0), "iteration")?;
        }
        let births = scan.blocks.iter().filter_map(|block| block.birth);
        plausible(
            births.chain(scan.midway).chain(scan.sample_width).max().unwrap_or(0),
            "iteration",
        )?;
        check_gain_window(scan.since, scan.iteration)
    }

    fn add_tick(&mut self, tick: Sample) -> Checked {
        self.check_sample(&tick)?;
        let served = tick.served.ok_or("the tick does not say how far the traffic had come")?;
        plausible(served.requests.max(served.idle_ticks), "iteration")?;
        drop_superseded(&mut self.recording.ticks, &tick)?;
        let before = self.recording.ticks.last().and_then(|last| last.served).unwrap_or_default();
        if served.requests < before.requests || served.idle_ticks < before.idle_ticks {
            return Err("the tick counts less traffic than the one it follows".into());
        }
        self.recording.push_tick(tick);
        Ok(())
    }

    fn check_sample(&self, sample: &Sample) -> Checked {
        if sample.count == 0 {
            return Err("the sample covers no iterations".into());
        }
        plausible(sample.end(), "iteration")?;
        at_most(sample.levels.len(), self.recording.accounts.len(), "levels")?;
        at_most(sample.fields.len(), self.recording.fields.len(), "fields")?;
        at_most(sample.visits.len(), MAX_ENTRIES, "visits")?;
        at_most(sample.flows.len(), MAX_ENTRIES, "flows")?;
        self.check_steps_declared(sample.visits.iter().map(|visit| visit.step))?;
        self.check_steps_declared(sample.flows.iter().map(|flow| flow.step))?;
        sample.levels.iter().flatten().try_for_each(check_level)?;
        let accounts = sample.aged.iter().map(|aged| aged.account);
        let accounts = accounts.chain(sample.spare.iter().map(|spare| spare.0));
        check_indices(accounts, self.recording.accounts.len(), "account")?;
        let amounts = sample.aged.iter().flat_map(|aged| [aged.bytes, aged.blocks]);
        let mut amounts = amounts.chain(sample.spare.iter().map(|spare| spare.1));
        amounts.try_for_each(|amount| plausible(amount.unsigned_abs(), "level"))?;
        if sample.aged.iter().any(|aged| !aged.age.is_power_of_two() || aged.age >= 1 << 30) {
            return Err("an age is not a power of two under 2³⁰".into());
        }
        Ok(())
    }

    fn check_steps_declared(&self, steps: impl IntoIterator<Item = StepId>) -> Checked {
        check_indices(steps, self.recording.steps.len(), "step")
    }
}

/// Drops the samples that `sample` has merged, and checks that it follows the rest.
fn drop_superseded(samples: &mut Vec<Sample>, sample: &Sample) -> Checked {
    let known = samples.last().map_or(0, Sample::end);
    samples.truncate(samples.partition_point(|old| old.first < sample.first));
    let last = samples.last();
    if sample.end() <= known || last.is_some_and(|last| last.end() > sample.first) {
        let first = sample.first;
        return Err(format!("the sample of iteration {first} is repeated or out of order"));
    }
    if last.is_some_and(|last| last.nanos > sample.nanos) {
        return Err("the sample's time is before that of the one it follows".into());
    }
    Ok(())
}

fn check_profile(profile: &Profile) -> Checked {
    at_most(profile.stacks.len(), MAX_PARTS, "stacks")?;
    let amounts = profile.stacks.iter().map(|stack| stack.bytes.max(stack.blocks));
    plausible(amounts.fold(0, u64::saturating_add), "size")
}

fn check_indices(indices: impl IntoIterator<Item = usize>, len: usize, what: &str) -> Checked {
    match indices.into_iter().find(|&index| index >= len) {
        Some(index) => Err(format!("{what} {index} is not declared before it is used")),
        None => Ok(()),
    }
}

fn append<T>(table: &mut Vec<T>, entry: T, what: &str) -> Checked {
    table.push(entry);
    at_most(table.len(), MAX_ENTRIES, what)
}

fn at_most(count: usize, most: usize, what: &str) -> Checked {
    if count > most {
        return Err(format!("{count} {what}, where there can be at most {most}"));
    }
    Ok(())
}

fn plausible(amount: u64, what: &str) -> Checked {
    if amount > MAX_AMOUNT {
        return Err(format!("{what} {amount} is beyond the limit of {MAX_AMOUNT}"));
    }
    Ok(())
}

fn check_gain_window(since: u64, iteration: u64) -> Checked {
    if since > iteration {
        return Err(format!(
            "gains up to iteration {iteration} cannot count from iteration {since}"
        ));
    }
    plausible(iteration, "iteration")
}

fn check_level(&Level { floor, high, last, blocks }: &Level) -> Checked {
    if !(floor..=high).contains(&last) {
        return Err(format!("the level {last} is not between its floor {floor} and high {high}"));
    }
    [floor, high, blocks].iter().try_for_each(|amount| plausible(amount.unsigned_abs(), "level"))
}
