//! What each site has gained, and which of its blocks stand for that.

use leakfinder_recording::scan::{History, Scan, Site, Tally};
use leakfinder_recording::{Container, Gain};
use rustc_hash::FxHashMap;

/// A site that keeps fewer than one in this many of its new blocks for good is only fluctuating.
const MAX_NEW_PER_KEPT: u64 = 32;
/// The witnesses are the oldest third of a site's new blocks. Younger ones may still be on their way
/// to their holder, and a stale slot of a queue points at young ones.
const WITNESSES_ONE_IN: u64 = 3;
/// A gain is lasting if a block of the first quarter of the time is still there.
const EARLY_ONE_IN: u64 = 4;
/// A gain is steady if the first and the second half of the time have these shares of its mean
/// rate. What is nearing a limit slows down, so more is asked of the second.
const MIN_FIRST_HALF: f64 = 0.3;
const MIN_SECOND_HALF: f64 = 0.7;

/// A site that has gained blocks.
pub(super) struct Pile {
    /// An index into the scan's stacks.
    pub(super) stack: usize,
    /// The bytes that it has gained.
    pub(super) gained: u64,
    pub(super) gain: Gain,
    /// Its blocks that were read.
    pub(super) blocks: Vec<usize>,
    /// Those of them that stand for the gain. There is at least one.
    pub(super) witnesses: Vec<usize>,
}

/// Whether a site's gain comes of more blocks, and not of larger ones.
pub fn piles_up(history: &History) -> bool {
    let History { then, now, new, has_several_births, .. } = *history;
    let more_blocks = now.blocks.saturating_sub(then.blocks);
    let their_bytes = more_blocks as f64 * new.bytes as f64 / new.blocks.max(1) as f64;
    has_several_births
        && more_blocks > 0
        && more_blocks >= new.blocks / MAX_NEW_PER_KEPT
        && 2.0 * their_bytes >= now.bytes.saturating_sub(then.bytes) as f64
}

/// Each site's history, with what its twins have lost taken off its gain.
///
/// The compiler copies code, so one line may have two sites: a full cache is refilled through
/// another than the one that filled it.
pub(super) fn net_histories(scan: &Scan) -> Vec<History> {
    let mut histories: Vec<_> = scan.stacks.iter().map(|stack| stack.history).collect();
    let mut twins = FxHashMap::<_, Vec<usize>>::default();
    for (index, stack) in scan.stacks.iter().enumerate() {
        let has_changed = stack.history.now.blocks != stack.history.then.blocks;
        if has_changed && stack.site.path.first().is_some_and(|frame| frame.at.is_some()) {
            twins.entry((&*stack.site, stack.memory)).or_default().push(index);
        }
    }
    for twins in twins.into_values() {
        let (gainers, losers): (Vec<_>, Vec<_>) = twins
            .into_iter()
            .partition(|&twin| histories[twin].now.blocks > histories[twin].then.blocks);
        let size = |tally: Tally| tally.bytes as f64 / tally.blocks.max(1) as f64;
        for lost in losers.into_iter().map(|loser| scan.stacks[loser].history) {
            // An unrolled loop has several twins that gain, and each takes over from one that loses.
            // One call also makes blocks of several sorts, which their sizes tell apart.
            let misfit = |gainer: &usize| {
                let History { then, now, .. } = histories[*gainer];
                (then.blocks >= now.blocks, (size(now) - size(lost.then)).abs() as u64)
            };
            if let Some(gainer) = gainers.iter().copied().min_by_key(misfit) {
                let history = &mut histories[gainer];
                for (earlier, of_loser) in
                    [(&mut history.then, lost.then), (&mut history.midway, lost.midway)]
                {
                    earlier.blocks += of_loser.blocks.saturating_sub(lost.now.blocks);
                    earlier.bytes += of_loser.bytes.saturating_sub(lost.now.bytes);
                }
            }
        }
    }
    histories
}

pub(super) fn piles(scan: &Scan, histories: &[History]) -> Vec<Pile> {
    let mut by_stack = vec![Vec::new(); scan.stacks.len()];
    for (index, block) in scan.blocks.iter().enumerate() {
        by_stack[block.stack].push(index);
    }
    let mut piles = Vec::new();
    for (stack, blocks) in by_stack.into_iter().enumerate() {
        let history = &histories[stack];
        let Some(first) = history.first_birth.filter(|_| piles_up(history)) else { continue };
        let width = scan.iteration.saturating_sub(first).div_ceil(WITNESSES_ONE_IN);
        let births = first..first + width.min(scan.sample_width.unwrap_or(width));
        let mut witnesses = blocks.clone();
        witnesses.retain(|&block| scan.blocks[block].birth.is_some_and(|b| births.contains(&b)));
        if witnesses.is_empty() {
            continue;
        }
        let is_early =
            first.saturating_sub(scan.since) <= (scan.iteration - scan.since) / EARLY_ONE_IN;
        let counts = [history.then, history.midway, history.now].map(|tally| tally.blocks);
        let never_fell = scan.midway.is_none() || counts.is_sorted();
        piles.push(Pile {
            stack,
            gained: history.now.bytes.saturating_sub(history.then.bytes),
            gain: if is_early && never_fell { Gain::Lasting } else { steadiness(scan, history) },
            blocks,
            witnesses,
        });
    }
    piles
}

/// The gain of a site that does not pile up, if its blocks have been replaced by larger ones.
pub(super) fn of_buffer(scan: &Scan, site: &Site, history: &History) -> Option<(u64, Gain)> {
    let is_regrown = site.regrown;
    let gained = history.now.bytes.saturating_sub(history.then.bytes);
    // What is built once has gained too, but has never had another size.
    let had_another_size =
        [history.then, history.midway].iter().any(|t| t.bytes > 0 && t.bytes != history.now.bytes);
    if gained == 0 || piles_up(history) {
        return None;
    }
    if !is_regrown && !had_another_size {
        return scan.midway.is_none().then_some((gained, Gain::Uneven));
    }
    // A hash table doubles, and may well stand still for half of the time.
    let has_doubled = is_regrown
        && site.container == Some(Container::Map)
        && history.then.bytes > 0
        && history.midway.bytes >= history.then.bytes;
    Some((gained, if has_doubled { Gain::Steady } else { steadiness(scan, history) }))
}

fn steadiness(scan: &Scan, history: &History) -> Gain {
    let Some(midway) = scan.midway else { return Gain::Steady };
    let rate = |(from, to): (u64, u64), (before, after): (u64, u64)| {
        (after as f64 - before as f64) / to.saturating_sub(from).max(1) as f64
    };
    let (then, middle, now) = (history.then.bytes, history.midway.bytes, history.now.bytes);
    let first_half = rate((scan.since, midway), (then, middle));
    let second_half = rate((midway, scan.iteration), (middle, now));
    let mean = rate((scan.since, scan.iteration), (then, now));
    if first_half >= MIN_FIRST_HALF * mean && second_half >= MIN_SECOND_HALF * mean {
        Gain::Steady
    } else {
        Gain::Uneven
    }
}
