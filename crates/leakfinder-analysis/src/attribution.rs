//! Divides each account's growth among the holders that the snapshots show.
//!
//! A snapshot only says who holds bytes. The ledger says how many of them last, so its growth is
//! the budget, and the holders whose items reach furthest back are served first.

mod claim;
mod history;
mod intake;
#[cfg(test)]
mod tests;

use leakfinder_recording::{Arrange, Holder, Memory, Recording, Snapshot, StepId};

use crate::build_up::BuildUp;
use crate::growth::Growth;
use crate::trend::Pace;
use claim::{Claim, Tenure};
pub(crate) use history::is_same_holder;

/// Batches vary, so holders that were seen to take this share of an account explain all of it.
const EXPLAINED: f64 = 0.7;
/// A short look at rare events gives only a rough rate.
const ROUGHLY_EXPLAINED: f64 = 0.3;
/// For the same reason, holders may together take this share more than there is.
const SLACK: f64 = 0.25;
/// A queue takes in faster than it grows, but a holder that takes this many times as much is bounded.
const OVERDRAFT: f64 = 8.0;
/// A buffer holds all that it has gained, so one with less than this share of the growth is not it.
const LEAST_OF_A_BUFFER: f64 = 0.1;
/// So many bytes per iteration are no more than a collection's own pointers.
const POINTERS: f64 = 64.0;

/// A holder's part in the growth of one memory, or growth that no holder explains.
#[derive(Clone, Debug)]
pub(crate) struct Charge<'a> {
    pub(crate) found: Option<Found<'a>>,
    pub(crate) memory: Memory,
    /// Growing accounts and the share of each, fastest first.
    pub(crate) parts: Vec<(Growth, f64)>,
}

/// A holder that was found to keep growing memory.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Found<'a> {
    pub(crate) holder: &'a Holder,
    pub(crate) snapshot: &'a Snapshot,
    /// Whether another holder would explain it too.
    pub(crate) is_contested: bool,
    /// Whether it was not seen to need more room, and is blamed for want of another.
    pub(crate) is_static: bool,
}

impl Charge<'_> {
    pub(crate) fn rate(&self) -> f64 {
        self.parts.iter().map(|(growth, share)| growth.trend.rate * share).sum()
    }
}

/// Holders and their shares of one account's growth.
type Shares<'a> = Vec<(Found<'a>, f64)>;

/// The growth in the ledger for which the latest snapshot has no undisputed holder.
pub fn unexplained(recording: &Recording, growing: &[Growth]) -> Vec<Growth> {
    let latest = &recording.snapshots[recording.snapshots.len().saturating_sub(1)..];
    let charges = charges(latest, growing).into_iter();
    let is_open =
        |found: Found<'_>| found.is_contested || found.is_static || !is_located(found.holder);
    let open = charges.filter(|charge| charge.found.is_none_or(is_open));
    open.flat_map(|charge| charge.parts).map(|part| part.0).filter(|g| g.step.is_some()).collect()
}

/// For how many iterations a bounded holder was seen to keep what is born in growing accounts.
pub fn turnover(recording: &Recording, growing: &[Growth]) -> u64 {
    let keepers = charges(&recording.snapshots, growing);
    let is_keeper =
        |holder| keepers.iter().flat_map(|c| c.found).any(|f| is_same_holder(f.holder, holder));
    let mut longest = 0;
    for (index, snapshot) in recording.snapshots.iter().enumerate() {
        for growth in growing {
            for mut claim in
                snapshot.holders.iter().filter_map(|h| Claim::of(snapshot, h, growth, growing))
            {
                history::review(&mut claim, growth, &recording.snapshots, index);
                let is_bounded = claim.tenure == Tenure::Brief && !is_keeper(claim.holder);
                let oldest = history::oldest(snapshot, claim.holder).filter(|_| is_bounded);
                longest =
                    longest.max(oldest.map_or(0, |first| snapshot.iteration.saturating_sub(first)));
            }
        }
    }
    longest
}

/// Fastest first.
pub(crate) fn charges<'a>(
    snapshots: &'a [impl AsRef<Snapshot>],
    growing: &[Growth],
) -> Vec<Charge<'a>> {
    charge_all(growing, |growth, known| best_shares(snapshots, growth, growing, known))
}

/// The same for memory that rose and did not last.
pub(crate) fn of_build_ups<'a>(recording: &'a Recording, build_ups: &[BuildUp]) -> Vec<Charge<'a>> {
    let shares = |growth: &Growth, _: &[&Holder]| {
        let build_up = build_ups.iter().filter(|build_up| build_up.growth == *growth);
        let holders = build_up.flat_map(|build_up| intake::holders(&recording.snapshots, build_up));
        let found = |(snapshot, holder, share)| {
            (Found { holder, snapshot, is_contested: false, is_static: false }, share)
        };
        holders.map(found).collect()
    };
    charge_all(&build_ups.iter().map(|build_up| build_up.growth).collect::<Vec<_>>(), shares)
}

