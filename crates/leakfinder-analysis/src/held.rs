//! Memory that builds up and is no leak.

use std::fmt;

use leakfinder_recording::{Account, Arrange, Holder, Kind, Memory, Recording, Reservation};
use serde::Serialize;

use crate::attribution::{self, Division, is_same_holder};
use crate::bounds;
use crate::build_up::{BuildUp, build_ups};
use crate::growth::Growth;
use crate::keeper::{self, Basis, Confidence, Keeper};
use crate::surplus::fragmentation;
use crate::trend::Trend;

/// Less than this is not worth a reader's time, or the cost of reading symbols.
pub const LEAST_HELD: u64 = 1 << 20;

/// Why memory that builds up is no leak.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Pattern {
    /// It is given back after each epoch or request.
    Cycle,
    /// It grew, stopped, and was never given back.
    Stopped,
    /// It is under a declared bound, or fills a reservation.
    Bounded,
    /// It has been freed, but the allocator or the device's pool holds more and more of it.
    Fragmentation,
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Cycle => "cycle",
            Self::Stopped => "stopped",
            Self::Bounded => "bounded",
            Self::Fragmentation => "fragmentation",
        })
    }
}

/// What is held, largest first. What a leak's own holder built up earlier is added to that leak.
pub(crate) fn held(
    recording: &Recording,
    growing: &[Growth],
    leaks: &mut [Keeper],
    bounded: Vec<Keeper>,
) -> Vec<(Keeper, Pattern)> {
    let mut build_ups = build_ups(recording, growing);
    let is_spread = |memory| growing.iter().any(|g| g.is_spread && g.memory == memory);
    build_ups.retain(|b| b.is_over && (b.is_cycle || !is_spread(b.growth.memory)));
    let of = |growth: &Growth| build_ups.iter().find(|b| b.growth.account == growth.account);

    let mut held = Vec::new();
    let leak_holders: Vec<_> = leaks.iter().filter_map(|leak| leak.holder.as_ref()).collect();
    let divided = |b: &BuildUp| (b.growth, divide(recording, b, growing, &leak_holders));
    for keeper in keeper::of_divisions(recording, build_ups.iter().map(divided).collect()) {
        let Some(build_up) = of(keeper.main()) else { continue };
        let is_its = |leak: &Keeper| {
            let both = leak.holder.as_ref().zip(keeper.holder.as_ref());
            leak.memory == keeper.memory && both.is_some_and(|(a, b)| is_same_holder(a, b))
        };
        let is_leaking = growing.iter().any(|growth| growth.account == keeper.main().account);
        if let Some(leak) = leaks.iter_mut().find(|leak| is_its(leak)) {
            leak.earlier += if build_up.is_cycle || is_leaking { 0 } else { keeper.total() };
        } else if (keeper.holder.is_some() || (build_up.is_sure && !is_leaking))
            && !bounded.iter().any(is_its)
        {
            let pattern = match build_up.is_cycle {
                true => Pattern::Cycle,
                false if bounds::covers(recording, &keeper) => Pattern::Bounded,
                false => Pattern::Stopped,
            };
            held.push((keeper, pattern));
        }
    }
    // A mapping's pages may be a file's, so mappings are judged by what the kernel charges.
    let reserved = recording.evidence.reservations.iter().filter(|r| r.memory != Memory::Mapped);
    let reserved = reserved.filter_map(|reservation| filling(recording, reservation));
    held.extend(reserved.map(|keeper| (keeper, Pattern::Bounded)));
    held.retain(|(keeper, _)| keeper.total() >= LEAST_HELD);
    held.extend(bounded.into_iter().map(|keeper| (keeper, Pattern::Bounded)));
    held.retain(|(keeper, _)| keeper.rate() >= recording.run.tolerance as f64);
    held.extend(
        fragmentation(recording).into_iter().map(|keeper| (keeper, Pattern::Fragmentation)),
    );
    held.arrange_by_key(|(keeper, _)| std::cmp::Reverse(keeper.total()));
    keeper::number_problems(held.iter_mut().map(|held| &mut held.0).collect());
    held
}

