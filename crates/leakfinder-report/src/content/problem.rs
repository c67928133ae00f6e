//! One keeper, with all the kinds of memory that it holds.

use leakfinder_analysis::{Confidence, Follows, Pattern};
use leakfinder_recording::{Frame, Kind, Location, Step};
use rustc_hash::FxHashSet;

use super::call_tree::has_no_name;
use super::dependency::{self, inside_clause};
use super::excerpt::{Excerpt, Excerpts};
use super::places::{file_and_line, name_at, place_of};
use super::status::{self, rate};
use super::tensors;
use crate::findings::{AllocationSite, Checkpoint, Findings, Leak, RouteRate};
use crate::text::{printable, quoted, shortened};
use crate::units::{bytes, count, percent, ranges};

/// Further problems are only listed.
const MAX_PROBLEMS: usize = 8;
const MAX_HELD: usize = 3;
const MAX_SITES: usize = 3;
const MAX_SHAPES: usize = 3;
const MAX_CALLS: usize = 8;
/// Lines that allocate a smaller share than this are not worth the reader's time.
const MIN_SHARE: f64 = 0.1;

pub(crate) struct Problem<'a> {
    /// `leak` or `held`.
    pub(crate) label: &'static str,
    pub(crate) title: String,
    /// The line to change, when no excerpt shows it.
    pub(crate) origin: Option<&'a Location>,
    pub(crate) excerpts: Vec<Excerpt>,
    /// The way by which a kept graph pins its tensors.
    #[cfg_attr(not(feature = "html"), allow(dead_code))]
    pub(crate) pinning: Option<Pinning>,
    /// Its largest entry.
    pub(crate) main: &'a Leak,
    /// Labelled sentences, the fix first.
    pub(crate) facts: Vec<(&'static str, String)>,
}

/// A keeper, the tensor that it holds, and what that tensor's graph keeps alive.
#[cfg_attr(not(feature = "html"), allow(dead_code))]
pub(crate) struct Pinning {
    pub(crate) keeper: String,
    pub(crate) root: String,
    /// Each shape, with its bytes.
    pub(crate) pinned: Vec<(String, String)>,
}

impl Pinning {
    fn of(leak: &Leak) -> Option<Self> {
        let pinned = tensors::by_shape(&leak.tensors)
            .into_iter()
            .map(|one| (shortened(&one.to_string()), bytes(one.bytes)));
        Some(Self {
            keeper: file_and_line(leak.kept_at.as_ref()?),
            root: shortened(&leak.graph_root.as_ref()?.to_string()),
            pinned: pinned.collect(),
        })
    }
}

impl<'a> Problem<'a> {
    /// The largest problems, and the leaks that belong to none of those.
    pub(crate) fn largest(findings: &'a Findings) -> (Vec<Self>, Vec<&'a Leak>) {
        let (groups, rest) = by_problem(findings.leaks.iter(), MAX_PROBLEMS);
        // A projection sums all growth in its place, so it is told once.
        let mut projected = FxHashSet::default();
        let problems = groups.iter().map(|(main, group)| {
            let mut problem = Self::new(main, group, findings);
            let usage = group.iter().filter_map(|leak| status::usage_of(findings, leak.memory));
            let untold = usage.filter(|usage| projected.insert(usage.place));
            problem.facts.extend(untold.filter_map(status::fullness).map(|text| ("limit", text)));
            problem
        });
        (problems.collect(), rest)
    }

