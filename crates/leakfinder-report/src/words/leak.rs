//! A keeper in words.

use leakfinder_analysis::{Basis, Keeper, KvCache, Pattern, Routes};
use leakfinder_recording::{Frame, Memory, Outcome, Recording, StepId, StepRole};

use super::steps::is_whole_body;
use super::{cause, fix, trees};
use crate::findings::{AllocationSite, Checkpoint, Held, KvCacheFinding, Leak, RouteRate, Unit};
use crate::units::{bytes, counted};

/// A keeper of `recording`, with its names, its cause and its fix.
pub fn leak(recording: &Recording, keeper: &Keeper) -> Leak {
    let name = |step: StepId| recording.steps[step].name.clone();
    let checkpoint = |step: StepId| {
        let step = &recording.steps[step];
        step.role.is_in_loop().then(|| Checkpoint { name: step.name.clone(), at: step.at.clone() })
    };
    let holder = keeper.holder.as_ref();
    let made_at = holder.and_then(|holder| holder.path.first()?.at.clone());
    let call_path = match keeper.stored_at.clone() {
        at @ Some(_) => vec![Frame { function: None, at }],
        None => holder.map(|holder| holder.path.clone()).unwrap_or_default(),
    };
    // The holder's calls go on from the line that made it, and not from a line that stores into it.
    let inside = match holder {
        Some(holder) if keeper.stored_at.is_none() => holder.inside.clone(),
        _ => Vec::new(),
    };
    let sites = holder.into_iter().flat_map(|holder| &holder.sites);
    let sites = sites.filter(|site| site.memory == keeper.memory).map(|site| AllocationSite {
        frame: site.frame.clone(),
        step: name(site.step),
        share: site.share,
    });
    let tensors = holder.into_iter().flat_map(|holder| &holder.tensors);
    let previous = keeper.previous_step(recording);
    let leak = Leak {
        step: keeper.step.map(name),
        allocated_in: keeper.born_in.iter().copied().map(name).collect(),
        kind: keeper.kind,
        kept_at: call_path.first().and_then(|frame| frame.at.clone()),
        inside,
        reserved: keeper.stored_at.is_none() && holder.is_some_and(|holder| holder.reserved),
        reserved_at: keeper.stored_at.as_ref().and(made_at),
        stored_between: keeper.stored_between.clone().filter(|_| keeper.stored_at.is_none()),
        call_path,
        allocation_sites: sites.collect(),
        after: previous.and_then(checkpoint),
        before: keeper.step.and_then(checkpoint),
        is_whole_body: keeper.step.is_some_and(|step| is_whole_body(recording, step, previous)),
        onset: keeper.main().trend.onset,
        total_bytes: keeper.total(),
        when: open_requests(recording, keeper)
            .or_else(|| requests(&keeper.routes))
            .or_else(|| keeper.when.map(|condition| trees::condition(recording, condition))),
        routes: keeper
            .routes
            .rates
            .iter()
            .map(|(route, rate)| RouteRate {
                route: route.clone(),
                bytes_per_request: rate.round() as u64,
            })
            .collect(),
        c_function: holder
            .filter(|_| keeper.memory != Memory::Heap)
            .and_then(|holder| holder.c_function.clone()),
        bytes_per_second: keeper.rate_by_the_clock(recording).map(|rate| rate.round() as u64),
        follows: keeper.follows(recording),
        unit: unit(recording),
        view: holder.and_then(|holder| holder.view),
        tensors: tensors
            .filter(|tensors| tensors.0 == keeper.memory)
            .map(|tensors| tensors.1.clone())
            .collect(),
        graph_root: holder.and_then(|holder| holder.graph_roots.clone()),
        kv_cache: keeper.kv_cache.map(
            |KvCache { bytes_per_token, tokens, tokens_that_fit, .. }| KvCacheFinding {
                bytes_per_token,
                tokens,
                tokens_that_fit,
            },
        ),
        bytes_when_full: keeper.bytes_when_full(),
        confidence: keeper.confidence,
        evidence: evidence(keeper),
        problem: keeper.problem,
        rank: recording.run.rank,
        ..Leak::new(keeper.memory, keeper.rate().round() as u64)
    };
    Leak { cause: cause::cause(&leak, keeper), fix: fix::fix(&leak, keeper), ..leak }
}

