//! A diff in words.

use std::fmt;

use leakfinder_analysis::Verdict;

use super::{Change, Diff, PeakChange, SiteChange};
use crate::content::dependency::inside_clause;
use crate::content::{headline, status};
use crate::text::{printable, shortened, shortened_path};
use crate::units::bytes;

const MAX_SITES: usize = 8;
/// A line whose change is under one part in this many of the peak is not listed.
const NEGLIGIBLE: u64 = 200;

impl fmt::Display for Diff {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let outcome = match self.after {
            _ if self.is_worse => "worse",
            Verdict::Inconclusive => "inconclusive",
            _ => "no worse",
        };
        writeln!(
            f,
            "{outcome}: {} before, {} after",
            status::verdict(self.before),
            status::verdict(self.after)
        )?;
        self.reason
            .iter()
            .try_for_each(|reason| writeln!(f, "   = reason: {}", printable(reason)))?;
        for leak in &self.leaks {
            let label = match leak.change {
                Change::New => "new",
                Change::Faster => "faster",
                Change::Same => "same",
                Change::Slower => "slower",
                Change::Unknown => "unknown",
                Change::Fixed => "fixed",
            };
            let earlier = leak.before.as_ref().filter(|_| leak.after.is_some());
            let earlier =
                earlier.map(|leak| format!(" (it was {})", bytes(leak.bytes_per_iteration)));
            let latest = leak.after.as_ref().or(leak.before.as_ref()).map(headline);
            writeln!(f, "{label}: {}{}", latest.unwrap_or_default(), earlier.unwrap_or_default())?;
        }
        self.peaks.iter().try_for_each(|peak| write_peak(f, peak))
    }
}

fn write_peak(f: &mut fmt::Formatter<'_>, peak: &PeakChange) -> fmt::Result {
    let [before, after] =
        [peak.before, peak.after].map(|amount| amount.map_or("unmeasured".into(), bytes));
    let percent = peak.before.filter(|&before| before > 0).zip(peak.after);
    let percent = percent
        .map(|(before, after)| format!(" ({:+.1}%)", (after as f64 / before as f64 - 1.0) * 100.0));
    let label = if peak.is_higher { "higher peak" } else { "peak" };
    writeln!(
        f,
        "{label}: {} goes from {before} to {after}{}",
        peak.memory,
        percent.unwrap_or_default()
    )?;
    let least = peak.before.max(peak.after).unwrap_or(0) / NEGLIGIBLE;
    let change = |before: u64, after: u64| i128::from(after) - i128::from(before);
    let sites = peak.sites.iter().filter(|site| site.before.abs_diff(site.after) > least);
    let mut rows: Vec<_> =
        sites.take(MAX_SITES).map(|site| (change(site.before, site.after), place(site))).collect();
    let whole = peak.before.zip(peak.after).map_or(0, |(before, after)| change(before, after));
    let rest = whole - rows.iter().map(|row| row.0).sum::<i128>();
    rows.extend(
        (rest.abs() > least.into())
            .then(|| (rest, "smaller changes, and bytes with no line".into())),
    );
    rows.into_iter().try_for_each(|(change, place)| {
        let sign = if change > 0 { '+' } else { '-' };
        let change = format!("{sign}{}", bytes(change.unsigned_abs() as u64));
        writeln!(f, "  {change:>11}  {}", printable(&place))
    })
}

fn place(site: &SiteChange) -> String {
    let line = site.at.as_ref().map(|at| format!("{}:{}", shortened_path(&at.file), at.line));
    let place =
        line.or(site.function.as_deref().map(shortened)).unwrap_or("outside your code".into());
    let place = place + &inside_clause(&site.inside);
    site.op.as_deref().map_or(place.clone(), |op| format!("{place}  {}", shortened(op)))
}
