//! Puts the parts of an analysis together.

use leakfinder_recording::{BisectionEnd, Recording};

use crate::attribution::{self, Charge};
use crate::growth::{self, Growth};
use crate::models::{self, Target};
use crate::{
    Confidence, FilledBy, Findings, Leak, MIN_ITERATIONS, Verdict, advice, bisection, bounds,
    leaks, notes, out_of_memory, overview, usage,
};

/// Says all that can be said of a recording.
///
/// Its indices must be valid, as they are in one that a finder made or that was read from a file.
pub fn analyse(recording: &Recording) -> Findings {
    let mut recording = recording.clone();
    recording.thin();
    let recording = &recording;
    let evidence = &recording.evidence;

    let mut assessment = growth::assess(recording);
    if evidence.bisection.as_ref().is_some_and(|b| b.end == Some(BisectionEnd::GrowthStopped)) {
        assessment.growing.clear();
    }
    let (charges, mut leaks) = judge(recording, &assessment.growing, &mut assessment.notes);
    for (leak, charge) in leaks.iter_mut().zip(&charges) {
        leak.when = models::when(recording, charge.main());
    }
    let bisection = bisection::conclude(recording, &assessment.growing, &mut leaks);
    leaks.iter_mut().for_each(advise);

    let unbounded = unbounded(&charges);
    let out_of_memory = out_of_memory::explain(recording, &assessment.growing);
    let filled_by_leak = out_of_memory.as_ref().is_some_and(|oom| oom.filled_by == FilledBy::Leak);
    let tree = models::boundary(recording, &targets(recording, &charges, &leaks));
    let mut notes = notes::notes(recording, &assessment.growing, &leaks);
    notes.append(&mut assessment.notes);
    let (leaks, minor): (Vec<_>, Vec<_>) =
        leaks.into_iter().partition(|leak| is_major(recording, leak));
    let leaking = !leaks.is_empty() || filled_by_leak;
    // A buffer with a declared bound may fill up as late as it likes.
    let is_unbounded =
        |_: &String| !current_leaks(recording, &assessment.just_stopped).0.is_empty();
    let reason = doubt(recording).or(assessment.doubt.filter(is_unbounded)).filter(|_| !leaking);
    notes.extend(
        evidence.coverage.unmeasured.iter().filter(|&why| reason.as_ref() != Some(why)).cloned(),
    );

    Findings {
        verdict: match reason {
            _ if leaking => Verdict::Leak,
            Some(_) => Verdict::Inconclusive,
            None => Verdict::NoLeak,
        },
        reason,
        iterations: recording.iterations(),
        seconds: recording.samples.last().map(|sample| sample.nanos as f64 / 1e9),
        program: recording.run.program.clone(),
        ended: evidence.ending.is_some(),
        leaks,
        minor,
        tree,
        classic: charges.first().and_then(|charge| models::classic(recording, charge.main())),
        bisection,
        out_of_memory,
        usage: usage::usage(recording, &unbounded),
        gauges: usage::last_gauges(recording).map(|(_, gauges)| gauges.clone()),
        steps: overview::step_rows(recording, &assessment.growing),
        census: evidence.census.clone(),
        ranks: Vec::new(),
        notes,
        symbol_seconds: evidence.ending.as_ref().map(|ending| ending.symbol_nanos as f64 / 1e9),
        curves: overview::curves(recording),
        sources: evidence.sources.clone(),
    }
}

/// The leaks that `growing` amounts to, and their growth: what a running loop needs to warn,
/// without the cost of a whole analysis.
pub fn current_leaks(recording: &Recording, growing: &[Growth]) -> (Vec<Leak>, Vec<Growth>) {
    let (mut charges, mut leaks) = judge(recording, growing, &mut Vec::new());
    leaks.retain(|leak| is_major(recording, leak));
    leaks.iter_mut().for_each(advise);
    charges.truncate(leaks.len());
    (leaks, unbounded(&charges))
}

fn is_major(recording: &Recording, leak: &Leak) -> bool {
    leak.bytes_per_iteration >= recording.run.tolerance
}

fn advise(leak: &mut Leak) {
    (leak.cause, leak.fix) = (advice::cause(leak), advice::fix(leak));
}

/// The charges that no declared bound covers, each with its leak, fastest first.
fn judge<'a>(
    recording: &'a Recording,
    growing: &[Growth],
    notes: &mut Vec<String>,
) -> (Vec<Charge<'a>>, Vec<Leak>) {
    let charges = attribution::charges(&recording.evidence.keepers, growing);
    let mut leaks: Vec<_> = charges.iter().map(|charge| leaks::leak(recording, charge)).collect();
    for (index, leak) in leaks.iter_mut().enumerate() {
        let keeper = charges[index].keeper;
        let same =
            |other: &Charge<'_>| keeper.zip(other.keeper).is_some_and(|(a, b)| std::ptr::eq(a, b));
        leak.problem = charges.iter().position(same).unwrap_or(index);
    }

    let mut judged: Vec<_> = charges.into_iter().zip(leaks).collect();
    bounds::apply(recording, &mut judged, notes);
    judged.into_iter().unzip()
}

fn unbounded(charges: &[Charge<'_>]) -> Vec<Growth> {
    let part = |&(mut growth, share): &(Growth, f64)| {
        growth.trend.rate *= share;
        growth
    };
    charges.iter().flat_map(|charge| &charge.parts).map(part).collect()
}

/// The growth of the largest leak's memory, by the step that is known to keep it.
fn targets(recording: &Recording, charges: &[Charge<'_>], leaks: &[Leak]) -> Vec<Target> {
    let mut targets = Vec::new();
    for (charge, leak) in charges.iter().zip(leaks).filter(|(c, _)| c.memory == charges[0].memory) {
        let known = leak.step.as_ref().filter(|_| leak.confidence > Confidence::Low);
        let keeper = known.and_then(|name| recording.step_named(name));
        for &(growth, share) in &charge.parts {
            let from_deltas = growth.step.is_none() && leak.confidence < Confidence::High;
            let step = keeper.or(growth.step).filter(|_| !from_deltas);
            targets.push(Target { growth, share, step });
        }
    }
    targets
}

/// Why flat floors do not amount to `no_leak`.
fn doubt(recording: &Recording) -> Option<String> {
    let unmeasured = recording.evidence.coverage.unmeasured.clone();
    let iterations = recording.iterations();
    unmeasured.or_else(|| {
        (recording.sampled_iterations() < MIN_ITERATIONS).then(|| {
            format!(
                "only {iterations} iterations were watched; it takes more than {MIN_ITERATIONS} to \
                 tell a leak from warm-up, and 100 would settle it"
            )
        })
    })
}
