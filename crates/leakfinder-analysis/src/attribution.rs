//! Divides an account's rise among the holders that a snapshot has measured.
//!
//! The ledger says how much lasts, and the snapshot who has gained what. A bounded neighbour may
//! have gained by chance, so holders are taken in the order of their evidence, until their gains
//! add up to about the ledger's figure. That figure is then divided in proportion to the gains.
//! Leaks and build-ups are both divided here.

#[cfg(test)]
mod tests;

use std::ops::Range;

use leakfinder_recording::{
    Arrange, Frame, Gain, Holder, Holding, Kind, Level, Note, Recording, Snapshot,
};

use crate::build_up::BuildUp;
use crate::growth::Growth;
use crate::levels::Levels;
use crate::trend::Trend;

/// Holders that have gained this share of a rise explain it. Rates of rare events are rough.
const EXPLAINED: f64 = 0.5;
/// A holder that has gained this many times the rise is mostly a buffer that is being filled.
const TOO_MUCH: f64 = 2.5;
/// A holder whose [`Gain`] is steady is taken only if this share of the rise is still unexplained.
const ROOM_FOR_STEADY: f64 = 0.05;

/// Less than this share of a rise, with no holder that was located, is a few stray blocks.
const STRAY: f64 = 0.02;
/// Growth of old blocks is only their ageing if the sites that gain blocks have less than this share of it.
const AGEING: f64 = 0.1;
/// A snapshot shows a build-up's holders if it was taken with this share of it in place.
const OF_A_BUILD_UP: f64 = 0.25;

/// What one holder has gained of the rise that is being divided.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Claim<'a> {
    pub(crate) holder: &'a Holder,
    gain: Gain,
    bytes: f64,
}

/// A holder's part in one account's rise.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Portion<'a> {
    pub(crate) claim: Claim<'a>,
    /// The portions of one rise add up to 1 at most, unless neighbours have blurred the ledger's rate.
    pub(crate) share: f64,
    /// Whether the holder has only gained unevenly, or another would explain the rise too.
    pub(crate) is_doubtful: bool,
}

/// What the ledger says of a rise, in the time that one snapshot has measured.
#[derive(Clone, Copy)]
struct Rise {
    /// The bytes that the holders should have gained together.
    expected: f64,
    /// A cautious figure for the same. Holders with less than a good share of it leave the rest unexplained.
    least: f64,
    /// The number of iterations, if neighbours come and go in the account. Its rate is then rougher than
    /// the count of a holder that has gained in most of them.
    noisy_iterations: Option<u64>,
    /// True if most of the time lies before the rise, so that early gains may have ended before it.
    is_late: bool,
    /// The rate in that time, as a share of the rate now. It is under 1 if growth has quickened since.
    pace: f64,
}

/// One account's rise, divided.
#[derive(Clone, Debug, Default)]
pub(crate) struct Division<'a> {
    pub(crate) portions: Vec<Portion<'a>>,
    /// Whether no holder is missing. What the portions then leave is what bounded neighbours have gained.
    pub(crate) is_whole: bool,
}

impl<'a> Division<'a> {
    /// The line that allocates most of what the largest portion has.
    fn main_site(&self) -> Option<&'a Frame> {
        let main = self.portions.iter().max_by(|a, b| a.share.total_cmp(&b.share))?;
        Some(&main.claim.holder.sites.first()?.frame)
    }
}

