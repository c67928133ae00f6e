//! Divides each account's growth among the keepers that were seen to hold it.
//!
//! For a few iterations a bounded collection takes memory in just as a leaking one does. So the
//! ledger's lasting growth is the budget, and keepers that let memory go get only what is left.

use leakfinder_recording::{Holding, Keeper, Memory, Recording, StepId};

use crate::growth::Growth;
use crate::trend::Pace;

/// Batches vary, so keepers that were seen to take this share of an account explain all of it.
const EXPLAINED: f64 = 0.7;
/// Keeps the sums finite, whatever a file says.
const MAX_RATE: f64 = 1e24;

/// A keeper's part in the growth of one memory, or growth that no keeper explains.
#[derive(Debug)]
pub(crate) struct Charge<'a> {
    pub(crate) keeper: Option<&'a Keeper>,
    pub(crate) memory: Memory,
    /// Growing accounts and the share of each, fastest first.
    pub(crate) parts: Vec<(Growth, f64)>,
}

impl Charge<'_> {
    pub(crate) fn rate(&self) -> f64 {
        self.parts.iter().map(|(growth, share)| growth.trend.rate * share).sum()
    }

    pub(crate) fn total(&self) -> f64 {
        self.parts.iter().map(|(growth, share)| growth.trend.total as f64 * share).sum()
    }

    /// The account with the largest part. A charge is never without one.
    pub(crate) fn main(&self) -> &Growth {
        &self.parts[0].0
    }

    pub(crate) fn birth_steps(&self) -> impl Iterator<Item = StepId> {
        self.parts.iter().filter_map(|(growth, _)| growth.step)
    }
}

/// The growth in the ledger whose keeper is unknown, lacks a step, or is only the best one seen.
pub fn unexplained(recording: &Recording, growing: &[Growth]) -> Vec<Growth> {
    let open = |charge: &Charge<'_>| {
        charge.keeper.is_none_or(|keeper| keeper.step.is_none() || keeper.releases)
    };
    let charges = charges(&recording.evidence.keepers, growing).into_iter().filter(open);
    charges.flat_map(|c| c.parts).map(|(growth, _)| growth).filter(|g| g.step.is_some()).collect()
}

/// Fastest first.
pub(crate) fn charges<'a>(keepers: &'a [Keeper], growing: &[Growth]) -> Vec<Charge<'a>> {
    let mut claims = credible_claims(keepers, growing);
    let mut left = vec![0.0; growing.len()];
    for (index, growth) in growing.iter().enumerate() {
        let claimed: f64 = claims.iter().map(|claim| claim.rates[index]).sum();
        // A short look at rare events gives only a rough rate.
        let enough = if growth.trend.pace.is_steady() { EXPLAINED } else { 0.3 };
        if claimed >= enough * growth.trend.rate {
            claims.iter_mut().for_each(|claim| claim.rates[index] *= growth.trend.rate / claimed);
        } else {
            left[index] = growth.trend.rate - claimed;
        }
    }
    // What is left in a keeper's own step, if small, is its buffer.
    for (index, growth) in growing.iter().enumerate() {
        let small = |claim: &&mut Claim<'_>| {
            let limit = if growth.trend.pace == Pace::Doubling { claim.total() } else { 0.0 };
            growth.memory == Memory::Heap
                && claim.keeper.step.is_some_and(|step| Some(step) == growth.step)
                && left[index] <= limit.max(claim.total() / 10.0).max(64.0)
        };
        if let Some(claim) = claims.iter_mut().find(small) {
            claim.rates[index] += std::mem::take(&mut left[index]);
        }
    }

    let claimed = claims.into_iter().map(|claim| (Some(claim.keeper), claim.rates));
    let mut charges: Vec<Charge<'a>> = Vec::new();
    for (keeper, rates) in claimed.chain([(None, left)]) {
        let first = charges.len();
        for (growth, rate) in growing.iter().zip(rates).filter(|(_, rate)| *rate > 0.0) {
            let part = (*growth, rate / growth.trend.rate);
            match charges[first..].iter_mut().find(|charge| charge.memory == growth.memory) {
                Some(charge) => charge.parts.push(part),
                None => charges.push(Charge { keeper, memory: growth.memory, parts: vec![part] }),
            }
        }
    }
    for charge in &mut charges {
        charge.parts.sort_by(|a, b| (b.0.trend.rate * b.1).total_cmp(&(a.0.trend.rate * a.1)));
    }
    charges.sort_by(|a, b| b.rate().total_cmp(&a.rate()));
    charges
}

/// The bytes per iteration that a keeper takes from each growing account.
struct Claim<'a> {
    keeper: &'a Keeper,
    rates: Vec<f64>,
    /// How much more of each it can take, if no other keeper does.
    spare: Vec<f64>,
}

impl<'a> Claim<'a> {
    /// Returns `None` if the keeper holds mostly memory that does not last.
    fn new(keeper: &'a Keeper, growing: &[Growth]) -> Option<Self> {
        let by_account = |figure: fn(&Holding) -> f64| {
            let from = |growth: &Growth| {
                let is_it = |h: &&Holding| h.memory == growth.memory && Some(h.step) == growth.step;
                keeper
                    .holds
                    .iter()
                    .filter(is_it)
                    .map(|holding| figure(holding).clamp(0.0, MAX_RATE))
                    .sum()
            };
            growing.iter().map(from).collect()
        };
        let rates = by_account(|holding| holding.bytes_per_iteration);
        let claim = Self { keeper, rates, spare: by_account(|holding| holding.spare) };
        let all: f64 = keeper.holds.iter().map(|holding| holding.bytes_per_iteration).sum();
        (claim.total() > 0.0 && claim.total() >= 0.3 * all).then_some(claim)
    }

