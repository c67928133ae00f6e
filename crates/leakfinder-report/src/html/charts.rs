//! The data of the page's charts. `charts.js` draws them.

use std::collections::BTreeSet;

use leakfinder_analysis::{Curve, Usage};
use serde::Serialize;

use crate::findings::{Findings, Held, Peak};
use crate::text::{printable, shortened};
use crate::units::LEAST_BYTES;

/// As many as the page has colours.
const MAX_SERIES: usize = 8;

#[derive(Serialize)]
pub(super) struct Chart {
    #[serde(skip)]
    pub(super) title: String,
    series: Vec<Series>,
    /// What is counted from left to right.
    axis: &'static str,
    /// Where each step ends.
    steps: Vec<(u64, String)>,
}

#[derive(Serialize)]
struct Series {
    name: String,
    role: Role,
    /// Pairs of iterations and bytes, in the order of the iterations.
    points: Vec<(f64, f64)>,
}

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
enum Role {
    Measured,
    Peak,
    Held,
    Projection,
    Limit,
}

impl Chart {
    /// `None` if there is nothing to draw.
    fn new(title: String, mut series: Vec<Series>) -> Option<Self> {
        // A few stray bytes, or a level that never moves, would be drawn as if they mattered.
        series.retain(|series| series.points.iter().any(|point| point.1 >= LEAST_BYTES as f64));
        let moves = |series: &Series| series.points.windows(2).any(|pair| pair[0].1 != pair[1].1);
        series.iter().any(moves).then_some(Self {
            title,
            series,
            axis: "iteration",
            steps: Vec::new(),
        })
    }

    pub(super) fn data(&self) -> String {
        serde_json::to_string(self).unwrap_or_default()
    }
}

impl Series {
    fn peak(peak: &Peak, at: u64) -> Self {
        Self { name: "peak".into(), role: Role::Peak, points: vec![(at as f64, peak.bytes as f64)] }
    }

    /// A level line at its size, from its onset on.
    fn held(held: &Held, iterations: u64) -> Self {
        let place = held.kept_at.as_ref().map(|at| format!(" at {at}")).unwrap_or_default();
        let ends =
            [held.onset.min(iterations), iterations].map(|at| (at as f64, held.total_bytes as f64));
        Self {
            name: printable(&shortened(&format!("held{place}"))).into(),
            role: Role::Held,
            points: ends.into(),
        }
    }

    fn measured(name: &str, curve: &Curve) -> Self {
        let mut points = curve.points.clone();
        points.sort_by_key(|&(iteration, _)| iteration);
        let points = points.into_iter().map(|(iteration, bytes)| (iteration as f64, bytes as f64));
        Self {
            name: printable(&shortened(name)).into(),
            role: Role::Measured,
            points: points.collect(),
        }
    }
}

/// For the host and each device, memory by kind and its projection; then each kind by step.
pub(super) fn all(findings: &Findings) -> Vec<Chart> {
    let of_peaks = findings.peaks.iter().map(|peak| peak.memory);
    let memories: BTreeSet<_> =
        findings.curves.iter().map(|curve| curve.memory).chain(of_peaks).collect();
    let mut places: Vec<_> = memories.iter().map(|memory| memory.place()).collect();
    places.dedup();

    let mut charts = Vec::new();
    for place in places {
        let by_kind = || {
            let totals = findings.curves.iter().filter(|curve| curve.step.is_none());
            let here = totals.filter(|curve| curve.memory.place() == place);
            here.map(|curve| Series::measured(&curve.memory.to_string(), curve))
        };
        let peaks = || findings.peaks.iter().filter(|peak| peak.memory.place() == place);
        let held =
            findings.held.iter().filter(|held| held.memory.place() == place).take(MAX_SERIES);
        let marks = peaks()
            .map(|peak| Series::peak(peak, peak.iteration + 1))
            .chain(held.map(|held| Series::held(held, findings.iterations)));
        charts.extend(Chart::new(format!("Live {place} memory"), by_kind().chain(marks).collect()));
        charts.extend(peaks().filter_map(timeline));
        let usage = findings.usage.iter().find(|usage| usage.place == place);
        if let Some(projection) = usage.and_then(|usage| projection(usage, findings.iterations)) {
            let title = format!("Projection to the {place} limit");
            charts.extend(Chart::new(title, by_kind().chain(projection).collect()));
        }
    }
    let growing = findings
        .leaks
        .iter()
        .chain(&findings.minor)
        .chain(findings.held.iter().map(|held| &held.growth));
    for memory in BTreeSet::from_iter(growing.map(|growth| growth.memory)) {
        let curves = findings.curves.iter().filter(|curve| curve.memory == memory);
        let by_step =
            curves.filter_map(|curve| Some(Series::measured(curve.step.as_ref()?, curve)));
        let title = format!("Kept {memory} memory, by the step that allocated it");
        charts.extend(Chart::new(title, by_step.take(MAX_SERIES).collect()));
    }
    charts
}

/// The level through the iteration of a peak.
fn timeline(peak: &Peak) -> Option<Chart> {
    let &(highest, _) = peak.course.iter().min_by_key(|point| point.1.abs_diff(peak.bytes))?;
    let mut points: Vec<_> =
        peak.course.iter().map(|&(time, bytes)| (time as f64, bytes as f64)).collect();
    points.sort_by(|a, b| a.0.total_cmp(&b.0));
    let level = Series { name: peak.memory.to_string(), role: Role::Measured, points };
    let steps =
        peak.step_ends.iter().map(|(time, name)| (*time, printable(&shortened(name)).into()));
    let title = format!("Live {} memory within iteration {}", peak.memory, peak.iteration);
    let chart = Chart::new(title, vec![level, Series::peak(peak, highest)])?;
    Some(Chart { axis: "allocation or free", steps: steps.collect(), ..chart })
}

fn projection(usage: &Usage, iterations: u64) -> Option<[Series; 2]> {
    let (used, limit) = (usage.used? as f64, usage.limit? as f64);
    let now = iterations as f64;
    let full = now + usage.iterations_left? as f64;
    let line =
        |name: &str, role, ends: [_; 2]| Series { name: name.into(), role, points: ends.into() };
    Some([
        line("all in use, projected", Role::Projection, [(now, used), (full, limit)]),
        line("limit", Role::Limit, [(0.0, limit), (full, limit)]),
    ])
}