/// The holders of lasting growth, from the latest snapshot that explains it. `growing` is all growth.
pub(crate) fn of_growth<'a>(
    recording: &'a Recording,
    growth: &Growth,
    growing: &[Growth],
) -> Division<'a> {
    // Spread growth excludes the accounts that grow by themselves.
    let is_of_other_growth = |holding: &Holding| {
        growth.is_spread && growing.iter().any(|g| !g.is_spread && g.includes(holding))
    };
    let is_relevant =
        |_: &Holder, holding: &Holding| growth.includes(holding) && !is_of_other_growth(holding);
    let (trend, levels) = (growth.trend, Levels::of(recording, growth.account).in_use());
    // A snapshot that counts from the start of the loop was taken for a build-up, and has its warm-up.
    let snapshots = recording.snapshots.iter().rev().filter(|snapshot| snapshot.since > 0);
    // In case no snapshot is certain: the latest that has all holders, and the latest that has some.
    let (mut whole, mut partial) = (None, None);
    for snapshot in snapshots {
        let measured = span(recording, snapshot);
        let growing_in = since_onset(&trend, &measured);
        if growing_in.is_empty() {
            continue;
        }
        let (from, expected) = (growing_in.start, expected_in(&trend, &growing_in));
        // Few rare events may have fallen into that time.
        // If the account did not rise at all, a neighbour has shrunk, which tells nothing of them.
        let risen = risen(&levels, &measured);
        let least = if growth.is_spread || risen <= 0.0 { expected } else { expected.min(risen) };
        let is_noisy = trend.noise > 0 && from == measured.start;
        let rise = Rise {
            expected,
            least,
            noisy_iterations: is_noisy.then_some(measured.end - from),
            is_late: from > measured.start.midpoint(measured.end),
            pace: (trend.rate_in(from.midpoint(measured.end)) / trend.rate).min(1.0),
        };
        let division = divide(snapshot, &is_relevant, rise);
        if division.is_whole && division.portions.iter().all(|p| is_certain(p.claim.holder)) {
            // A snapshot of a huge heap may not find the holder again. But if it shows other memory,
            // the earlier holder was only a neighbour.
            let is_other = |later: &Division<'_>| {
                later.main_site().is_some_and(|s| Some(s) != division.main_site())
            };
            return whole.filter(is_other).unwrap_or(division);
        }
        // One that was taken after the loop's variables were dropped shows nothing.
        match division.is_whole {
            true => whole = whole.or(Some(division)),
            false => partial = partial.or(Some(division).filter(|d| !d.portions.is_empty())),
        }
    }
    whole.or(partial).unwrap_or_default()
}

/// True if a snapshot shows that no site keeps gaining blocks, where only old blocks show growth.
///
/// A set of a fixed size, such as a top-k list, gets older too. So does a list that is cleared now and
/// then, between two clearings. The account's total would show that it does not grow, but noisy
/// neighbours may hide that. A snapshot counts each site by itself.
pub(crate) fn is_only_ageing(recording: &Recording, growth: &Growth) -> bool {
    let may_have_missed_some = recording.evidence.notes.contains(&Note::PartialScan);
    if !growth.trend.is_of_old_blocks || may_have_missed_some {
        return false;
    }
    for snapshot in recording.snapshots.iter().rev().filter(|snapshot| snapshot.since > 0) {
        let mut holdings = snapshot.holders.iter().flat_map(|holder| &holder.holds);
        // One that was taken after the loop's variables were dropped shows nothing.
        if holdings.any(|holding| growth.includes(holding)) {
            let piles = snapshot.holders.iter().filter(|holder| holder.joined > 0);
            let piled =
                piles.flat_map(|holder| &holder.holds).filter(|holding| growth.includes(holding));
            let not_by_chance = piled.filter(|holding| holding.gain != Gain::Uneven);
            let gained: f64 = not_by_chance.map(|holding| holding.gained as f64).sum();

            let growing_in = since_onset(&growth.trend, &span(recording, snapshot));
            return gained < AGEING * expected_in(&growth.trend, &growing_in);
        }
    }
    false
}

/// The holders of memory that rose and did not last, from the snapshot that has most of it.
/// `leaking` are the holders of any lasting growth in the same account, which is `leak_rate`.
pub(crate) fn of_build_up<'a>(
    recording: &'a Recording,
    build_up: &BuildUp,
    leaking: &[&Holder],
    leak_rate: f64,
) -> Division<'a> {
    let growth = build_up.growth;
    let is_relevant = |holder: &Holder, holding: &Holding| {
        (holding.memory, Some(holding.step)) == (growth.memory, growth.step)
            && is_located(holder)
            && !leaking.iter().any(|leaking| is_same_holder(leaking, holder))
            // A value of a random size rises a few times by chance, but then nothing piles up.
            && (holder.joined > 2 || build_up.is_sure)
    };
    let (levels, mut best, mut best_rise) =
        (Levels::of(recording, growth.account).in_use(), Division::default(), 0.0);
    for snapshot in &recording.snapshots {
        let measured = span(recording, snapshot);
        let rise = risen(&levels, &measured) - leak_rate * (measured.end - measured.start) as f64;
        if rise >= (OF_A_BUILD_UP * growth.trend.total as f64).max(best_rise) {
            // The account may also have gained what is built once.
            let expected = rise.min(growth.trend.total as f64);
            let plain = Rise {
                expected,
                least: expected,
                noisy_iterations: None,
                is_late: false,
                pace: 1.0,
            };
            let division = divide(snapshot, &is_relevant, plain);
            if division.is_whole {
                (best, best_rise) = (division, rise);
            }
        }
    }
    best
}

