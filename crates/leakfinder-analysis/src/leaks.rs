//! Turns a charge into a [`Leak`]: its step, its lines, and how sure that is.

use leakfinder_recording::{Keeper, Kind, Memory, Recording, StepId};

use crate::attribution::Charge;
use crate::{AllocationSite, Checkpoint, Confidence, Leak, models, order};

/// A keeper seen to join this many iterations is beyond doubt.
const CONVINCING: u64 = 5;

pub(crate) fn leak(recording: &Recording, charge: &Charge<'_>) -> Leak {
    let name = |step: StepId| recording.steps[step].name.clone();
    let mut leak = Leak::new(charge.memory, charge.rate().round() as u64);
    leak.rank = recording.run.rank;
    leak.onset = charge.main().trend.onset;
    leak.total_bytes = charge.total() as u64;
    leak.allocated_in = charge.birth_steps().map(name).collect();

    let step = match (charge.keeper, charge.main().step) {
        (Some(keeper), _) => {
            describe_keeper(recording, keeper, &mut leak);
            keeper.step
        }
        (None, None) => locate_counter(recording, charge, &mut leak),
        (None, Some(_)) => None,
    };
    if step.is_none() && charge.main().step.is_some() {
        leak.confidence = Confidence::Low;
        leak.evidence =
            "the step that keeps it is unknown, so this is the one that allocates most of it"
                .into();
    }
    set_step(recording, &mut leak, step.or(charge.main().step));
    leak
}

pub(crate) fn set_step(recording: &Recording, leak: &mut Leak, step: Option<StepId>) {
    let checkpoint = |step: StepId| {
        let step = &recording.steps[step];
        step.role.is_in_loop().then(|| Checkpoint { name: step.name.clone(), at: step.at.clone() })
    };
    leak.step = step.map(|step| recording.steps[step].name.clone());
    leak.before = step.and_then(checkpoint);
    leak.after = step.and_then(|step| order::predecessor(recording, step)).and_then(checkpoint);
}

fn describe_keeper(recording: &Recording, keeper: &Keeper, leak: &mut Leak) {
    leak.kind = keeper.kind;
    leak.kept_at = keeper.path.first().and_then(|frame| frame.at.clone());
    leak.reserved = keeper.reserved;
    leak.call_path.clone_from(&keeper.path);
    leak.view = keeper.view;
    let sites = keeper.sites.iter().filter(|site| site.memory == leak.memory);
    leak.allocation_sites = sites
        .map(|site| AllocationSite {
            frame: site.frame.clone(),
            step: recording.steps[site.step].name.clone(),
            share: site.share,
        })
        .collect();

    let (joined, observed) = (keeper.joined, keeper.observed);
    (leak.confidence, leak.evidence) = match keeper.kind {
        _ if joined == 0 => (Confidence::High, "one buffer made here holds the growth".into()),
        Kind::Unreachable => (
            Confidence::High,
            format!("a scan of the process found no pointer to what {joined} iterations left"),
        ),
        _ => (
            if joined >= CONVINCING { Confidence::High } else { Confidence::Medium },
            format!("it holds memory from {joined} of {observed} observed iterations"),
        ),
    };
}

/// Without birth steps, all that is known is how the counter moves while each step runs.
fn locate_counter(recording: &Recording, charge: &Charge<'_>, leak: &mut Leak) -> Option<StepId> {
    leak.kind = match charge.memory {
        Memory::Native => Kind::Native,
        Memory::Mapped => Kind::Mapping,
        _ => Kind::Unknown,
    };
    let rate = charge.rate();
    let mut deltas = models::mean_deltas(recording, charge.memory, leak.onset);
    deltas.retain(|&(_, delta)| delta > rate / 4.0);
    let miss = |delta: f64| (delta / rate).ln().abs();
    let closest = deltas.iter().min_by(|a, b| miss(a.1).total_cmp(&miss(b.1)));
    let step = match closest {
        Some(&(step, delta)) if miss(delta) < 0.3 || deltas.len() == 1 => {
            // Where Rust's memory is in the counter, the step that allocates seldom keeps.
            if leak.kind != Kind::Unknown && miss(delta) < 1.0 {
                leak.confidence = Confidence::Medium;
            }
            leak.evidence = "the counter rises in this step, which allocates the memory".into();
            Some(step)
        }
        _ => {
            leak.evidence = "the counter moves in several steps, so this is a guess at the one \
                that allocates the memory"
                .into();
            let classic = models::classic(recording, charge.main()).and_then(|fit| fit.step);
            classic.and_then(|name| recording.step_named(&name)).or(closest.map(|&(step, _)| step))
        }
    };
    if step.is_none() {
        leak.evidence = "the counter rises, but in no step that could be told".into();
    }
    leak.allocated_in.extend(step.map(|step| recording.steps[step].name.clone()));
    step
}