    /// The same for what is held.
    pub(crate) fn largest_held(findings: &'a Findings) -> (Vec<Self>, Vec<&'a Leak>) {
        let (groups, rest) = by_problem(findings.held.iter().map(|held| &held.growth), MAX_HELD);
        let problems = groups.iter().filter_map(|(main, group)| {
            let pattern = findings.held.iter().find(|held| held.problem == main.problem)?.pattern;
            let mut problem = Self::new(main, group, findings);
            let course = match pattern {
                Pattern::Cycle => "builds up and is given back",
                Pattern::Bounded => "has built up, within its bound",
                Pattern::Fragmentation => "is free, but too fragmented to be reused",
                _ => "has built up and stays",
            };
            problem.label = "held";
            problem.title = format!("{} {course}{}{}", amounts(group), step(main), between(main));
            problem.facts.retain(|fact| fact.0 != "so far");
            let (rate, unit) = rate(main);
            let rise =
                format!("by {} per {unit}, from iteration {}", bytes(rate), count(main.onset));
            problem.facts.extend([("pattern", pattern.to_string()), ("rose", rise)]);
            if pattern == Pattern::Fragmentation {
                problem.title = format!("{} {course}", amounts(group));
                let usage = status::usage_of(findings, main.memory);
                problem.facts.extend(usage.and_then(status::fullness).map(|text| ("limit", text)));
            }
            Some(problem)
        });
        (problems.collect(), rest)
    }

    /// Leaves out the facts that only back the answer up.
    pub(crate) fn shorten(&mut self) {
        const EVIDENCE: [&str; 6] = ["kind", "reserved", "routes", "pattern", "rose", "so far"];
        let (is_sure, has_line) =
            (self.main.confidence == Confidence::High, self.main.kept_at.is_some());
        self.facts.retain(|&(label, _)| match label {
            "confidence" => !is_sure,
            // Without a line, the calls and the checkpoints are all that the reader has.
            "calls" | "step" | "allocated" => !has_line,
            _ => !EVIDENCE.contains(&label),
        });
    }

    fn new(main: &'a Leak, group: &[&Leak], findings: &'a Findings) -> Self {
        let mut excerpts = Excerpts::new(&findings.sources);
        let at = main.kept_at.as_ref();
        let cause_shown = at.is_some_and(|at| excerpts.mark(at, main.cause.clone(), true));
        let reserved_at = main.reserved_at.as_ref();
        let reservation = reserved_at
            .filter(|at| !excerpts.mark(at, "its buffer is allocated here".into(), false));
        let unshown_dependency = main.inside.last().filter(|call| {
            let package = dependency::package_and_version(call);
            !excerpts.mark_dependency(call, format!("the call leads here, inside {package}"))
        });
        let (mut unshown_sites, mut sites_shown) = (Vec::new(), false);
        let sites = main.allocation_sites.iter().filter(|site| site.share >= MIN_SHARE);
        for site in sites.take(MAX_SITES) {
            let (share, step) = (percent(site.share), step_clause(site, main));
            let label = format!("{share} of it is allocated here{step}");
            // A second mark on the keeper's own call would only repeat it.
            let is_keeper = cause_shown && site.frame.at.as_ref() == at;
            if is_keeper || site.frame.at.as_ref().is_some_and(|at| excerpts.mark(at, label, false))
            {
                sites_shown = true;
            } else {
                unshown_sites.push(site);
            }
        }
        let excerpts = excerpts.finish();

        let facts = [
            ("cause", (!cause_shown).then(|| main.cause.clone())),
            ("inside", unshown_dependency.map(dependency::full_name)),
            ("help", Some(main.fix.clone())),
            (
                "KV cache",
                main.kv_cache
                    .map(|c| tensors::kv_figures(c.bytes_per_token, c.tokens, c.tokens_that_fit)),
            ),
            (
                "when full",
                main.bytes_when_full
                    .map(|full| format!("about {}; a ring buffer stops there", bytes(full))),
            ),
            ("tensors", Some(tensors::shapes(&main.tensors, MAX_SHAPES))),
            ("kind", Some(kind(main))),
            ("reserved", reservation.map(|at| format!("at {}", file_and_line(at)))),
            ("stored", main.stored_between.as_ref().map(stored_between)),
            ("only", main.when.clone()),
            ("follows", follows(main)),
            ("routes", Some(routes(main))),
            (
                "made by",
                main.c_function.as_deref().filter(|_| main.kind != Kind::Native).map(quoted),
            ),
            ("step", checkpoints(main).filter(|_| !main.is_whole_body)),
            ("calls", call_path(&main.call_path, at.is_some())),
            ("allocated", allocation(main, &unshown_sites, sites_shown)),
            ("confidence", Some(confidence(main))),
            ("so far", Some(total(main, group))),
        ];
        let facts = facts.into_iter().filter_map(|(label, text)| Some((label, text?)));
        Self {
            label: "leak",
            title: format!("{}{}{}", growth(group), step(main), between(main)),
            origin: at.filter(|_| !cause_shown),
            pinning: Pinning::of(main),
            main,
            excerpts,
            facts: facts.filter(|(_, text)| !text.is_empty()).collect(),
        }
    }
}

