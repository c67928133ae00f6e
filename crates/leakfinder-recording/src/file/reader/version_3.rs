//! The snapshots of format versions 2 and 3, which had stacks only for some *traced* iterations.
//!
//! They give a holder's bytes by *cohort*, a group of those iterations. Its gain is worked out
//! from them as if the iterations between had been alike.

use std::ops::Range;

use serde::Deserialize;

use crate::scan::{self, Edge, History, Tally};
use crate::{Build, Container, Frame, Gain, Kind, Memory, PinnedView, SiteShare, StepId};

#[derive(Deserialize)]
pub(super) struct Snapshot {
    number: u32,
    iteration: u64,
    cohorts: Vec<Cohort>,
    holders: Vec<Holder>,
    unresolved: Option<Unresolved>,
}

#[derive(Deserialize)]
struct Cohort {
    first: u64,
    count: u64,
}

#[derive(Deserialize)]
struct Holder {
    kind: Kind,
    step: Option<StepId>,
    path: Vec<Frame>,
    reserved: bool,
    container: Option<Container>,
    c_function: Option<String>,
    holds: Vec<Holding>,
    sites: Vec<SiteShare>,
    view: Option<PinnedView>,
    joined: u64,
}

#[derive(Deserialize)]
struct Holding {
    memory: Memory,
    step: StepId,
    /// The bytes of its items, by cohort.
    items: Vec<u64>,
    /// The bytes of its own buffer.
    buffer: u64,
    /// The bytes per iteration by which that buffer grew, if it was copied and not regrown.
    gain: Option<u64>,
}

#[derive(Deserialize)]
struct Unresolved {
    #[serde(flatten)]
    build: Build,
    scan: Scan,
}

#[derive(Deserialize)]
struct Scan {
    iteration: u64,
    traced: Vec<Range<u64>>,
    blocks: Vec<Block>,
    edges: Vec<Edge>,
    stacks: Vec<Stack>,
    complete: bool,
    swept: bool,
    failed: Option<(Memory, usize)>,
}

#[derive(Deserialize)]
struct Block {
    #[serde(flatten)]
    current: scan::Block,
    untraced_birth: Option<u64>,
}

#[derive(Deserialize)]
struct Stack {
    addresses: Vec<u64>,
    /// An earlier count of ended iterations, and the bytes that the stack had live then.
    earlier: Option<(u64, u64)>,
}

impl From<Snapshot> for crate::Snapshot {
    fn from(Snapshot { number, iteration, cohorts, holders, unresolved }: Snapshot) -> Self {
        // The first iteration also builds what all the others share.
        let since = cohorts.first().map_or(0, |cohort| cohort.first).max(1).min(iteration);
        let holder = |old: Holder| crate::Holder {
            holds: old.holds.iter().map(|h| h.gained(&cohorts, since..iteration)).collect(),
            step: old.step,
            reserved: old.reserved,
            container: old.container,
            c_function: old.c_function,
            sites: old.sites,
            view: old.view,
            joined: old.joined,
            ..crate::Holder::new(old.kind, old.path)
        };
        Self {
            number,
            iteration,
            since,
            holders: holders.into_iter().map(holder).collect(),
            turnover: Vec::new(),
            unresolved: unresolved
                .map(|old| crate::Unresolved { build: old.build, scan: old.scan.into() }),
        }
    }
}

impl Holding {
    fn gained(&self, cohorts: &[Cohort], window: Range<u64>) -> crate::Holding {
        let items = self.items.iter().copied().chain(std::iter::repeat(0));
        let cohorts: Vec<_> =
            cohorts.iter().zip(items).filter(|(c, _)| c.first >= window.start).collect();
        let iterations =
            |cohorts: &[(&Cohort, u64)]| cohorts.iter().map(|c| c.0.count as f64).sum::<f64>();
        let bytes: f64 = cohorts.iter().map(|cohort| cohort.1 as f64).sum();
        let span = (window.end - window.start) as f64;
        let of_items = bytes / iterations(&cohorts).max(1.0) * span;
        let of_buffer = match self.gain {
            Some(rate) => rate as f64 * span,
            None => self.buffer as f64 * span / window.end.max(1) as f64,
        };
        let first_filled = cohorts.iter().position(|cohort| cohort.1 > 0).unwrap_or(cohorts.len());
        let has_oldest = iterations(&cohorts[..first_filled]) <= iterations(&cohorts) / 4.0;
        crate::Holding {
            memory: self.memory,
            step: self.step,
            gained: (of_items + of_buffer) as u64,
            gain: if of_items > of_buffer && has_oldest { Gain::Lasting } else { Gain::Steady },
        }
    }
}

impl From<Scan> for scan::Scan {
    fn from(old: Scan) -> Self {
        let since = old.traced.last().map_or(0, |traced| traced.start).max(1).min(old.iteration);
        let stack = |stack: Stack| {
            let bytes = stack.earlier.map_or(0, |earlier| earlier.1);
            let history = History { then: Tally { blocks: 0, bytes }, ..History::default() };
            scan::Stack { addresses: stack.addresses, history, ..scan::Stack::default() }
        };
        let mut stacks: Vec<_> = old.stacks.into_iter().map(stack).collect();
        let (mut blocks, mut latest_births) = (Vec::new(), vec![None::<Option<u64>>; stacks.len()]);
        // The blocks were in the order of their allocation.
        for (ordinal, Block { current, untraced_birth }) in (0..).zip(old.blocks) {
            let birth = current.birth.or(untraced_birth);
            if let Some(stack) = stacks.get_mut(current.stack) {
                let (history, latest) = (&mut stack.history, &mut latest_births[current.stack]);
                stack.memory = Some(current.memory);
                history.live.add_block(current.size);
                if birth < Some(old.iteration) {
                    history.now.add_block(current.size);
                    history.has_several_births |= latest.is_some_and(|latest| latest != birth);
                    *latest = Some(birth);
                }
                if birth < Some(since) {
                    history.then.blocks += 1;
                } else if birth < Some(old.iteration) {
                    history.new.add_block(current.size);
                    history.first_birth = history.first_birth.or(birth);
                }
            }
            blocks.push(scan::Block { birth, ordinal: Some(ordinal), ..current });
        }
        Self {
            iteration: old.iteration,
            since,
            midway: None,
            sample_width: None,
            blocks,
            edges: old.edges,
            stacks,
            complete: old.complete,
            swept: old.swept,
            failed: old.failed,
        }
    }
}