    fn total(&self) -> f64 {
        self.rates.iter().sum()
    }

    /// How much of `budget` it could take.
    fn fit(&self, budget: &[f64]) -> f64 {
        self.rates.iter().zip(budget).map(|(rate, budget)| rate.min(budget.max(0.0))).sum()
    }
}

/// Gives what is `left` of each account to the claims that can take more of it.
fn hand_out(left: &mut [f64], claims: &mut [Claim<'_>]) {
    for (index, left) in left.iter_mut().enumerate().filter(|(_, left)| **left > 0.0) {
        let spare: f64 = claims.iter().map(|claim| claim.spare[index]).sum();
        let part = if spare > *left { *left / spare } else { 1.0 };
        for claim in claims.iter_mut() {
            let more = part * claim.spare[index];
            claim.rates[index] += more;
            claim.spare[index] -= more;
            *left -= more;
        }
    }
}

fn credible_claims<'a>(keepers: &'a [Keeper], growing: &[Growth]) -> Vec<Claim<'a>> {
    let budget: Vec<_> = growing.iter().map(|growth| growth.trend.rate).collect();
    let left_by = |claims: &[Claim<'_>]| -> Vec<f64> {
        let claimed = |index: usize| claims.iter().map(|claim| claim.rates[index]).sum::<f64>();
        budget.iter().enumerate().map(|(index, rate)| rate - claimed(index)).collect()
    };
    let claims = keepers.iter().filter_map(|keeper| Claim::new(keeper, growing));
    let (mut trusted, mut doubted): (Vec<_>, Vec<_>) = claims
        .partition(|claim| !claim.keeper.releases && claim.fit(&budget) >= claim.total() / 8.0);

    // If the claims overdraw the budget by just one of them, that one is bounded.
    let left = left_by(&trusted);
    let error = |without: Option<&Claim<'_>>| -> f64 {
        let returned = |index: usize| without.map_or(0.0, |claim| claim.rates[index]);
        left.iter().enumerate().map(|(index, left)| (left + returned(index)).abs()).sum()
    };
    let mut by_error: Vec<_> = trusted.iter().map(|claim| error(Some(claim))).enumerate().collect();
    by_error.sort_by(|a, b| a.1.total_cmp(&b.1));
    if let [(index, best), (_, second), ..] = by_error[..]
        && best < error(None) / 5.0
        && best < second / 2.0
        && error(None) > budget.iter().sum::<f64>() / 5.0
    {
        trusted.remove(index);
    }

    // A queue with a slow consumer lets memory go, and still leaks.
    doubted.retain(|claim| claim.keeper.releases);
    loop {
        let mut left = left_by(&trusted);
        hand_out(&mut left, &mut trusted);
        let is_explained = |(left, all): &(&mut f64, &f64)| **left <= (1.0 - EXPLAINED) * **all;
        left.iter_mut().zip(&budget).filter(is_explained).for_each(|(left, _)| *left = 0.0);
        let closeness = |claim: &Claim<'_>| claim.fit(&left).powi(2) / claim.total();
        doubted.sort_by(|a, b| closeness(a).total_cmp(&closeness(b)));
        let Some(mut claim) = doubted.pop() else { return trusted };
        if claim.fit(&left) >= 0.3 * claim.fit(&budget) && claim.fit(&left) >= claim.total() / 20.0
        {
            claim
                .rates
                .iter_mut()
                .zip(left)
                .for_each(|(rate, left)| *rate = rate.min(left.max(0.0)));
            trusted.push(claim);
        }
    }
}

#[cfg(test)]
mod tests {
    use leakfinder_recording::Kind;

    use super::*;
    use crate::{Trend, mix};

    #[test]
    fn whatever_the_keepers_claim_all_growth_is_charged_once() {
        for seed in 0..2000 {
            let mut state = mix(seed);
            let mut random = |below: u64| {
                state = mix(state);
                state % below
            };
            let growing = [0, 1, 2].map(|account| {
                let (rate, pace) = ((1 << random(16)) as f64, Pace::Every(1 + random(6)));
                let trend = Trend { rate, onset: 0, total: 0, pace, noise: 0, settling: 0 };
                Growth { account, memory: Memory::Heap, step: Some(account), trend }
            });
            let keepers = [(); 3].map(|()| Keeper {
                kind: Kind::RetainedGraph,
                step: Some(random(4) as usize),
                path: Vec::new(),
                reserved: false,
                holds: (0..random(4))
                    .map(|_| Holding {
                        memory: Memory::Heap,
                        step: random(4) as usize,
                        bytes_per_iteration: (1 << random(16)) as f64,
                        spare: (random(2) << random(16)) as f64,
                    })
                    .collect(),
                sites: Vec::new(),
                view: None,
                joined: 10,
                observed: 10,
                releases: random(2) == 0,
            });
            let charged: f64 = charges(&keepers, &growing).iter().map(Charge::rate).sum();
            let grown: f64 = growing.iter().map(|growth| growth.trend.rate).sum();
            assert!((charged - grown).abs() < 0.01, "seed {seed}: {charged} of {grown}");
        }
    }
}