/// The largest entry of a problem, and all of them.
type Group<'a> = (&'a Leak, Vec<&'a Leak>);

/// The first `most` problems, and the entries that belong to none of those.
fn by_problem<'a>(
    leaks: impl Iterator<Item = &'a Leak>,
    most: usize,
) -> (Vec<Group<'a>>, Vec<&'a Leak>) {
    let (mut groups, mut rest) = (Vec::<Group<'a>>::new(), Vec::new());
    for leak in leaks {
        let has_room = groups.len() < most;
        match groups.iter_mut().find(|(main, _)| main.problem == leak.problem) {
            Some((_, group)) => group.push(leak),
            None if has_room => groups.push((leak, vec![leak])),
            None => rest.push(leak),
        }
    }
    (groups, rest)
}

/// A leak in one line: its memory, rate, step and line, and the dependency's line if it has one.
///
/// ```
/// use leakfinder_analysis::Confidence;
/// use leakfinder_report::Leak;
/// use leakfinder_recording::Memory;
///
/// let mut leak = Leak::new(Memory::Heap, 43_242);
/// (leak.step, leak.confidence) = (Some("log".into()), Confidence::High);
/// let line = leakfinder_report::headline(&leak);
/// assert_eq!(line, "heap grows by 42.2 KiB per iteration, in step `log`");
/// ```
pub fn headline(leak: &Leak) -> String {
    let verb = if leak.reserved { "reserved" } else { "kept" };
    let line = leak.kept_at.as_ref().map(|at| format!(", {verb} at {}", file_and_line(at)));
    let place = line.unwrap_or_default() + &inside_clause(&leak.inside);
    printable(&format!("{}{}{place}", growth(&[leak]), step(leak))).into()
}

fn growth(group: &[&Leak]) -> String {
    let rates = group.iter().enumerate().map(|(index, leak)| {
        let verb = if index == 0 { "grows by" } else { "by" };
        format!("{} {verb} {}", leak.memory, bytes(rate(leak).0))
    });
    let ranks = match group.first().map(|leak| (leak.ranks.as_slice(), leak.rank)) {
        Some((ranks @ [_, _, ..], _)) => format!(" on ranks {}", ranges(ranks)),
        Some((_, Some(rank))) => format!(" on rank {rank}"),
        _ => String::new(),
    };
    let unit = group.first().map_or("iteration", |leak| rate(leak).1);
    format!("{} per {unit}{ranks}", rates.collect::<Vec<_>>().join(" and "))
}

/// False if `step` is the `end` of a loop without checkpoints, a name that the user never wrote.
fn is_worth_naming(step: &str, leak: &Leak) -> bool {
    !(leak.is_whole_body && leak.step.as_deref() == Some(step))
}

/// ", in `forward`", or nothing.
fn step_clause(site: &AllocationSite, leak: &Leak) -> String {
    if is_worth_naming(&site.step, leak) {
        format!(", in {}", quoted(&site.step))
    } else {
        String::new()
    }
}

fn step(leak: &Leak) -> String {
    match (&leak.step, leak.confidence) {
        _ if leak.is_whole_body => String::new(),
        (Some(step), Confidence::Low) => format!(", allocated in step {}", quoted(step)),
        (Some(step), _) => format!(", in step {}", quoted(step)),
        (None, _) => String::new(),
    }
}

fn between(leak: &Leak) -> String {
    let Some((after, before)) = leak.after.as_ref().zip(leak.before.as_ref()) else {
        return String::new();
    };
    let phrase = match (after.name.as_str(), before.name.as_str()) {
        (Step::NEXT, _) => return String::new(),
        (_, Step::END) => format!(" (after {})", quoted(&after.name)),
        _ => format!(" (between {} and {})", quoted(&after.name), quoted(&before.name)),
    };
    // Steps that are named by their source text would bury the rest of the title.
    if phrase.len() <= 48 { phrase } else { String::new() }
}

fn kind(leak: &Leak) -> String {
    // For a plain collection the view is the cause, and has been told.
    match leak.view.filter(|_| leak.kind != Kind::GrowingCollection) {
        Some(view) => {
            let (elements, storage) = (count(view.elements), bytes(view.storage_bytes));
            format!("{}; a view of {elements} elements pins a storage of {storage}", leak.kind)
        }
        None => leak.kind.to_string(),
    }
}

fn follows(leak: &Leak) -> Option<String> {
    match leak.follows? {
        Follows::Clock => Some("the clock: it goes on while no request ends".into()),
        // What a request's own step leaves behind follows the requests as a matter of course.
        _ if leak.before.is_some() => None,
        _ => Some("the requests: it stops when the traffic pauses".into()),
    }
}

fn routes(leak: &Leak) -> String {
    let rate = |rate: &RouteRate| {
        format!("{} per request to {}", bytes(rate.bytes_per_request), quoted(&rate.route))
    };
    leak.routes.iter().take(MAX_SITES).map(rate).collect::<Vec<_>>().join("; ")
}

fn stored_between([from, to]: &[Location; 2]) -> String {
    format!("between {} and line {}", file_and_line(from), to.line)
}

fn checkpoints(leak: &Leak) -> Option<String> {
    let named = |checkpoint: &Checkpoint| name_at(&checkpoint.name, checkpoint.at.as_ref());
    match (leak.after.as_ref().map(named), leak.before.as_ref().map(named)) {
        (Some(after), Some(before)) => Some(format!("between {after} and {before}")),
        (Some(after), None) => Some(format!("after {after}")),
        (None, before) => before.map(|before| format!("up to {before}")),
    }
}

/// The calls from the loop to the keeper, unless the keeper's line is all there is to say.
fn call_path(path: &[Frame], line_known: bool) -> Option<String> {
    let call = |frame: &Frame| match &frame.function {
        // The compiler's names for closures and async blocks say less than their lines do.
        Some(function) if !has_no_name(function) => Some(name_at(function, frame.at.as_ref())),
        _ => frame.at.as_ref().map(file_and_line),
    };
    let mut calls: Vec<_> = path.iter().filter_map(call).take(MAX_CALLS + 1).collect();
    if let Some(outermost) = calls.get_mut(MAX_CALLS) {
        *outermost = "…".to_owned();
    }
    calls.reverse();
    (calls.len() > usize::from(line_known)).then(|| calls.join(" -> "))
}

/// Where the memory is allocated, as far as the excerpts do not show it.
fn allocation(leak: &Leak, unshown: &[&AllocationSite], some_shown: bool) -> Option<String> {
    let site = |site: &&AllocationSite| {
        let place = place_of(&site.frame)?;
        Some(format!("{} at {place}{}", percent(site.share), step_clause(site, leak)))
    };
    let sites: Vec<_> = unshown.iter().filter_map(site).collect();
    if !sites.is_empty() {
        return Some(sites.join("; "));
    }
    let steps = leak.allocated_in.iter().filter(|step| is_worth_naming(step, leak));
    let steps: Vec<_> = steps.take(MAX_SITES).map(|s| quoted(s)).collect();
    (!some_shown && !steps.is_empty()).then(|| format!("in {}", steps.join(", ")))
}

fn confidence(leak: &Leak) -> String {
    match leak.evidence.as_str() {
        "" => leak.confidence.to_string(),
        evidence => format!("{}; {evidence}", leak.confidence),
    }
}

fn amounts(group: &[&Leak]) -> String {
    let amounts =
        group.iter().map(|leak| format!("{} of {}", bytes(leak.total_bytes), leak.memory));
    format!("{} memory", amounts.collect::<Vec<_>>().join(" and "))
}

fn total(main: &Leak, group: &[&Leak]) -> String {
    format!("{}, since iteration {}", amounts(group), count(main.onset))
}
