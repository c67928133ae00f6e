//! The evidence that follows the findings: sentences and tables under a heading.

use leakfinder_analysis::{Balance, FilledBy, StepRow, Verdict};
use leakfinder_recording::{
    Bytes, Census, CensusLine, OutOfMemory, SourceLine, StepBytes, Trial, TrialOutcome,
};

use super::dependency::{self, inside_clause};
use super::places::{file_and_line, moment, name_at, place_of};
use super::table::Align::{Left, Right};
use super::table::Table;
use super::{status, tensors};
use crate::findings::{
    BisectionFinding, Findings, Leak, OutOfMemoryFinding, Peak, RankVerdict, TreeFit,
};
use crate::text::{quoted, shortened};
use crate::units::{UNKNOWN, bytes, count, counted, ranges, statistic};

pub(crate) struct Section {
    pub(crate) title: String,
    pub(crate) sentences: Vec<String>,
    pub(crate) tables: Vec<Table>,
    /// What to do, after the tables.
    pub(crate) advice: Vec<String>,
}

impl Section {
    /// `None` if there is nothing to put under the title.
    fn new(
        title: impl Into<String>,
        sentences: impl IntoIterator<Item = String>,
        tables: impl IntoIterator<Item = Table>,
    ) -> Option<Self> {
        let sentences: Vec<_> = sentences.into_iter().filter(|text| !text.is_empty()).collect();
        let tables: Vec<_> = tables.into_iter().filter(|table| !table.rows.is_empty()).collect();
        let has_content = !sentences.is_empty() || !tables.is_empty();
        has_content.then(|| Self { title: title.into(), sentences, tables, advice: Vec::new() })
    }
}

fn cell(text: Option<String>) -> String {
    text.unwrap_or_else(|| UNKNOWN.to_owned())
}

pub(crate) fn smaller_leaks(leaks: &[&Leak], sources: &[SourceLine]) -> Option<Section> {
    Section::new("Smaller leaks", [], growth_tables(leaks, sources))
}

pub(crate) fn smaller_held(held: &[&Leak], sources: &[SourceLine]) -> Option<Section> {
    Section::new("Also held", [], growth_tables(held, sources))
}

pub(crate) fn minor(findings: &Findings) -> Option<Section> {
    let minor: Vec<_> = findings.minor.iter().collect();
    Section::new("Minor growth, under the tolerance", [], growth_tables(&minor, &findings.sources))
}

/// A row for each keeper, and the legend of those that are inside dependencies.
fn growth_tables(leaks: &[&Leak], sources: &[SourceLine]) -> Vec<Table> {
    let columns =
        [("memory", Left), ("growth", Right), ("step", Left), ("kept at", Left), ("kind", Left)];
    let row = |leak: &&Leak| {
        let (rate, unit) = status::rate(leak);
        let function = || leak.call_path.first().and_then(place_of);
        let users_line = cell(leak.kept_at.as_ref().map(file_and_line).or_else(function));
        [
            leak.memory.to_string(),
            format!("{} per {unit}", bytes(rate)),
            cell(leak.step.as_deref().map(shortened)),
            dependency::cell(users_line, &leak.inside),
            leak.kind.to_string(),
        ]
    };
    let mut tables = vec![Table::new(columns, leaks, |leak| leak.bytes_per_iteration, row)];
    tables.extend(dependency::legend(
        leaks.iter().filter_map(|leak| dependency::shown(&leak.inside)),
        sources,
    ));
    tables
}

pub(crate) fn trees(findings: &Findings) -> Option<Section> {
    let title =
        format!("Likely position: {}", findings.likely_step().map_or("unknown".into(), quoted));

    let fits =
        [("regression tree", findings.tree.as_ref()), ("classic model", findings.classic.as_ref())];
    let sentences = fits
        .into_iter()
        .filter_map(|(name, fit)| Some(rule(name, fit.filter(|fit| predicts(fit))?)));
    Section::new(title, sentences, [])
}

/// A tree that does worse on held-out rows than their mean does has predicted nothing.
pub(crate) fn predicts(fit: &TreeFit) -> bool {
    fit.step.is_some() && fit.r2.is_none_or(|r2| r2 >= 0.0)
}

fn rule(name: &str, fit: &TreeFit) -> String {
    let scores = [("MSE", fit.mse), ("R²", fit.r2)].into_iter();
    let scores = scores.filter_map(|(name, score)| Some(format!("{name} {}", statistic(score?))));
    match scores.collect::<Vec<_>>().join(", ").as_str() {
        "" => format!("{name}: {}", fit.rule),
        scores => format!("{name}: {} (held-out {scores})", fit.rule),
    }
}