/// The holders of a build-up. Where its account leaks too, those of the leak are left out.
fn divide<'a>(
    recording: &'a Recording,
    build_up: &BuildUp,
    growing: &[Growth],
    leak_holders: &[&Holder],
) -> Division<'a> {
    match growing.iter().find(|growth| growth.account == build_up.growth.account) {
        Some(leak) => attribution::of_build_up(recording, build_up, leak_holders, leak.trend.rate),
        None => attribution::of_build_up(recording, build_up, &[], 0.0),
    }
}

/// The build-ups that are worth a snapshot, and whose holder no snapshot shows, largest first.
pub fn unexplained_build_ups(recording: &Recording, growing: &[Growth]) -> Vec<BuildUp> {
    let mut all = build_ups(recording, growing);
    all.retain(|b| b.growth.trend.rate >= recording.run.tolerance as f64);
    let total = all.iter().map(|b| b.growth.trend.total).fold(0, u64::saturating_add);
    let is_open = |build_up: &BuildUp| !divide(recording, build_up, growing, &[]).is_whole;
    all.retain(|b| total >= LEAST_HELD && b.growth.trend.total >= LEAST_HELD / 4 && is_open(b));
    all.arrange_by_key(|b| std::cmp::Reverse(b.growth.trend.total));
    all
}

/// A reservation whose pages came in over several readings.
fn filling(recording: &Recording, reservation: &Reservation) -> Option<Keeper> {
    let rises: Vec<_> =
        reservation.written.windows(2).filter(|pair| pair[1].1 > pair[0].1).collect();
    let ([(start, first), _], [_, (end, last)]) = (*rises.first()?, *rises.last()?) else {
        return None;
    };
    let rate = last.saturating_sub(*first) as f64 / end.saturating_sub(*start).max(1) as f64;
    let account = Account { memory: reservation.memory, step: Some(reservation.step) };
    let account = recording
        .accounts
        .iter()
        .position(|&known| known == account)
        .filter(|_| rises.len() > 1)?;
    let growth = Growth::new(recording, account, Trend::steady(rate, *start, *last));
    let holder =
        Holder { reserved: true, ..Holder::new(Kind::GrowingBuffer, reservation.path.clone()) };
    Some(Keeper {
        kind: holder.kind,
        holder: Some(holder),
        confidence: Confidence::Medium,
        basis: Basis::Reservation(reservation.size),
        ..Keeper::unknown(reservation.memory, vec![(growth, 1.0)])
    })
}

#[cfg(test)]
mod tests {
    use leakfinder_recording::Bound;

    use super::*;
    use crate::fixtures::run_of;

    fn patterns(recording: &Recording) -> Vec<Pattern> {
        held(recording, &[], &mut [], Vec::new()).into_iter().map(|held| held.1).collect()
    }

    #[test]
    fn the_pattern_says_why_it_is_no_leak() {
        assert_eq!(patterns(&run_of(100, |i| 100_000 * (i % 20 + 1))), [Pattern::Cycle]);
        let mut recording = run_of(100, |i| 100_000 * (i + 1).min(20));
        assert_eq!(patterns(&recording), [Pattern::Stopped]);
        recording.run.bounds.push(Bound { step: "forward".into(), bytes: 2_000_000 });
        assert_eq!(patterns(&recording), [Pattern::Bounded]);
    }

    #[test]
    fn under_a_mebibyte_is_worth_neither_a_word_nor_a_snapshot() {
        for (items, expected) in [(10, 0), (11, 1)] {
            let recording = run_of(100, |i| 100_000 * (i + 1).min(items));
            assert_eq!(patterns(&recording).len(), expected);
            assert_eq!(unexplained_build_ups(&recording, &[]).len(), expected);
        }
    }
}
