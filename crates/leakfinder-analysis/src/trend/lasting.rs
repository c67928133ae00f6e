//! Finds the rises of a floor that keep coming.
//!
//! Rises of different sizes have different causes, so they are taken in layers. In each, the
//! stretch up to the end with the narrowest interval stands for the growth.

use super::floor::{Floor, Rise};
use super::interval::{Interval, JUMP, median, odds_of_highs, thins_out, total};
use super::pace::{DWARFS_NOISE, Pace, Trend, last_third};

/// Growth is shown if its interval is no wider than this, which keeps it above a twentieth of the rate.
const SHOWN: f64 = 3.0;
/// Bytes that come without blocks may be a fixed set that drifts, and need a narrower one.
const SHOWN_WITHOUT_BLOCKS: f64 = 1.0;
/// An interval this narrow is that of clockwork, which a filling cache does not have.
const REGULAR: f64 = 0.15;
/// The fewest iterations over which growth is shown.
const SHORTEST: u64 = 16;
/// This many rises are no coincidence, in however small a part of the run.
const MANY: usize = 12;
/// Each halving of that part takes this many more rises, since there are more places for chance.
const PER_HALVING: f64 = 3.5;
/// Growth stands out if it is this many times what was given back, or has outlasted that this many times.
const STANDS_OUT: f64 = 4.0;
/// Growth that adds no blocks needs this many times that margin.
const STRICTER: f64 = 1.5;
/// Uneven rises are shown to be growth only if they are less likely than this to be ever rarer highs.
const UNLIKE_HIGHS: f64 = 0.1;
/// Rises at most this many usual gaps apart are one burst.
const BURST: f64 = 4.0;
/// Growth quickens if each third of it is this much faster than the one before.
const QUICKER: f64 = 1.15;
/// The pace is that of this many of the latest rises, since older samples are merged.
const RECENT: usize = 32;

#[derive(Clone, Copy, Debug)]
pub(super) struct Lasting {
    pub(super) trend: Trend,
    /// Whether the evidence is enough. If not, it is enough to withhold an all-clear.
    pub(super) is_shown: bool,
    pub(super) is_dense: bool,
    pub(super) blocks_per_iteration: f64,
    /// The median wait between two rises. The longest may be that of growth which is dying away.
    pub(super) usual_gap: u64,
}

impl Lasting {
    /// Of two answers for the same bytes: the surer, unless the other has seen much more growth.
    pub(super) fn better(self, other: Self) -> Self {
        let dwarfs = |a: &Self, b: &Self| {
            a.trend.total / 2 > b.trend.total && a.trend.spread < SHOWN_WITHOUT_BLOCKS
        };
        let is_other = match (self.is_shown, other.is_shown) {
            (true, true) if dwarfs(&self, &other) => false,
            (true, true) => {
                dwarfs(&other, &self) || other.trend.spread + REGULAR < self.trend.spread
            }
            (mine, its) => its && !mine,
        };
        if is_other { other } else { self }
    }

    /// Of two layers: the faster, with the bytes of both.
    fn with(self, other: Self) -> Self {
        if self.is_shown != other.is_shown {
            return self.better(other);
        }
        let mut main = if self.trend.rate >= other.trend.rate { self } else { other };
        main.trend.rate = self.trend.rate + other.trend.rate;
        main.trend.total = self.trend.total.saturating_add(other.trend.total);
        main
    }
}

/// The growth that lasts until iteration `end`.
pub(super) fn lasting(floor: &Floor, end: u64) -> Option<Lasting> {
    // What rose lately may yet be given back, so the floor is also judged without it.
    let unsettled = floor.settling + floor.settling / 4;
    let settled = end.checked_sub(unsettled).filter(|_| unsettled > 0);
    let up_to = |cut: u64| {
        let mut rest = floor.between(0, cut).to_vec();
        let layers = std::iter::from_fn(|| peel(&mut rest));
        let test = |rises: Vec<Rise>| {
            let was_faster = thins_out(&rises, 0, cut);
            let odds_of_highs = odds_of_highs(&rises, cut);
            let of = |rises| {
                Layer { floor, rises, end: cut, unsettled: end - cut, odds_of_highs }
                    .best(was_faster)
            };
            of(&rises).into_iter().chain(of(&bursts(&rises))).reduce(Lasting::better)
        };
        let in_layers = layers.filter_map(test).reduce(Lasting::with);
        let noise = floor.noise_since(0);
        let above_noise =
            (noise > 0.0).then(|| test(above(noise, floor.between(0, cut)))).flatten();
        in_layers.into_iter().chain(above_noise).reduce(Lasting::better)
    };
    let may_go_on = |found: &Lasting| {
        let (Trend { rate, pace, .. }, cut) = (found.trend, end - unsettled);
        pace.gap().is_none_or(|gap| floor.has_room(rate, gap as f64, cut, cut))
    };
    let before_the_end = settled.and_then(up_to).filter(may_go_on);
    before_the_end.into_iter().chain(up_to(end)).reduce(Lasting::better)
}

