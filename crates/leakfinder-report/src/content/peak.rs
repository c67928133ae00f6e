//! The short table of a peak.

use leakfinder_recording::{Frame, Part, SourceLine};

use super::dependency;
use super::places::place_of;
use super::sections::Section;
use super::table::Align::{Left, Right};
use super::table::Table;
use crate::findings::{Peak, PeakSite};
use crate::text::{quoted, shortened};
use crate::units::{UNKNOWN, bytes, count, counted, percent};

pub(crate) fn part(part: Part) -> &'static str {
    match part {
        Part::BeforeLoop => "before the loop",
        Part::Earlier => "earlier iterations",
        Part::Graph => "forward/graph",
        Part::Backward => "backward pass",
        Part::Optimizer => "optimizer step",
        Part::Rest => "rest of the iteration",
        _ => "not known",
    }
}

/// The table has at most so many `sites`, and its rows add up to the peak.
pub(crate) fn section(peak: &Peak, sites: usize, sources: &[SourceLine]) -> Section {
    let title = format!(
        "Peak: {} of {} memory, in step {} of iteration {}",
        bytes(peak.bytes),
        peak.memory,
        quoted(&peak.step),
        count(peak.iteration)
    );
    let share = |amount: u64| percent(amount as f64 / peak.bytes as f64);
    let is_visible = |amount: u64| amount > peak.bytes / 200;
    let parts = peak.parts.iter().filter(|&(_, &amount)| is_visible(amount));
    let parts: Vec<_> =
        parts.map(|(&which, &amount)| format!("{} {}", part(which), bytes(amount))).collect();

    let shown = peak.sites.iter().take(sites).take_while(|site| is_visible(site.bytes)).count();
    let (shown, smaller) = peak.sites.split_at(shown);
    let row = |site: &PeakSite| {
        let place = place_of(&Frame { function: site.function.clone(), at: site.at.clone() });
        let place = match (place, site.inside.last()) {
            (Some(place), _) => dependency::cell(place, &site.inside),
            (None, Some(call)) => dependency::short_name(call),
            (None, None) => UNKNOWN.into(),
        };
        let op = site.op.as_deref().map_or(UNKNOWN.into(), shortened);
        (site.bytes, [place, op, shortened(&site.step), part(site.part).into()])
    };
    let sums = [
        (
            smaller.iter().map(|site| site.bytes).sum(),
            counted(smaller.len() as u64, "smaller site"),
        ),
        (peak.older, "older than the finder".into()),
        (peak.other - peak.older, "no line known".into()),
    ];
    let sums = sums.into_iter().filter(|(amount, _)| *amount > 0);
    let sums =
        sums.map(|(amount, label)| (amount, [label, String::new(), String::new(), String::new()]));
    let rows: Vec<_> = shown.iter().map(row).chain(sums).collect();
    let columns = [
        ("bytes", Right),
        ("share", Right),
        ("line", Left),
        ("op", Left),
        ("born in", Left),
        ("part", Left),
    ];
    let cells = |(amount, cells): &(u64, [String; 4])| {
        let [place, op, step, part] = cells.clone();
        [bytes(*amount), share(*amount), place, op, step, part]
    };
    let is_broken_down = !peak.shares.is_empty();
    let mut tables = Vec::new();
    if is_broken_down {
        tables.push(Table::new(columns, &rows, |_| (), cells));
        let calls = shown.iter().filter_map(|site| site.inside.last());
        tables.extend(dependency::legend(calls, sources));
    }
    Section {
        title,
        sentences: is_broken_down.then(|| parts.join(", ")).into_iter().collect(),
        tables,
        advice: peak.advice.clone(),
    }
}