pub(crate) fn steps(findings: &Findings) -> Option<Section> {
    let blamed = |row: &StepRow| {
        let blames =
            |leak: &Leak| leak.memory == row.memory && leak.step.as_ref() == Some(&row.step);
        findings.leaks.iter().any(blames)
    };
    let columns = [
        ("step", Left),
        ("memory", Left),
        ("allocated", Right),
        ("kept", Right),
        ("peak", Right),
        ("ends at", Left),
        ("", Left),
    ];
    let row = |row: &StepRow| {
        [
            shortened(&row.step),
            row.memory.to_string(),
            cell(row.allocated.map(bytes)),
            cell(row.kept.map(bytes)),
            cell(row.peak.map(bytes)),
            cell(row.at.as_ref().map(file_and_line)),
            if blamed(row) { "<- leak" } else { "" }.to_owned(),
        ]
    };
    let weight = |row: &StepRow| (blamed(row), row.kept.unwrap_or(0), row.allocated);
    let table = Table::new(columns, &findings.steps, weight, row);
    Section::new("Steps, per iteration (kept: allocated there and still live)", [], [table])
}

pub(crate) fn balances(findings: &Findings) -> Option<Section> {
    let columns = [
        ("place", Left),
        ("charged", Right),
        ("live blocks", Right),
        ("free, but held", Right),
        ("stacks, contexts", Right),
        ("the finder", Right),
        ("unexplained", Right),
    ];
    let row = |balance: &Balance| {
        let Balance { place, charged, live, slack, fixed, own, unexplained, .. } = *balance;
        let [charged, live, slack, fixed, own] = [charged, live, slack, fixed, own].map(bytes);
        [place.to_string(), charged, live, slack, fixed, own, Bytes(unexplained as f64).to_string()]
    };
    let table = Table::new(columns, &findings.balances, |balance| balance.charged, row);
    Section::new("What is charged, at the end", [], [table])
}

pub(crate) fn bisection(findings: &Findings) -> Option<Section> {
    let search = findings.bisection.as_ref()?;
    let trials = counted(search.trials.len() as u64, "trial");
    let title = format!("Bisection: {trials}, {}", counted(search.cut_points as u64, "cut point"));
    let columns = [
        ("cut after", Left),
        ("line", Left),
        ("iterations", Right),
        ("growth each", Right),
        ("outcome", Left),
    ];
    let row = |trial: &Trial| {
        [
            shortened(&trial.cut.step),
            cell(trial.cut.at.as_ref().map(file_and_line)),
            count(trial.iterations),
            cell(trial.bytes_per_iteration.map(|rate| Bytes(rate).to_string())),
            outcome(trial.outcome).to_owned(),
        ]
    };
    Section::new(
        title,
        bisection_summary(search, findings),
        [Table::new(columns, &search.trials, |_| (), row)],
    )
}

/// What the cuts have found, and how that compares with watching.
pub(crate) fn bisection_summary(search: &BisectionFinding, findings: &Findings) -> Vec<String> {
    [search.summary.clone()].into_iter().chain(comparison(search, findings.leaks.first())).collect()
}

fn comparison(search: &BisectionFinding, passive: Option<&Leak>) -> Option<String> {
    let by_cuts = name_at(search.step.as_ref()?, search.at.as_ref());
    let by_watching = name_at(search.watched.as_ref()?, passive?.kept_at.as_ref());
    let relation = match search.agrees? {
        true if search.step == search.watched => "they agree",
        true => "cutting found growth there too, but less",
        false => "they DISAGREE",
    };
    Some(format!("by cutting: {by_cuts}; by watching: {by_watching}; {relation}"))
}

fn outcome(outcome: TrialOutcome) -> &'static str {
    match outcome {
        TrialOutcome::Flat => "flat",
        TrialOutcome::Leaks => "leaks",
        TrialOutcome::CutOnlyGrowth => "grows only because the cut skips clean-up",
        TrialOutcome::DoesNotCut => "does not end the iteration",
        _ => "unknown",
    }
}

pub(crate) fn out_of_memory(findings: &Findings) -> Option<Section> {
    let OutOfMemoryFinding { failure, explanation, filled_by, .. } =
        findings.out_of_memory.as_ref()?;
    let title = format!("Out of memory on {}", failure.memory.place());
    // A peak that is to blame follows, and has the same lines as a tree.
    let has_tree = |peak: &Peak| peak.memory == failure.memory && !peak.sites.is_empty();
    let is_repeated = *filled_by == FilledBy::Peak && findings.peaks.iter().any(has_tree);
    let lines: &[_] = if is_repeated { &[] } else { &failure.lines };
    let tables = [live_by_step("live, born in step", &failure.live), live_by_line(lines)];
    let mut sentences = vec![failed_request(failure)];
    sentences.extend(failed_line(failure, &findings.sources));
    sentences.push(explanation.clone());
    Section::new(title, sentences, tables)
}