/// The rises that are larger than `noise`.
///
/// While a cache fills, its largest items are among them too. Those are told by the small rises
/// between them, which add up to more. So the row starts afresh wherever that happens.
fn above(noise: f64, rises: &[Rise]) -> Vec<Rise> {
    let (mut large, mut small) = (Vec::new(), 0.0);
    for rise in rises {
        if rise.bytes <= noise {
            small += rise.bytes;
            continue;
        }
        if std::mem::take(&mut small) > rise.bytes {
            large.clear();
        }
        large.push(*rise);
    }
    large
}

/// Takes the usual part off each rise, and leaves the jumps.
fn peel(rises: &mut Vec<Rise>) -> Option<Vec<Rise>> {
    // A table that doubles rises by ever more, but after ever longer waits.
    let first = rises.first().map(|first| first.at - first.since);
    let waits = first.into_iter().chain(rises.windows(2).map(|pair| pair[1].at - pair[0].at));
    let waits: Vec<_> = waits.map(|wait| wait.max(1) as f64).collect();
    let usual_bytes = median(rises.iter().map(|rise| rise.bytes));
    let usual_rate = median(rises.iter().zip(&waits).map(|(rise, wait)| rise.bytes / wait));
    let mut layer = rises.clone();
    for ((taken, left), wait) in layer.iter_mut().zip(&mut *rises).zip(waits) {
        let usual = usual_bytes.max(usual_rate * wait);
        taken.bytes = if left.bytes > JUMP * usual { usual } else { left.bytes };
        left.bytes -= taken.bytes;
    }
    rises.retain(|rise| rise.bytes > 0.0);
    (!layer.is_empty()).then_some(layer)
}

fn gaps(rises: &[Rise]) -> impl DoubleEndedIterator<Item = u64> {
    rises.windows(2).map(|pair| pair[1].since - pair[0].since)
}

fn are_equal(values: &[f64]) -> bool {
    let usual = median(values.iter().copied());
    values.iter().all(|value| (value / usual - 1.0).abs() < REGULAR)
}

/// The same rises with those that lie close together merged, or none if they do not come in bursts.
fn bursts(rises: &[Rise]) -> Vec<Rise> {
    let near = BURST * median(gaps(rises).map(|gap| gap as f64));
    let merge = |burst: &[Rise]| Rise {
        at: burst[burst.len() - 1].at,
        since: burst[0].since,
        bytes: total(burst),
        blocks: burst.iter().map(|rise| rise.blocks).sum(),
    };
    let bursts: Vec<_> =
        rises.chunk_by(|a, b| ((b.since - a.at) as f64) < near).map(merge).collect();
    // A rate leaves out the last rise. One that dwarfs the others is no burst, but new and faster growth.
    let is_alike = |(last, others): (&Rise, &[Rise])| {
        others.iter().any(|other| JUMP * other.bytes >= last.bytes)
    };
    if bursts.split_last().is_some_and(is_alike) { bursts } else { Vec::new() }
}

/// The rises of a layer from some point to its end.
struct Stretch<'a> {
    rises: &'a [Rise],
    last: &'a Rise,
    interval: Interval,
    /// The iterations from its first rise to the layer's end.
    span: u64,
    /// The most that was given back meanwhile.
    noise: f64,
    /// Whether its rises come with more blocks, the last of them too.
    piles_up: bool,
    /// How many of its rises are in the last third of the run.
    lately: usize,
}

impl<'a> Stretch<'a> {
    fn new(layer: &Layer<'_>, rises: &'a [Rise]) -> Option<Self> {
        let (interval, start) = (Interval::of(rises)?, rises.first()?.since);
        let span = layer.end - start;
        Some(Self {
            rises,
            last: rises.last()?,
            interval,
            span,
            // Whatever came and went long before so long a stretch has no part in it.
            noise: layer.floor.noise_since(if span > layer.end / 2 { start } else { 0 }),
            piles_up: layer.piles_up(rises) && layer.piles_up(&rises[rises.len() * 2 / 3..]),
            lately: rises.iter().filter(|rise| rise.at >= last_third(layer.end)).count(),
        })
    }

