//! The three shapes of a leak: frequent rises, rare ones, and doubling.

use super::floor::{Floor, Rise};
use super::pace::{Pace, Trend, last_third};

/// The shortest stretch of frequent rises that counts.
const MIN_STRETCH: u64 = 16;

pub(super) fn rising(floor: &Floor) -> Option<Trend> {
    let common = frequent(floor, floor.end);
    // Rare, large rises hide among frequent small ones, so they are looked at alone too.
    let usual = median(floor.rises.iter().map(|rise| rise.bytes));
    let large: Vec<_> = floor.rises.iter().copied().filter(|r| r.bytes > 10.0 * usual).collect();
    let rare_ones = rare(floor, &floor.rises);
    // A run that ends within one of several bursts has the bursts' mean rate.
    let main = match (common, rare_ones) {
        (Some(common), Some(rare)) if common.onset > last_third(floor.end) => {
            Some(if common.total > rare.total / 2 { common } else { rare })
        }
        _ => common.or(rare_ones),
    };
    let others = [rare(floor, &large), doubling(floor, main.is_some())];
    others.into_iter().flatten().fold(main, |best, other| match best {
        Some(best) if other.rate < best.rate => Some(best),
        _ => Some(other),
    })
}

/// Many rises, spread evenly over a stretch that lasts until `end`.
pub(super) fn frequent(floor: &Floor, end: u64) -> Option<Trend> {
    let third = (end / 3).max(MIN_STRETCH);
    let shorter = std::iter::successors(Some(third), |len| Some(len / 2));
    let recent = shorter.take_while(|&len| len > MIN_STRETCH / 2).map(|l| l.max(MIN_STRETCH));
    // A much faster leak that began later outranks the one that was there before.
    let recent = recent
        .filter_map(|len| stretch(floor, end, len, if len == third { 8 } else { 12 }))
        .reduce(|longer, shorter| if shorter.rate > 3.0 * longer.rate { shorter } else { longer });
    // A longer stretch at the same rate gives a more exact one.
    let agrees = |long: &Trend| recent.is_none_or(|r| (long.rate - r.rate).abs() < 0.15 * r.rate);
    [end, last_third(end)]
        .into_iter()
        .filter_map(|len| stretch(floor, end, len, 8))
        .find(agrees)
        .or(recent)
}

fn stretch(floor: &Floor, end: u64, len: u64, min_rises: usize) -> Option<Trend> {
    // What rose lately may yet be given back. If that takes little time, it is left out.
    let unsettled = floor.settling + floor.settling / 4;
    let settled = len >= 5 * unsettled;
    let end = if settled { end.saturating_sub(unsettled) } else { end };
    let start = end.saturating_sub(len);
    let rises = floor.between(start, end);
    let (first, last) = (rises.first()?, rises.last()?);
    let longest_gap = rises.windows(2).map(|pair| pair[1].at - pair[0].at).max()?;
    // Old samples are merged, so only the recent gaps show the pace.
    let gap = rises.windows(2).rev().take(32).map(|pair| pair[1].at - pair[0].at).max()?;
    let is_recent = |at: u64| end.saturating_sub(at) <= (2 * gap + 1).max(4);
    // A dip of a full buffer in the same account can hide the last rises, but not their blocks.
    let is_hidden = is_recent(floor.last_gain)
        && total(rises) * (end - last.at) as f64 <= 3.0 * floor.noise * len as f64;
    if rises.len() < min_rises || !(is_recent(last.at) || is_hidden) || longest_gap > len / 3 {
        return None;
    }

    let quarter = |i: u64| start + (end - start) * i / 4;
    let quarters = [0, 1, 2, 3].map(|i| total(floor.between(quarter(i), quarter(i + 1))));
    let typical = median(quarters.into_iter());
    // A buffer that filled earlier must not lend its rises to the drift that follows.
    let slows_down = quarters[0] + quarters[1] > 3.0 * (quarters[2] + quarters[3])
        || quarters[3] < quarters[0].min(quarters[1]) / 3.0;
    if typical <= 0.0 || slows_down || quarters.iter().any(|&bytes| bytes < typical / 4.0) {
        return None;
    }
    let rate = if quarters.iter().any(|&bytes| bytes > 3.0 * typical) {
        4.0 * typical / (end - start) as f64
    } else {
        without_a_jump(&rises[1..]) / (last.at - first.at) as f64
    };
    // Ever rarer highs, and a full buffer of items that vary in size, drift but gain no blocks.
    let latest = floor.between(end - (end - start) / 6, end);
    let stands_out = if gains_blocks(floor, latest, 1) {
        settled || rate * (last.at - first.at) as f64 > 4.0 * floor.noise
    } else {
        let is_dense = 8 * gap <= len && 6.0 * total(latest) > rate * len as f64 / 3.0;
        let was_filling = gains_blocks(floor, rises, rises.len() / 2);
        is_dense
            && !was_filling
            && (len >= 20 * unsettled || total(floor.between(quarter(2), end)) > 6.0 * floor.noise)
    };
    stands_out.then(|| trend(floor, rate, onset(floor, rises, longest_gap), Pace::Every(gap)))
}

