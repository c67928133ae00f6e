//! The order of steps in the loop.

use leakfinder_recording::{Arrange, Recording, StepId, StepRole};

/// The steps in the order of the loop, followed by those outside it.
pub fn step_order(recording: &Recording) -> Vec<StepId> {
    let steps = &recording.steps;
    // A step goes right after the one that it first followed, so a branch lands where it forks.
    let mut followers = vec![Vec::new(); steps.len()];
    let mut pending = Vec::new();
    for (id, step) in steps.iter().enumerate() {
        match step.after.filter(|&after| after < id) {
            Some(after) => followers[after].push(id),
            None => pending.push(id),
        }
    }
    pending.reverse();
    let mut order = Vec::with_capacity(steps.len());
    while let Some(id) = pending.pop() {
        order.push(id);
        pending.append(&mut followers[id]);
    }
    order.arrange_by_key(|&id| match steps[id].role {
        StepRole::Next => 0,
        StepRole::Checkpoint => 1,
        StepRole::End => 2,
        StepRole::BetweenEpochs => 3,
        StepRole::OpenRequest | StepRole::Thread => 4,
        StepRole::BeforeLoop => 5,
    });
    order
}

/// The step that usually ends just before `step` begins.
pub(crate) fn predecessor(recording: &Recording, step: StepId) -> Option<StepId> {
    let before = |visits: &[leakfinder_recording::Visit]| {
        Some(visits.windows(2).find(|pair| pair[1].step == step)?[0].step)
    };
    let whole = recording.samples.iter().rev().filter(|sample| sample.count == 1);
    let mut seen: Vec<_> = whole.filter_map(|sample| before(&sample.visits)).take(15).collect();
    seen.arrange_by(Ord::cmp);
    let usual = seen.chunk_by(PartialEq::eq).max_by_key(|run| run.len()).map(|run| run[0]);
    let step = recording.steps.get(step)?;
    usual.or(step.after).filter(|_| step.role != StepRole::Next)
}

#[cfg(test)]
mod tests {
    use leakfinder_recording::Step;

    use super::*;
    use crate::fixtures::leaking_run;

    #[test]
    fn a_branch_stands_where_it_forks_and_threads_come_last() {
        let mut recording = leaking_run(0);
        recording.steps.push(Step {
            name: "rare".into(),
            role: StepRole::Checkpoint,
            at: None,
            after: Some(0),
        });
        assert_eq!(step_order(&recording), [0, 3, 1, 2]);
    }
}