/// `shares_of` is also told the holders that have been charged already.
fn charge_all<'a>(
    growing: &[Growth],
    shares_of: impl Fn(&Growth, &[&Holder]) -> Shares<'a>,
) -> Vec<Charge<'a>> {
    let mut growing = growing.to_vec();
    growing.arrange_by(|a, b| b.trend.rate.total_cmp(&a.trend.rate));
    let mut charges: Vec<Charge<'a>> = Vec::new();
    for growth in &growing {
        let known: Vec<_> = charges.iter().filter_map(|c| Some(c.found?.holder)).collect();
        let shares = shares_of(growth, &known);
        let left = 1.0 - shares.iter().map(|share| share.1).sum::<f64>();
        let owner = collection_of(&charges, growth, left * growth.trend.rate);
        let shares = shares.into_iter().map(|(found, share)| (Some(found), share));
        for (found, share) in shares.chain((left > 1e-9).then_some((owner, left))) {
            let is_same = |charge: &&mut Charge<'_>| match (charge.found, found) {
                _ if charge.memory != growth.memory => false,
                (Some(a), Some(b)) => is_same_holder(a.holder, b.holder),
                (a, b) => a.is_none() && b.is_none(),
            };
            match charges.iter_mut().find(is_same) {
                Some(charge) => charge.add(growth, share),
                None => {
                    let parts = vec![(*growth, share)];
                    charges.push(Charge { found, memory: growth.memory, parts });
                }
            }
        }
    }
    charges.arrange_by(|a, b| b.rate().total_cmp(&a.rate()));
    charges
}

impl Charge<'_> {
    fn add(&mut self, growth: &Growth, share: f64) {
        match self.parts.iter_mut().find(|part| part.0.account == growth.account) {
            Some(part) => part.1 += share,
            None => self.parts.push((*growth, share)),
        }
        self.parts.arrange_by(|a, b| (b.0.trend.rate * b.1).total_cmp(&(a.0.trend.rate * a.1)));
    }
}

/// What is left over in a keeper's own step, if small, is its buffer.
fn collection_of<'a>(charges: &[Charge<'a>], growth: &Growth, left: f64) -> Option<Found<'a>> {
    let is_own = |step: Option<StepId>| step.is_some() && step == growth.step;
    let fits = |charge: &&Charge<'_>| {
        let share = if growth.trend.pace == Pace::Doubling { 1.0 } else { LEAST_OF_A_BUFFER };
        charge.found.is_some_and(|found| is_own(found.holder.step))
            && left <= (share * charge.rate()).max(POINTERS)
    };
    charges.iter().find(fits).filter(|_| growth.memory == Memory::Heap)?.found
}

fn is_located(holder: &Holder) -> bool {
    holder.step.is_some() || holder.reserved
}

/// The answer of the latest snapshot that has one, so that an emptier one erases nothing.
fn best_shares<'a>(
    snapshots: &'a [impl AsRef<Snapshot>],
    growth: &Growth,
    growing: &[Growth],
    known: &[&Holder],
) -> Shares<'a> {
    let worth = |shares: &Shares<'_>| {
        let weight = |found: &Found<'_>| match found.holder.path.is_empty() {
            _ if !is_located(found.holder) => 0.1,
            _ if found.is_static => 0.3,
            true => 0.6,
            false => 1.0,
        };
        shares.iter().map(|(found, share)| share * weight(found)).sum::<f64>()
    };
    let (mut best, mut released): (Shares<'a>, Vec<&Holder>) = (Vec::new(), Vec::new());
    for (index, snapshot) in snapshots.iter().map(AsRef::as_ref).enumerate().rev() {
        let claim = |holder| Claim::of(snapshot, holder, growth, growing);
        let mut claims: Vec<_> = snapshot.holders.iter().filter_map(claim).collect();
        for claim in &mut claims {
            history::review(claim, growth, snapshots, index);
        }
        // A holder that has since been seen without its old items was not their keeper.
        claims.retain(|claim| !released.iter().any(|later| is_same_holder(later, claim.holder)));
        if claims.iter().any(|claim| claim.tenure < Tenure::Brief) {
            let brief = claims.iter().filter(|claim| claim.tenure == Tenure::Brief);
            released.extend(brief.map(|claim| claim.holder).filter(|holder| is_located(holder)));
        }
        // Nor is one that has since stopped taking any in, while another goes on.
        if claims.iter().any(|claim| claim.tenure < Tenure::Ended && claim.lately >= EXPLAINED) {
            let full =
                claims.iter().filter(|claim| claim.tenure == Tenure::Ended && claim.held > 0.0);
            released.extend(full.map(|claim| claim.holder).filter(|holder| is_located(holder)));
        }
        // A collection that was filled earlier, or drained, has room for a leak without growing.
        let (unchanged, grown) = claims.into_iter().partition(|claim| claim.is_static);
        let mut shares = divide(snapshot, grown, growth, known);
        if shares.is_empty() {
            shares = divide(snapshot, unchanged, growth, known);
        }
        if worth(&shares) > worth(&best) + 0.01 {
            best = shares;
        }
        if worth(&best) >= EXPLAINED {
            break;
        }
    }
    best
}

