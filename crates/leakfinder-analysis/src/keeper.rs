//! The holder that is to blame for some growth: its step, and how sure that is.

#[cfg(test)]
mod tests;

use std::fmt;

use leakfinder_recording::{
    Arrange, Container, Holder, Kind, Location, Memory, Recording, Slots, StepId, StepRole,
};
use serde::Serialize;

use crate::attribution::{self, Division, Portion, is_same_holder};
use crate::follows::{Follows, follows};
use crate::growth::Growth;
use crate::kv_cache::{self, Buffer, KvCache};
use crate::models::{self, Condition};
use crate::requests::Routes;
use crate::trend::{Floor, Trend};
use crate::{order, stores};

/// A holder seen to join this many iterations is beyond doubt.
const CONVINCING: u64 = 5;
/// Gradients are seldom accumulated over more iterations than this.
const ACCUMULATION: u64 = 32;

/// The growth of one kind of memory that one holder causes.
#[derive(Clone, Debug, PartialEq)]
pub struct Keeper {
    /// The kind of memory.
    pub memory: Memory,
    /// The growing accounts and its share of each, fastest first. There is at least one.
    pub parts: Vec<(Growth, f64)>,
    /// What it had built up before this growth began.
    pub earlier: u64,
    /// The holder, if a snapshot has shown it.
    pub holder: Option<Holder>,
    /// If the holder was made ahead: the nearest lines around the one that stores into it.
    pub stored_between: Option<[Location; 2]>,
    /// That line itself, where those show it.
    pub stored_at: Option<Location>,
    /// What holds the memory.
    pub kind: Kind,
    /// The step to change, or with low confidence the one that allocates.
    pub step: Option<StepId>,
    /// The steps that allocate it, largest share first.
    pub born_in: Vec<StepId>,
    /// How sure `step` is.
    pub confidence: Confidence,
    /// What that rests on.
    pub basis: Basis,
    /// Whether bisection has confirmed what the basis says.
    pub is_confirmed: bool,
    /// Whether it is large and so recent that it may yet be given back.
    pub may_be_accumulation: bool,
    /// Which iterations leak, when only some do.
    pub when: Option<Condition>,
    /// Which requests leak.
    pub routes: Routes,
    /// The KV cache that it is a half of.
    pub kv_cache: Option<KvCache>,
    /// True for a map that gains ever fewer new entries, as a cache does while it fills.
    pub fills_like_a_cache: bool,
    /// Equal for the kinds of memory that one holder keeps.
    pub problem: usize,
}

/// How sure the step of a leak is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Confidence {
    /// The keeper is unknown, so the step is only where the memory is allocated.
    Low,
    /// The keeper was seen in few iterations or has a rival, or a counter rises in that step.
    Medium,
    /// The keeper was seen in many iterations, or bisection proved the step.
    High,
}

impl fmt::Display for Confidence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Low => "low",
            Self::Medium => "medium",
            Self::High => "high",
        })
    }
}

/// What the step of a [`Keeper`] rests on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Basis {
    /// It holds blocks of several iterations.
    Joins {
        /// Of how many, among the blocks that were read.
        joined: u64,
        /// Whether another holder would explain the growth too.
        is_contested: bool,
    },
    /// No holder was found, but not all of the process could be searched for one.
    NoHolderFound,
    /// One buffer holds the growth.
    OneBuffer,
    /// The pages of a reservation of this many bytes are being written to.
    Reservation(u64),
    /// Nothing points to what this many iterations left.
    NoPointer(u64),
    /// What a call outside Rust made in this many iterations is still live.
    NeverReleased(u64),
    /// The stacks of threads pile up.
    ThreadStacks,
    /// What is charged rises over flat live memory, and the allocator or the pool has it free.
    Slack,
    /// Resident memory rises, and nothing that was measured takes it up.
    Resident,
    /// It is a library's cache, whose limit is known.
    LibraryCache,
    /// Only the step that allocates is known.
    Birth,
    /// A counter rises in the step.
    CounterRises,
    /// A counter moves in several steps, of which this is the likeliest.
    CounterGuess,
    /// A counter rises in no step that could be told.
    CounterOnly,
    /// Cuts let the growth through only from this step on.
    Bisection,
}