/// The iterations over which a snapshot has measured gains.
pub(crate) fn span(recording: &Recording, snapshot: &Snapshot) -> Range<u64> {
    let start = recording.iterations_at(snapshot.since);
    start..recording.iterations_at(snapshot.iteration).max(start)
}

/// The part of some iterations in which a trend had begun. It may be empty.
pub(crate) fn since_onset(trend: &Trend, during: &Range<u64>) -> Range<u64> {
    trend.onset.clamp(during.start, during.end)..during.end
}

/// The bytes that a trend adds during some iterations after its onset.
fn expected_in(trend: &Trend, during: &Range<u64>) -> f64 {
    trend.rate_in(during.start.midpoint(during.end)) * (during.end - during.start) as f64
}

/// By how much an account rose during some iterations. `levels` are by iteration.
fn risen(levels: &[(u64, Level)], during: &Range<u64>) -> f64 {
    let after = |ended: u64| {
        let readings = &levels[..levels.partition_point(|reading| reading.0 < ended)];
        readings.last().map_or(0.0, |reading| reading.1.last as f64)
    };
    after(during.end) - after(during.start)
}

fn claims<'a>(
    snapshot: &'a Snapshot,
    is_relevant: &dyn Fn(&Holder, &Holding) -> bool,
    expected: f64,
) -> Vec<Claim<'a>> {
    let mut claims = Vec::new();
    for holder in &snapshot.holders {
        let holdings = || holder.holds.iter().filter(|holding| is_relevant(holder, holding));
        let Some(largest) = holdings().max_by_key(|holding| holding.gained) else { continue };
        let bytes: f64 = holdings().map(|holding| holding.gained as f64).sum();
        if bytes > if is_certain(holder) { 0.0 } else { STRAY * expected } {
            // A holder that has gained far more than lasts is mostly a buffer, so it ranks with those.
            let gain = if bytes > TOO_MUCH * expected { Gain::Uneven } else { largest.gain };
            claims.push(Claim { holder, gain, bytes });
        }
    }
    claims
}

/// Gives each holder that explains a part of `rise` its share of it.
fn divide<'a>(
    snapshot: &'a Snapshot,
    is_relevant: &dyn Fn(&Holder, &Holding) -> bool,
    rise: Rise,
) -> Division<'a> {
    let claims = claims(snapshot, is_relevant, rise.expected);
    let claimed: f64 = claims.iter().map(|claim| claim.bytes).sum();
    let mut portions = choose(claims, rise);
    let sum: f64 = portions.iter().map(|portion| portion.claim.bytes).sum();
    let mut is_whole = sum > 0.0 && sum >= EXPLAINED * rise.least;
    // The ledger's rate is the more exact, but what the others have gained is not put down to these.
    let whole = if is_whole { rise.expected.min(claimed).max(sum) } else { rise.expected };

    let is_early = |portion: &Portion<'_>| portion.claim.gain == Gain::Lasting;
    let early: f64 = portions.iter().filter(|p| is_early(p)).map(|p| p.claim.bytes).sum();
    if rise.is_late && early > 0.0 && early < EXPLAINED * whole {
        portions.retain(|portion| !is_early(portion));
        is_whole &= sum - early >= EXPLAINED * whole;
    }

    // If growth has quickened since, any one of several holders may be the cause of that.
    let pace = if portions.len() > 1 { rise.pace } else { 1.0 };
    for portion in &mut portions {
        let Claim { holder, gain, bytes } = portion.claim;
        let counts = holder.intakes.zip(rise.noisy_iterations);
        let is_constant = gain == Gain::Lasting && counts.is_some_and(|(n, all)| 2 * n > all);
        portion.share = pace * bytes / if is_constant { rise.expected } else { whole };
    }
    Division { portions, is_whole: is_whole && pace >= EXPLAINED }
}