/// The text of the innermost line of a failed request, with its place.
pub(crate) fn failed_line(failure: &OutOfMemory, sources: &[SourceLine]) -> Option<String> {
    if let Some(call) = dependency::shown(&failure.inside) {
        return Some(format!(
            "{} is {}",
            dependency::short_name(call),
            quoted(dependency::source_text(call, sources)?)
        ));
    }
    let at = failure.frame.as_ref()?.at.as_ref()?;
    let text = SourceLine::find(sources, &at.file, at.line)?;
    Some(format!("line {} is {}", at.line, quoted(text.trim())))
}

pub(crate) fn failed_request(failure: &OutOfMemory) -> String {
    let what = match failure.requested {
        0 => "a launch or a load".to_owned(),
        size => format!("a request for {}", bytes(size)),
    };
    let mut request = format!("{what} failed in {}", moment(&failure.step, failure.iteration));
    request.extend(failure.frame.as_ref().and_then(place_of).map(|place| format!(", at {place}")));
    request += &inside_clause(&failure.inside);
    if failure.failures > 1 {
        request += &format!(" (the last of {} failures)", count(failure.failures));
    }
    request
}

pub(crate) fn census(census: &Census) -> Option<Section> {
    let title = format!("Census of live tensors at iteration {}", count(census.iteration));
    let tables =
        [live_by_line(&census.lines), live_by_step("other memory, by step", &census.other)];
    let sentence = census.lines.is_empty().then(|| "no live tensor has a known line".to_owned());
    Section::new(title, sentence, tables)
}

fn live_by_line(lines: &[CensusLine]) -> Table {
    let columns = [
        ("line", Left),
        ("op", Left),
        ("memory", Left),
        ("storages", Right),
        ("bytes", Right),
        ("tensors", Left),
    ];
    let row = |line: &CensusLine| {
        [
            dependency::cell(cell(line.frame.as_ref().and_then(place_of)), &line.inside),
            cell(line.op.as_deref().map(shortened)),
            line.memory.to_string(),
            count(line.count),
            bytes(line.bytes),
            tensors::shapes(&line.tensors, 1),
        ]
    };
    Table::new(columns, lines, |line| line.bytes, row)
}

fn live_by_step(heading: &'static str, steps: &[StepBytes]) -> Table {
    let row =
        |live: &StepBytes| [shortened(&live.step), live.memory.to_string(), bytes(live.bytes)];
    Table::new([(heading, Left), ("memory", Left), ("bytes", Right)], steps, |live| live.bytes, row)
}

pub(crate) fn ranks(findings: &Findings) -> Option<Section> {
    let sentences = [Verdict::Leak, Verdict::Inconclusive, Verdict::NoLeak].map(|verdict| {
        let alike = || findings.ranks.iter().filter(|rank| rank.verdict == verdict);
        let iterations = |rank: &RankVerdict| rank.iterations;
        let (fewest, most) = (alike().map(iterations).min()?, alike().map(iterations).max()?);
        let from = if fewest < most { format!("{} to ", count(fewest)) } else { String::new() };
        let single = || alike().filter(|one| one.twin.is_none());
        let ranks: Vec<_> = single().filter_map(|one| one.rank).collect();
        let pids: Vec<_> = single().filter(|one| one.rank.is_none()).map(|one| one.pid).collect();
        let twins = alike().filter_map(|one| match (one.rank, one.twin?) {
            (Some(rank), twin) => Some(format!("rank {rank} #{twin} (process {})", one.pid)),
            (None, twin) => Some(format!("process {} #{twin}", one.pid)),
        });
        let names = [("rank", "ranks", ranks), ("process", "processes", pids)].into_iter();
        let names =
            names.filter(|(.., numbers)| !numbers.is_empty()).map(|(one, many, numbers)| {
                format!("{} {}", if numbers.len() == 1 { one } else { many }, ranges(&numbers))
            });
        let names = names.chain(twins).collect::<Vec<_>>().join(" and ");
        let (verdict, most) = (status::verdict(verdict), counted(most, "iteration"));
        Some(format!("{verdict}: {names} ({from}{most})"))
    });
    Section::new("Ranks", sentences.into_iter().flatten(), [])
}