/// One for each holder and memory, and one for what no holder explains, fastest first.
pub(crate) fn keepers(recording: &Recording, growing: &[Growth]) -> Vec<Keeper> {
    let divided = |growth: &Growth| (*growth, attribution::of_growth(recording, growth, growing));
    of_divisions(recording, growing.iter().map(divided).collect())
}

/// Gathers each holder's portions of all accounts, so that its growth is never split into parts.
pub(crate) fn of_divisions(
    recording: &Recording,
    mut rises: Vec<(Growth, Division<'_>)>,
) -> Vec<Keeper> {
    rises.arrange_by(|a, b| b.0.trend.rate.total_cmp(&a.0.trend.rate));
    let mut keepers: Vec<(Option<Portion<'_>>, Keeper)> = Vec::new();
    for (growth, Division { portions, is_whole }) in rises {
        let rest = 1.0 - portions.iter().map(|portion| portion.share).sum::<f64>();
        let unexplained = (!is_whole).then_some((None, rest));
        for (portion, share) in portions.into_iter().map(|p| (Some(p), p.share)).chain(unexplained)
        {
            let is_same = |(known, keeper): &&mut (Option<Portion<'_>>, Keeper)| {
                keeper.memory == growth.memory
                    && match (known, portion) {
                        (Some(a), Some(b)) => is_same_holder(a.claim.holder, b.claim.holder),
                        (a, b) => a.is_none() && b.is_none(),
                    }
            };
            match keepers.iter_mut().find(is_same) {
                Some((_, keeper)) => keeper.add_part(growth, share),
                None => {
                    keepers.push((portion, Keeper::unknown(growth.memory, vec![(growth, share)])))
                }
            }
        }
    }
    let mut keepers: Vec<_> =
        keepers.into_iter().map(|(portion, keeper)| keeper.located(recording, portion)).collect();
    keepers.arrange_by(|a, b| b.rate().total_cmp(&a.rate()));
    mark_kv_caches(recording, &mut keepers);
    number_problems(keepers.iter_mut().collect());
    keepers
}

fn mark_kv_caches(recording: &Recording, keepers: &mut [Keeper]) {
    let buffers: Vec<_> = keepers
        .iter()
        .map(|keeper| Buffer::new(keeper.holder.as_ref()?, keeper.memory, keeper.rate()))
        .collect();
    let caches = kv_cache::recognise(recording, &buffers);
    for (keeper, cache) in keepers.iter_mut().zip(caches) {
        keeper.kv_cache = cache;
        if cache.is_some_and(|cache| cache.is_one_generation) {
            keeper.confidence = keeper.confidence.min(Confidence::Medium);
        }
    }
}

pub(crate) fn number_problems(mut keepers: Vec<&mut Keeper>) {
    for index in 0..keepers.len() {
        let same = |other: &&mut Keeper| {
            let both = keepers[index].holder.as_ref().zip(other.holder.as_ref());
            both.is_some_and(|(a, b)| is_same_holder(a, b))
        };
        keepers[index].problem = keepers.iter().position(same).unwrap_or(index);
    }
}

impl Keeper {
    /// Growth of which only the steps that allocate it are known.
    pub(crate) fn unknown(memory: Memory, parts: Vec<(Growth, f64)>) -> Self {
        Self {
            memory,
            earlier: 0,
            holder: None,
            stored_between: None,
            stored_at: None,
            kind: Kind::Unknown,
            step: parts[0].0.step,
            born_in: parts.iter().filter_map(|(growth, _)| growth.step).collect(),
            parts,
            confidence: Confidence::Low,
            basis: Basis::Birth,
            is_confirmed: false,
            may_be_accumulation: false,
            when: None,
            routes: Routes::default(),
            kv_cache: None,
            fills_like_a_cache: false,
            problem: 0,
        }
    }

    fn add_part(&mut self, growth: Growth, share: f64) {
        match self.parts.iter_mut().find(|part| part.0.account == growth.account) {
            Some(part) => part.1 += share,
            None => self.parts.push((growth, share)),
        }
        self.parts.arrange_by(|a, b| (b.0.trend.rate * b.1).total_cmp(&(a.0.trend.rate * a.1)));
    }

    /// Gives it its step, and its holder if there is one.
    fn located(self, recording: &Recording, portion: Option<Portion<'_>>) -> Self {
        let main = *self.main();
        let lasted = recording.sampled_iterations().saturating_sub(main.trend.onset);
        let mut keeper = Self::unknown(self.memory, self.parts);
        keeper.may_be_accumulation = main.is_surge || (main.is_large && lasted <= ACCUMULATION);
        match (portion, main.step) {
            (Some(portion), _) => keeper.adopt(recording, portion),
            (None, None) => keeper.locate_counter(recording),
            (None, Some(_)) => keeper.kind = kind_without_holder(keeper.memory),
        }
        keeper
    }

    /// Bytes per iteration.
    pub fn rate(&self) -> f64 {
        self.share_of(|trend| trend.rate)
    }

    /// The upper end of that rate's interval.
    pub(crate) fn highest_rate(&self) -> f64 {
        self.share_of(Trend::highest_rate)
    }

    /// The part of that rate which the evidence vouches for. See [`Trend::assured_rate`].
    pub(crate) fn assured_rate(&self) -> f64 {
        self.share_of(Trend::assured_rate)
    }

    /// Adds up its share of one figure of each account that it has a part in.
    fn share_of(&self, figure: impl Fn(&Trend) -> f64) -> f64 {
        self.parts.iter().map(|(growth, share)| figure(&growth.trend) * share).sum()
    }

    /// Bytes per second, at the pace of the iterations since the growth began.
    pub fn rate_by_the_clock(&self, recording: &Recording) -> Option<f64> {
        let samples = crate::levels::samples_since(recording, self.main().trend.onset);
        let (first, last) = (samples.first()?, samples.last()?);
        let seconds = last.nanos.checked_sub(first.nanos).filter(|&nanos| nanos > 0)? as f64 / 1e9;
        Some(self.rate() * (last.end() - first.end()) as f64 / seconds)
    }

    /// What drives the growth, if the run is a server's and that can be told.
    pub fn follows(&self, recording: &Recording) -> Option<Follows> {
        recording.requests_in_flight()?;
        let main = self.main();
        if recording.is_by_the_clock() {
            return follows(&recording.samples, main.account, main.trend.onset);
        }
        if recording.steps[main.step?].role.is_in_loop() {
            return Some(Follows::Requests);
        }
        let onset = recording.ticks_at(recording.moment_of_iteration(main.trend.onset));
        follows(&recording.ticks, main.account, onset)
    }

    /// The bytes that have built up.
    pub fn total(&self) -> u64 {
        (self.share_of(|trend| trend.total as f64) as u64).saturating_add(self.earlier)
    }

    /// What it will hold when its reservation is full, if it is plain data in a collection that was
    /// reserved ahead. A ring buffer stops there, and nothing tells one from a leak before.
    pub fn bytes_when_full(&self) -> Option<u64> {
        let holder =
            self.holder.as_ref().filter(|holder| holder.kind == Kind::GrowingCollection)?;
        let Slots { capacity, gained, .. } = holder.slots?;
        let holdings = holder.holds.iter().filter(|holding| holding.memory == self.memory);
        let bytes: f64 = holdings.map(|holding| holding.gained as f64).sum();
        Some((bytes / gained as f64 * capacity as f64) as u64)
    }

    /// The account with the largest part.
    pub fn main(&self) -> &Growth {
        &self.parts[0].0
    }

    /// The step that usually ends just before its own begins.
    pub fn previous_step(&self, recording: &Recording) -> Option<StepId> {
        order::predecessor(recording, self.step?)
    }

    fn adopt(&mut self, recording: &Recording, portion: Portion<'_>) {
        let (holder, is_doubtful) = (portion.claim.holder, portion.is_doubtful);
        (self.holder, self.kind) = (Some(holder.clone()), holder.kind);
        let Growth { account, trend, .. } = *self.main();
        // The holder shows that it is the one that slows down, and the account that this is no chance.
        self.fills_like_a_cache = holder.container == Some(Container::Map)
            && holder.kind == Kind::GrowingCollection
            && holder.has_slowed
            && Floor::of(recording, account).gains_ever_fewer_blocks(trend.onset);
        let storing = stores::of(recording, holder);
        (self.stored_at, self.stored_between) = (storing.at, storing.between);
        // A server's `main` reserves what its requests fill, and is not the step to change.
        let is_set_up = |step: &StepId| {
            holder.reserved
                && recording.steps[*step].role == StepRole::Thread
                && !self.born_in.contains(step)
        };
        let made_in = holder.step.filter(|step| !is_set_up(step));
        let Some(step) = storing.step.or(made_in) else { return };
        let (joined, is_contested) = (holder.joined, holder.is_contested);
        self.step = Some(step);
        self.basis = match holder.kind {
            _ if joined == 0 => Basis::OneBuffer,
            Kind::Unreachable => Basis::NoPointer(joined),
            Kind::Native | Kind::Mapping => Basis::NeverReleased(joined),
            Kind::Unknown if !holder.path.is_empty() => Basis::NoHolderFound,
            _ => Basis::Joins { joined, is_contested },
        };
        let is_thin = matches!(self.basis, Basis::Joins { .. } | Basis::NeverReleased(_))
            && joined < CONVINCING;
        self.confidence = if self.basis == Basis::NoHolderFound {
            Confidence::Low
        } else if is_thin
            || self.bytes_when_full().is_some()
            || self.fills_like_a_cache
            || is_contested
            || is_doubtful
            || self.may_be_accumulation
        {
            Confidence::Medium
        } else {
            Confidence::High
        };
    }

    /// Without birth steps, all that is known is how the counter moves while each step runs.
    pub(crate) fn locate_counter(&mut self, recording: &Recording) {
        self.kind = kind_without_holder(self.memory);
        let rate = self.rate();
        let mut deltas = models::mean_deltas(recording, self.memory, self.main().trend.onset);
        deltas.retain(|&(_, delta)| delta > rate / 4.0);
        let miss = |delta: f64| (delta / rate).ln().abs();
        let closest = deltas.iter().min_by(|a, b| miss(a.1).total_cmp(&miss(b.1)));
        (self.step, self.basis) = match closest {
            Some(&(step, delta)) if miss(delta) < 0.3 || deltas.len() == 1 => {
                // Where Rust's memory is in the counter, the step that allocates seldom keeps.
                if self.kind != Kind::Unknown && miss(delta) < 1.0 {
                    self.confidence = Confidence::Medium;
                }
                (Some(step), Basis::CounterRises)
            }
            _ => {
                let classic = models::classic(recording, self.main()).and_then(|fit| fit.step);
                let step = classic.or(closest.map(|&(step, _)| step));
                (step, if step.is_some() { Basis::CounterGuess } else { Basis::CounterOnly })
            }
        };
        self.born_in.extend(self.step);
        if self.main().is_stacks {
            self.basis = Basis::ThreadStacks;
        }
    }
}

fn kind_without_holder(memory: Memory) -> Kind {
    match memory {
        Memory::Native => Kind::Native,
        Memory::Mapped => Kind::Mapping,
        _ => Kind::Unknown,
    }
}