/// Takes holders until they have gained about the expected bytes. Their shares are still 0.
fn choose(mut claims: Vec<Claim<'_>>, Rise { expected, least, .. }: Rise) -> Vec<Portion<'_>> {
    // Half of the expected bytes is as far off as twice as many.
    let distance = |bytes: f64| (bytes / expected).ln().abs();
    claims.arrange_by(|a, b| {
        a.gain.cmp(&b.gain).then(distance(a.bytes).total_cmp(&distance(b.bytes)))
    });

    let (mut taken, mut sum) = (Vec::new(), 0.0);
    for &claim in &claims {
        let Claim { holder, gain, bytes } = claim;
        let (room, is_closer) = (1.0 - sum / expected, distance(sum + bytes) < distance(sum));
        let is_taken = match gain {
            Gain::Lasting => sum + bytes <= TOO_MUCH * expected,
            Gain::Steady => is_closer && room > ROOM_FOR_STEADY,
            Gain::Uneven => is_closer && sum < EXPLAINED * least.max(1.0),
        };
        if is_taken {
            let is_rival = |other: &Claim<'_>| {
                !std::ptr::eq(other.holder, holder)
                    && other.gain == gain
                    && distance(other.bytes) < distance(EXPLAINED * expected)
            };
            let has_rival = gain != Gain::Lasting
                && claims.iter().any(is_rival)
                && bytes > EXPLAINED * expected;
            taken.push(Portion {
                claim,
                share: 0.0,
                is_doubtful: gain == Gain::Uneven || has_rival,
            });
            sum += bytes;
        }
    }
    taken
}

fn is_located(holder: &Holder) -> bool {
    holder.step.is_some() || holder.reserved
}

/// Whether a later snapshot could tell no more of what and where it is.
pub(crate) fn is_certain(holder: &Holder) -> bool {
    is_located(holder) && holder.kind != Kind::Unknown
}

/// Whether both were made by one line in one step, and by one line of a dependency.
pub(crate) fn is_same_holder(a: &Holder, b: &Holder) -> bool {
    let is_same_line = match (a.path.first(), b.path.first()) {
        (Some(a), Some(b)) => {
            a.at.as_ref().zip(b.at.as_ref()).map_or(a == b, |(a, b)| a.same_line(b))
        }
        (a, b) => a.is_none() && b.is_none(),
    };
    let is_same_inside = match (a.inside.last(), b.inside.last()) {
        (Some(a), Some(b)) => {
            a.package == b.package
                && a.at.as_ref().zip(b.at.as_ref()).map_or(a == b, |(a, b)| a.same_line(b))
        }
        (a, b) => a.is_none() && b.is_none(),
    };
    is_same_line && is_same_inside && a.step == b.step && a.reserved == b.reserved
}

/// The growth in the ledger for which no snapshot has a holder that is beyond doubt.
pub fn unexplained(recording: &Recording, growing: &[Growth]) -> Vec<Growth> {
    let is_explained = |growth: &Growth| {
        let Division { portions, is_whole } = of_growth(recording, growth, growing);
        let is_sure = |p: &Portion<'_>| {
            is_certain(p.claim.holder) && !p.is_doubtful && !p.claim.holder.is_contested
        };
        is_whole && portions.iter().all(is_sure)
    };
    growing
        .iter()
        .filter(|growth| growth.step.is_some() && !is_explained(growth))
        .copied()
        .collect()
}

/// For how many iterations a bounded holder was seen to keep what is born in growing accounts.
pub fn turnover(recording: &Recording, growing: &[Growth]) -> u64 {
    let ages = recording.snapshots.iter().flat_map(|snapshot| &snapshot.turnover);
    let of_growth =
        ages.filter(|age| growing.iter().any(|g| (g.memory, g.step) == (age.0, Some(age.1))));
    of_growth.map(|age| age.2).max().unwrap_or(0)
}