    fn is_regular(&self) -> bool {
        self.interval.spread < REGULAR
    }

    fn is_brisk(&self) -> bool {
        self.piles_up && self.rises.len() >= MANY && self.lately >= MANY / 2
    }

    /// An arena adds a block of whatever it lacks, at any time. A rare leak has a size or a period.
    fn may_be_highs(&self) -> bool {
        let has_a_pattern = are_equal(&Vec::from_iter(self.rises.iter().map(|rise| rise.bytes)))
            || are_equal(&Vec::from_iter(gaps(self.rises).map(|gap| gap as f64)));
        self.piles_up && !self.is_brisk() && !self.is_regular() && !has_a_pattern
    }
}

/// Rises of a like size.
struct Layer<'a> {
    floor: &'a Floor,
    rises: &'a [Rise],
    end: u64,
    /// How many iterations after `end` are left out.
    unsettled: u64,
    /// The odds that all of its rises, and not only those of a stretch, are an arena's new highs.
    odds_of_highs: f64,
}

impl Layer<'_> {
    fn best(&self, was_faster: bool) -> Option<Lasting> {
        let lengths = std::iter::successors(Some(self.rises.len()), |len| Some(len * 3 / 4));
        let stretches =
            lengths.take_while(|&len| len > 2).map(|len| &self.rises[self.rises.len() - len..]);
        let tested = stretches.filter_map(|rises| Some((rises, self.test(rises, was_faster)?)));
        let rank = |(_, (interval, is_shown)): &(_, (Interval, bool))| (!is_shown, interval.spread);
        // A shorter stretch has to be clearly better, or chance would pick it.
        let is_better = |a: (bool, f64), b: (bool, f64)| (a.0, 2.0 * a.1 + 1e-6) < b;
        let best = tested
            .reduce(|best, next| if is_better(rank(&next), rank(&best)) { next } else { best });
        best.map(|(rises, (interval, is_shown))| self.describe(rises, interval, is_shown))
    }

    /// The interval of a stretch that looks like growth, and whether it shows that.
    fn test(&self, rises: &[Rise], was_faster: bool) -> Option<(Interval, bool)> {
        let stretch = Stretch::new(self, rises)?;
        let (interval, piles_up, lately) = (stretch.interval, stretch.piles_up, stretch.lately);
        let odds_of_highs = if stretch.may_be_highs() { self.odds_of_highs } else { 0.0 };
        // After faster growth, the tail of a cache that is filling up looks like a slow leak.
        let is_a_tail = was_faster && !stretch.is_regular() && !stretch.is_brisk();
        if is_a_tail || odds_of_highs > 1.0 || !self.stands_out(&stretch) || !self.goes_on(&stretch)
        {
            return None;
        }

        let needed =
            (1.0 + PER_HALVING * (self.end as f64 / stretch.span as f64).log2()).min(MANY as f64);
        // A few ever rarer highs can line up by chance.
        let enough = (rises.len() as f64 / MANY as f64).min(1.0);
        // Such highs do not go on at one pace from the first to the last, as a copied buffer does.
        let is_even =
            self.floor.counts_blocks && !was_faster && rises.len() >= MANY / 2 && lately > 1;
        let is_clear = rises.len() > MANY * 3 / 4 && total(rises) > DWARFS_NOISE * stretch.noise;
        let widest = match piles_up {
            true => SHOWN,
            false if is_even && is_clear => SHOWN * enough,
            false => SHOWN_WITHOUT_BLOCKS * enough,
        };
        let is_shown = stretch.span >= SHORTEST
            && rises.len() >= needed as usize
            && interval.spread <= widest
            && odds_of_highs < UNLIKE_HIGHS;
        let is_suspect = (piles_up && rises.len() > 3 && lately > 1)
            || (is_even && interval.spread <= SHOWN * enough);
        (is_shown || is_suspect).then_some((interval, is_shown))
    }

    /// Whether a stretch is larger than what was given back, or has outlasted that.
    fn stands_out(&self, stretch: &Stretch<'_>) -> bool {
        let margin = if stretch.piles_up { STANDS_OUT } else { STANDS_OUT * STRICTER };
        if self.unsettled == 0 {
            return total(stretch.rises) > margin * stretch.noise;
        }
        let margin = if stretch.piles_up { margin } else { margin * STANDS_OUT };
        stretch.span as f64 >= self.unsettled as f64 * margin
    }

    /// Whether a stretch keeps its pace, and its next rise is not overdue.
    fn goes_on(&self, stretch: &Stretch<'_>) -> bool {
        let (floor, &Stretch { rises, last, interval, noise, span, .. }) = (self.floor, stretch);
        let heard_until = self.end.min(floor.end.saturating_sub(floor.unordered));
        let silence = |since: u64| heard_until.saturating_sub(since) as f64;
        // A dip of a full buffer in the same account can hide the last rises, but not their blocks.
        let is_hidden = silence(floor.last_gain) <= interval.patience(last)
            && interval.rate * silence(last.at) <= STANDS_OUT * noise
            && silence(last.at) <= span as f64 / STANDS_OUT;
        (silence(last.at) <= interval.patience(last) || is_hidden)
            && !thins_out(rises, rises[0].since, last.at + 1)
    }

    /// Whether most rises come with more blocks. Ever rarer highs only replace one.
    fn piles_up(&self, rises: &[Rise]) -> bool {
        let gains = rises.iter().filter(|rise| rise.blocks > 0.0).count();
        self.floor.counts_blocks && 2 * gains >= rises.len()
    }

    fn describe(&self, rises: &[Rise], interval: Interval, is_shown: bool) -> Lasting {
        let all = &self.rises[self.onset(rises)..];
        let onset = if all[0].since <= 1 { 0 } else { all[0].since + 1 };
        let (rate, quickening) = quickening(all).unwrap_or((interval.rate, 0.0));
        let gap = gaps(rises).rev().take(RECENT).max().unwrap_or(1);
        let doubles = |pair: &[Rise]| (pair[1].bytes / pair[0].bytes - 2.0).abs() < REGULAR;
        let is_doubling = rises.windows(2).rev().take(2).all(doubles);
        let (span, uncounted) = (
            self.end - rises[0].since,
            self.unsettled + if onset == 0 { all[0].since + 1 } else { 0 },
        );
        let early_rate = (rate - quickening * self.end as f64).max(0.0);
        let uncounted =
            if gap <= self.unsettled.max(1) { early_rate * uncounted as f64 } else { 0.0 };
        Lasting {
            trend: Trend {
                rate,
                spread: interval.spread,
                quickening,
                onset,
                total: (total(all) + uncounted) as u64,
                pace: if is_doubling { Pace::Doubling } else { Pace::Every(gap) },
                noise: 0,
                settling: 0,
                is_of_old_blocks: false,
            },
            is_shown,
            is_dense: rises.len() >= MANY,
            blocks_per_iteration: rises.iter().map(|rise| rise.blocks).sum::<f64>() / span as f64,
            usual_gap: median(gaps(rises).map(|gap| gap as f64)) as u64,
        }
    }

    /// Follows rises of a like pace and size back from those of a stretch, and returns the first.
    fn onset(&self, rises: &[Rise]) -> usize {
        let gap = gaps(rises).max().unwrap_or(1);
        let is_apart = |pair: &[Rise]| {
            let ratio = pair[1].bytes / pair[0].bytes * (pair[0].at - pair[0].since) as f64
                / (pair[1].at - pair[1].since) as f64;
            pair[1].since - pair[0].at > 2 * gap
                || (ratio > JUMP && rises[0].bytes > JUMP * pair[0].bytes)
        };
        let earlier = &self.rises[..=self.rises.len() - rises.len()];
        earlier.windows(2).rposition(is_apart).map_or(0, |index| index + 1)
    }
}

/// The rate at the end and its gain per iteration, if each third was faster than the one before.
fn quickening(rises: &[Rise]) -> Option<(f64, f64)> {
    let (start, span) = (rises[0].since, rises.last()?.at - rises[0].since);
    let cut = |third: u64| rises.partition_point(|rise| rise.since < start + span * third / 3);
    let third = |third| {
        Interval::of(&rises[cut(third)..cut(third + 1)]).filter(|i| i.spread < 2.0 * REGULAR)
    };
    let [first, middle, last] = [third(0)?, third(1)?, third(2)?];
    let is_quicker =
        |a: Interval, b: Interval| b.rate > a.rate * QUICKER.max((a.spread + b.spread).exp());
    let gain = 3.0 * (last.rate - middle.rate) / span as f64;
    (is_quicker(first, middle) && is_quicker(middle, last))
        .then(|| (last.rate + gain * span as f64 / 6.0, gain))
}
