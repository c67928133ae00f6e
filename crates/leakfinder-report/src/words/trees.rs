//! The fitted trees in words.

use leakfinder_analysis::{Branch, Condition, Feature, Fit, Rule, Test};
use leakfinder_recording::{Bytes, Recording, StepId, StepRole};

use super::steps::is_whole_body;
use crate::findings::{TreeFit, TreeNode, TreeSplit};

pub(super) fn boundary(recording: &Recording, fit: &Fit) -> TreeFit {
    let rule = fit.step.zip(fit.rule.as_ref()).map(|(step, found)| rule(recording, step, found));
    tree(recording, fit, rule.unwrap_or_else(|| "no step stands out".into()))
}

pub(super) fn classic(recording: &Recording, fit: &Fit) -> TreeFit {
    let rule = match fit.step.map(|step| &recording.steps[step].name) {
        Some(step) => format!("an iteration's growth varies most with the delta of `{step}`"),
        None => "it abstains".to_owned(),
    };
    tree(recording, fit, rule)
}

fn tree(recording: &Recording, fit: &Fit, rule: String) -> TreeFit {
    let importances = fit.importances.iter().map(|&(of, share)| (feature(recording, of), share));
    TreeFit {
        step: fit.step.map(|step| recording.steps[step].name.clone()),
        rule,
        importances: importances.collect(),
        mse: fit.mse,
        r2: fit.r2,
        root: node(recording, &fit.root),
    }
}

fn node(recording: &Recording, branch: &Branch) -> TreeNode {
    let split = branch.fork.as_ref().map(|fork| {
        let condition = match fork.test {
            Test::UpTo(step) => format!("up to `{}`", recording.steps[step].name),
            Test::AtMost(Feature::Iteration, most) => format!("iteration ≤ {}", most.floor()),
            Test::AtMost(of, most) => {
                let scaled = if matches!(of, Feature::Delta(_)) { "scaled " } else { "" };
                format!("{scaled}`{}` ≤ {}", feature(recording, of), rounded(most))
            }
        };
        let (yes, no) = (node(recording, &fork.yes), node(recording, &fork.no));
        Box::new(TreeSplit { condition, yes, no })
    });
    TreeNode { value: branch.value, rows: branch.rows, predicted: branch.predicted, split }
}

fn feature(recording: &Recording, feature: Feature) -> String {
    match feature {
        Feature::Position => "position".into(),
        Feature::Iteration => "iteration".into(),
        Feature::Field(field) => match recording.fields[field].as_str() {
            taken @ ("position" | "iteration") => format!("field {taken}"),
            name => name.into(),
        },
        Feature::Delta(step) => recording.steps[step].name.clone(),
    }
}

fn rule(recording: &Recording, step: StepId, rule: &Rule) -> String {
    let (name, role) = (&recording.steps[step].name, recording.steps[step].role);
    let mut text = match rule.after.map(|after| &recording.steps[after]) {
        _ if is_whole_body(recording, step, rule.after) => "in the loop's body".to_owned(),
        Some(after) => format!("between `{}` and `{name}`", after.name),
        None if role == StepRole::Thread => format!("on `{name}`"),
        None => format!("in `{name}`"),
    };
    text.extend(rule.conditions.iter().map(|&which| format!(", {}", condition(recording, which))));
    text.extend(rule.rate.map(|rate| format!(": {} per iteration", Bytes(rate))));
    text
}

pub(super) fn condition(recording: &Recording, condition: Condition) -> String {
    let (steps, fields) = (&recording.steps, &recording.fields);
    match condition {
        Condition::From(iteration) => format!("from iteration {iteration}"),
        Condition::Ran(step) => format!("when `{}` ran", steps[step].name),
        Condition::Skipped(step) => format!("when `{}` did not run", steps[step].name),
        Condition::Above(field, value) => format!("when `{}` > {}", fields[field], rounded(value)),
        Condition::AtMost(field, value) => format!("when `{}` ≤ {}", fields[field], rounded(value)),
    }
}

/// A threshold without the digits that only come from halving the way between two values.
fn rounded(value: f64) -> String {
    if value != 0.0 && value.abs() < 0.01 {
        return format!("{value:.2e}");
    }
    let text = format!("{value:.4}");
    text.trim_end_matches('0').trim_end_matches('.').to_owned()
}

#[cfg(test)]
mod tests {
    use leakfinder_recording::Step;

    use super::*;

    /// The words for the boundary between `next` and the step that follows it.
    fn boundary_after_next(name: &str, role: StepRole) -> String {
        let step = |name: &str, role| Step { name: name.into(), at: None, role, after: None };
        let steps = vec![step("next", StepRole::Next), step(name, role)];
        let found = Rule { after: Some(0), conditions: vec![Condition::From(100)], rate: None };
        rule(&Recording { steps, ..Recording::default() }, 1, &found)
    }

    #[test]
    fn a_boundary_is_named_by_its_steps_unless_the_loop_has_no_checkpoints() {
        assert_eq!(
            boundary_after_next("forward", StepRole::Checkpoint),
            "between `next` and `forward`, from iteration 100"
        );
        assert_eq!(
            boundary_after_next("end", StepRole::End),
            "in the loop's body, from iteration 100"
        );
    }

    #[test]
    fn a_threshold_keeps_its_leading_digits() {
        assert_eq!([512.0, 0.25, 0.0, 0.000_03].map(rounded), ["512", "0.25", "0", "3.00e-5"]);
    }
}