/// The sum of rises, with the usual size in place of one that dwarfs the others.
fn without_a_jump(rises: &[Rise]) -> f64 {
    let per_iteration = |rise: &Rise| rise.bytes / (rise.at - rise.since).max(1) as f64;
    let usual = median(rises.iter().map(per_iteration));
    let mut jumps = rises.iter().filter(|rise| per_iteration(rise) > 8.0 * usual);
    match (jumps.next(), jumps.next()) {
        (Some(jump), None) => total(rises) - jump.bytes + usual * (jump.at - jump.since) as f64,
        _ => total(rises),
    }
}

/// Follows rises of a like pace and size back from those of a stretch.
fn onset(floor: &Floor, rises: &[Rise], gap: u64) -> u64 {
    let usual = median(rises.iter().map(|rise| rise.bytes));
    let mut first = rises[0];
    for rise in floor.between(0, first.at).iter().rev().filter(|rise| rise.bytes > usual / 16.0) {
        if first.since.saturating_sub(rise.at) > 2 * gap {
            break;
        }
        first = *rise;
    }
    if first.since <= 1 { 0 } else { first.at }
}

/// A few rises, or bursts of them, that keep coming.
fn rare(floor: &Floor, rises: &[Rise]) -> Option<Trend> {
    let mut bursts: Vec<Rise> = Vec::new();
    for rise in rises {
        match bursts.last_mut() {
            Some(burst) if burst.at == rise.since => {
                (burst.at, burst.bytes) = (rise.at, burst.bytes + rise.bytes);
                burst.blocks += rise.blocks;
            }
            _ => bursts.push(*rise),
        }
    }
    let usual = median(bursts.iter().rev().take(5).map(|burst| burst.bytes));
    bursts.retain(|burst| burst.bytes > usual / 20.0 && burst.since > 1);

    if usual * bursts.len() as f64 > 4.0 * floor.noise {
        let later = &bursts[bursts.partition_point(|burst| burst.at < floor.end / 3)..];
        periodic(floor, &bursts, floor.end, 3)
            .or_else(|| periodic(floor, later, floor.end, 4))
            .or_else(|| scattered(floor, &bursts))
    } else {
        // Under a sawtooth, only the teeth that have been given back count.
        let end = floor.end.saturating_sub(floor.settling + 2);
        periodic(floor, &bursts[..bursts.partition_point(|burst| burst.since < end)], end, 4)
    }
}

fn gaps(bursts: &[Rise]) -> impl Iterator<Item = u64> {
    bursts.windows(2).map(|pair| pair[1].since - pair[0].since)
}

fn periodic(floor: &Floor, bursts: &[Rise], end: u64, fewest: usize) -> Option<Trend> {
    let (shortest, longest) = (gaps(bursts).min()?, gaps(bursts).max()?);
    // Chance seldom makes gaps equal, but often makes a few of them alike.
    let slack = if gains_blocks(floor, bursts, 2) && bursts.len() > fewest { 1.5 } else { 1.05 };
    let regular = longest as f64 <= slack * shortest as f64;
    let overdue = end.saturating_sub(bursts.last()?.at) > longest + longest / 4 + 1;
    (bursts.len() >= fewest && regular && alike(bursts) && !overdue)
        .then(|| of_bursts(floor, bursts))
}