/// Serves the claims of one snapshot. `known` holders keep the growth of other accounts.
fn divide<'a>(
    snapshot: &'a Snapshot,
    mut claims: Vec<Claim<'a>>,
    growth: &Growth,
    known: &[&Holder],
) -> Shares<'a> {
    let enough = if growth.trend.pace.is_steady() { EXPLAINED } else { ROUGHLY_EXPLAINED };
    let is_new = |claim: &Claim<'_>| !known.iter().any(|h| is_same_holder(h, claim.holder));
    claims.arrange_by(|a, b| {
        let rank = |claim: &Claim<'_>| (claim.tenure, is_new(claim));
        rank(a).cmp(&rank(b)).then(a.share.ln().abs().total_cmp(&b.share.ln().abs()))
    });

    let (mut served, mut refused) = (Vec::<(&Claim<'a>, f64)>::new(), Vec::new());
    let taken = |served: &[(&Claim<'a>, f64)]| served.iter().map(|part| part.1).sum::<f64>();
    for claim in claims.iter().filter(|claim| claim.tenure < Tenure::Brief) {
        let most = if served.is_empty() { OVERDRAFT } else { 1.0 + SLACK - taken(&served) };
        if claim.share <= most { served.push((claim, claim.share)) } else { refused.push(claim) }
    }
    // Growth may quicken, and items may be shared with a bounded holder while they are young.
    for index in 0..served.len() {
        let left = (1.0 - taken(&served)).max(0.0);
        served[index].1 += (served[index].0.lately - served[index].1).clamp(0.0, left);
    }
    for claim in claims.iter().filter(|claim| claim.buffer >= LEAST_OF_A_BUFFER) {
        let left = 1.0 - taken(&served);
        served.extend((left >= LEAST_OF_A_BUFFER).then_some((claim, claim.buffer.min(left))));
    }
    // A queue with a slow consumer lets its oldest items go, and still leaks.
    let left = 1.0 - taken(&served);
    let is_brief_look =
        growth.is_large || !growth.trend.pace.is_steady() || snapshot.cohorts.len() <= 2;
    let is_queue = |claim: &&Claim<'_>| {
        let needs_room = !claim.is_static && !claim.holder.reserved;
        // One item is no queue: a request in flight may be holding a shared buffer just then.
        claim.tenure == Tenure::Brief
            && (claim.cohorts > 1 || is_brief_look)
            && needs_room
            && left > 1.0 - enough
            && claim.lately >= enough * left
    };
    let mut queues: Vec<_> = claims.iter().filter(is_queue).collect();
    queues.arrange_by(|a, b| (a.held / left).ln().abs().total_cmp(&(b.held / left).ln().abs()));
    // So does a holder that has taken over from one that is full.
    let of_full: f64 =
        claims.iter().filter(|claim| claim.tenure == Tenure::Ended).map(|claim| claim.held).sum();
    served.extend(
        queues.first().filter(|queue| queue.held + of_full >= enough * left).map(|&q| (q, left)),
    );

    let all = taken(&served);
    // Beside another, a small part or a collection that never needs room may be a neighbour's churn.
    let is_shared = served.iter().filter(|part| part.1 > 0.0).count() > 1;
    let found = |claim: &Claim<'a>, share: f64| {
        let has_rival = match claim.tenure {
            Tenure::Brief => queues.len() > 1,
            tenure => refused.iter().any(|r| r.tenure <= tenure && r.share <= 1.0 + SLACK),
        };
        Found {
            holder: claim.holder,
            snapshot,
            is_contested: has_rival
                || (is_shared && (claim.holder.reserved || share < SLACK * all)),
            is_static: claim.is_static,
        }
    };
    let scale = if all >= enough { 1.0 / all } else { 1.0 };
    let served = served.into_iter().filter(|(_, share)| *share > 0.0);
    served.map(|(claim, share)| (found(claim, share), share * scale)).collect()
}
