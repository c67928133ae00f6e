//! Adds lines to a recording, refusing any that would break what an analysis relies on.

use std::collections::HashSet;

use super::line::Line;
use super::{MAX_AMOUNT, MAX_ENTRIES};
use crate::{Evidence, Level, Recording, Run, Sample, Step, StepId};

type Checked = Result<(), String>;

/// A recording whose indices are all valid and whose samples are in order.
pub(super) struct CheckedRecording {
    recording: Recording,
    step_names: HashSet<String>,
}

impl CheckedRecording {
    pub(super) fn new(run: Run) -> Self {
        Self { recording: Recording { run, ..Recording::default() }, step_names: HashSet::new() }
    }

    pub(super) fn finish(mut self) -> Recording {
        self.recording.thin();
        self.recording
    }

    pub(super) fn add(&mut self, line: Line) -> Checked {
        match line {
            Line::Step(step) => self.add_step(step),
            Line::Account(account) => {
                self.declared(account.step)?;
                append(&mut self.recording.accounts, account, "accounts")
            }
            Line::Field(name) => append(&mut self.recording.fields, name, "fields"),
            Line::Evidence(evidence) => self.set_evidence(*evidence),
            Line::Sample(sample) => self.add_sample(sample),
            Line::Ending(ending) => {
                plausible(ending.iterations, "iteration")?;
                self.recording.evidence.ending = Some(ending);
                Ok(())
            }
            Line::Progress { .. } => Ok(()),
        }
    }

    fn add_step(&mut self, step: Step) -> Checked {
        self.declared(step.after)?;
        if !self.step_names.insert(step.name.clone()) {
            return Err("an earlier step has the same name".into());
        }
        append(&mut self.recording.steps, step, "steps")
    }

    fn set_evidence(&mut self, evidence: Evidence) -> Checked {
        for keeper in &evidence.keepers {
            self.declared(keeper.step)?;
            self.declared(keeper.holds.iter().map(|holding| holding.step))?;
            self.declared(keeper.sites.iter().map(|site| site.step))?;
        }
        self.recording.evidence = Evidence { ending: None, ..evidence };
        Ok(())
    }

    fn add_sample(&mut self, sample: Sample) -> Checked {
        if sample.count == 0 {
            return Err("the sample covers no iterations".into());
        }
        plausible(sample.end(), "iteration")?;
        at_most(sample.levels.len(), self.recording.accounts.len(), "levels")?;
        at_most(sample.fields.len(), self.recording.fields.len(), "fields")?;
        at_most(sample.visits.len(), MAX_ENTRIES, "visits")?;
        at_most(sample.flows.len(), MAX_ENTRIES, "flows")?;
        self.declared(sample.visits.iter().map(|visit| visit.step))?;
        self.declared(sample.flows.iter().map(|flow| flow.step))?;
        sample.levels.iter().flatten().try_for_each(ordered)?;
        self.make_room(&sample)?;
        self.recording.push(sample);
        Ok(())
    }

    /// Drops the samples that `sample` has merged, and checks that it follows the rest.
    fn make_room(&mut self, sample: &Sample) -> Checked {
        let known = self.recording.sampled_iterations();
        let samples = &mut self.recording.samples;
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

    fn declared(&self, steps: impl IntoIterator<Item = StepId>) -> Checked {
        match steps.into_iter().find(|&step| step >= self.recording.steps.len()) {
            Some(step) => Err(format!("step {step} is not declared on an earlier line")),
            None => Ok(()),
        }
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

fn ordered(&Level { floor, high, last, blocks }: &Level) -> Checked {
    if !(floor..=high).contains(&last) {
        return Err(format!("the level {last} is not between its floor {floor} and high {high}"));
    }
    [floor, high, blocks].iter().try_for_each(|amount| plausible(amount.unsigned_abs(), "level"))
}