pub(super) fn held(recording: &Recording, keeper: &Keeper, pattern: Pattern) -> Held {
    let leak = leak(recording, keeper);
    let (cause, fix) = cause::of_held(&leak, keeper, pattern);
    Held { pattern, growth: Leak { cause, fix, ..leak } }
}

fn unit(recording: &Recording) -> Unit {
    if recording.run.tick_seconds.is_some() {
        Unit::Tick
    } else if recording.requests_in_flight().is_some() {
        Unit::Request
    } else {
        Unit::Iteration
    }
}

/// Says how many requests hold the growth, if it is that of requests which stay open.
fn open_requests(recording: &Recording, keeper: &Keeper) -> Option<String> {
    let step = keeper.main().step.filter(|&s| recording.steps[s].role == StepRole::OpenRequest)?;
    let route = recording.steps[step].name.strip_prefix("open:");
    let route = route.map(|route| format!(" to `{route}`")).unwrap_or_default();
    let counted = recording.evidence.open_requests.iter().find(|open| open.0 == step);
    Some(match counted.map(|open| open.1) {
        Some(1) => format!("in one request{route} that stays open"),
        Some(many) => format!("in {many} requests{route} that stay open"),
        None => format!("in requests{route} that stay open"),
    })
}

fn requests(routes: &Routes) -> Option<String> {
    let route = routes.only_route.as_ref().map(|route| format!(" to `{route}`"));
    let end = match routes.only_outcome {
        None => return route.map(|route| format!("in requests{route}")),
        Some(Outcome::Cancelled) => "is cancelled",
        Some(Outcome::Failed) => "fails with an error",
        Some(Outcome::Completed) => "completes",
    };
    Some(format!("when a request{} {end}", route.unwrap_or_default()))
}

fn evidence(keeper: &Keeper) -> String {
    let iterations = |number| counted(number, "iteration");
    let basis = match keeper.basis {
        Basis::Joins { joined, is_contested } => format!(
            "it was seen to hold memory from {}{}",
            iterations(joined),
            if is_contested { ", but so was another holder" } else { "" }
        ),
        Basis::NoHolderFound => {
            "no holder was found, but not all of the process could be searched, \
            so this is the line that allocates"
                .into()
        }
        Basis::OneBuffer => "one buffer made here holds the growth".into(),
        Basis::Reservation(size) => {
            format!("the pages of this block of {} are being written to", bytes(size))
        }
        Basis::NoPointer(joined) => {
            format!("a scan of the process found no pointer to what {} left", iterations(joined))
        }
        Basis::NeverReleased(joined) => {
            format!("what this call made in {} is still live", iterations(joined))
        }
        Basis::Slack => {
            "what is charged has risen in each quarter of the run, and live memory has not".into()
        }
        Basis::Resident => {
            "no block, no stack and no slack of the allocator takes up the pages".into()
        }
        Basis::LibraryCache => {
            "cuBLAS has allocated it, and it is within the size of that cache".into()
        }
        Basis::ThreadStacks if keeper.holder.is_some() => {
            "threads pile up here, and mappings with them".into()
        }
        Basis::ThreadStacks => {
            "the mappings that pile up have a guard page below them, as stacks do".into()
        }
        Basis::Birth => {
            "the step that keeps it is unknown, so this is the one that allocates most of it".into()
        }
        Basis::CounterRises => "the counter rises in this step, which allocates the memory".into(),
        Basis::CounterGuess => "the counter moves in several steps, so this is a guess at the one \
            that allocates the memory"
            .into(),
        Basis::CounterOnly => "the counter rises, but in no step that could be told".into(),
        Basis::Bisection => "bisection lets the growth through only from this step on".into(),
    };
    match (keeper.is_confirmed, keeper.may_be_accumulation) {
        (true, _) => basis + ", and bisection confirms the step",
        (false, true) => basis + "; this is its first rise, so it may be accumulation",
        (false, false) if keeper.fills_like_a_cache => basis + "; a cache may stop by itself",
        (false, false) => basis,
    }
}