/// Rises at random times are a leak unless they thin out, as those of a filling cache do.
fn scattered(floor: &Floor, bursts: &[Rise]) -> Option<Trend> {
    let since = |from: u64| bursts.iter().filter(|burst| burst.at >= from).count();
    let (late, latest) = (since(floor.end / 2), since(last_third(floor.end)));
    let early = floor.between(0, floor.end / 2).len().min(2 * (bursts.len() - late));
    let mean_gap = gaps(bursts).sum::<u64>() / (bursts.len().max(2) as u64 - 1);
    // At an even pace, their mean time is the middle of the run, give or take a standard error.
    let count = bursts.len() as f64;
    let mean_time = bursts.iter().map(|b| b.at as f64).sum::<f64>() / count / floor.end as f64;
    let keeps_coming = bursts.len() >= 4
        && (0.5 - mean_time) * (12.0 * count).sqrt() < 2.1
        && late >= 2
        && 4 * late >= early
        && (latest >= 2 || (latest == 1 && bursts.len() >= 5))
        && floor.end - bursts.last()?.at <= 5 * mean_gap;
    // Ever rarer highs replace one buffer, so they gain no blocks.
    let piles_up = if floor.counts_blocks {
        gains_blocks(floor, bursts, bursts.len() / 2)
            || (late >= 8 && floor.noise == 0.0 && alike(bursts))
    } else {
        alike(bursts)
    };
    (keeps_coming && piles_up).then(|| of_bursts(floor, bursts))
}

/// Whether the sizes are within a factor of 4, but for a quarter of them.
fn alike(bursts: &[Rise]) -> bool {
    let usual = median(bursts.iter().map(|burst| burst.bytes));
    let odd = bursts.iter().filter(|b| !(usual / 2.0..=usual * 2.0).contains(&b.bytes));
    odd.count() <= bursts.len() / 4
}

fn of_bursts(floor: &Floor, bursts: &[Rise]) -> Trend {
    let rate = total(&bursts[..bursts.len() - 1]) / gaps(bursts).sum::<u64>().max(1) as f64;
    trend(floor, rate, bursts[0].since + 1, Pace::Every(gaps(bursts).max().unwrap_or(1)))
}

/// A buffer that has doubled at doubling intervals, and is not overdue to do so again.
///
/// Unless the account `rises_anyway`, a later rise means that a collection has stopped filling.
fn doubling(floor: &Floor, rises_anyway: bool) -> Option<Trend> {
    let late = floor.between(floor.end / 3, floor.end);
    let last = late.iter().max_by(|a, b| a.bytes.total_cmp(&b.bytes))?;
    let half_of = |rise: &&Rise| {
        let mut earlier = floor.between(0, rise.at).iter().rev();
        earlier.find(|earlier| (1.9..2.1).contains(&(rise.bytes / earlier.bytes)))
    };
    let jumps: Vec<_> = std::iter::successors(Some(last), half_of).collect();
    let [_, before, earlier, ..] = jumps[..] else { return None };
    let gap = (last.at - before.at) as f64;
    let slowing = gap / (before.at - earlier.at) as f64;
    let fits = if jumps.len() > 4 { 1.4..2.9 } else { 1.9..2.1 };
    let overdue =
        (floor.end - last.at) as f64 > 2.0 * gap * (slowing / 2.0).max(2.0 / slowing) + 2.0;
    let stopped = !rises_anyway && floor.between(last.at + 1, floor.end).len() > 2;
    (fits.contains(&slowing) && !overdue && !stopped && last.bytes > 2.0 * floor.noise).then(|| {
        let onset = last.at.saturating_sub(2 * gap as u64 + 1);
        trend(floor, last.bytes / (2.0 * gap), onset, Pace::Doubling)
    })
}

/// Whether at least `fewest` of the rises came with more blocks.
fn gains_blocks(floor: &Floor, rises: &[Rise], fewest: usize) -> bool {
    !floor.counts_blocks || rises.iter().filter(|rise| rise.blocks > 0.0).count() >= fewest
}

fn trend(floor: &Floor, rate: f64, onset: u64, pace: Pace) -> Trend {
    let measured = total(floor.between(onset, floor.end));
    // The floor's last stretch may hold a tooth, and its first iterations were not counted.
    let projected = rate * floor.end.saturating_sub(onset) as f64;
    let total = if pace.is_steady() && measured < 1.1 * projected || floor.noise > projected {
        projected
    } else {
        measured
    };
    Trend {
        rate,
        onset,
        total: total as u64,
        pace,
        noise: floor.noise as u64,
        settling: floor.settling,
    }
}

fn total(rises: &[Rise]) -> f64 {
    rises.iter().map(|rise| rise.bytes).sum()
}

/// The lower median, or 0 of nothing.
fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values: Vec<_> = values.collect();
    let Some(last) = values.len().checked_sub(1) else { return 0.0 };
    *values.select_nth_unstable_by(last / 2, f64::total_cmp).1
}
