//! Growth that is no pile of blocks, but one block that is replaced by ever larger ones.

use leakfinder_recording::{Holding, Kind};

use super::graph::Graph;
use super::meetings::{Group, by_place};
use super::summary::{born_with, sites, tidy};
use super::{Observation, Suspect};
use crate::growth::Growth;

/// A buffer holds all that it has gained, so one with less than this part of the growth is not it.
const MIN_SHARE: f64 = 0.1;

pub(super) fn add(
    graph: &Graph<'_>,
    groups: &[Group],
    observation: &Observation<'_>,
    suspects: &mut Vec<Suspect>,
) {
    for growth in observation.growing {
        let Some(step) = growth.step else { continue };
        let holdings = suspects.iter().filter(|s| !s.keeper.releases).flat_map(|s| &s.keeper.holds);
        let here =
            holdings.filter(|holding| holding.memory == growth.memory && holding.step == step);
        let left = growth.trend.rate - here.map(|holding| holding.bytes_per_iteration).sum::<f64>();
        if left < MIN_SHARE * growth.trend.rate {
            continue;
        }
        let is_item = |block: usize| {
            groups
                .iter()
                .any(|group| group.held.contains(&block) && !group.holders.contains(&block))
        };
        let born_here = (0..graph.blocks.len()).filter(|&index| {
            let block = &graph.blocks[index];
            block.memory == growth.memory && block.step == step && !is_item(index)
        });
        let buffers: Vec<_> = by_place(graph, born_here)
            .into_iter()
            .filter_map(|blocks| Buffer::new(graph, observation, growth, &blocks))
            .collect();
        let all: f64 = buffers.iter().map(|buffer| buffer.rate).sum();
        for buffer in buffers {
            let bytes_per_iteration = tidy(buffer.rate * (left / all).min(1.0));
            let holding = Holding { memory: growth.memory, step, bytes_per_iteration, spare: 0.0 };
            let keeper = born_with(graph, buffer.largest, buffer.kind);
            match suspects
                .iter_mut()
                .find(|s| s.keeper.path == keeper.path && s.keeper.step == keeper.step)
            {
                Some(collection) => collection.keeper.holds.push(holding),
                None => {
                    let sites = sites(graph, &[(buffer.largest, 1.0)]);
                    let keeper =
                        leakfinder_recording::Keeper { holds: vec![holding], sites, ..keeper };
                    suspects.push(Suspect { keeper, open: None, roots: Vec::new(), buffer: None });
                }
            }
        }
    }
}

struct Buffer {
    largest: usize,
    kind: Kind,
    rate: f64,
}

impl Buffer {
    /// Judges the live blocks of one place.
    fn new(
        graph: &Graph<'_>,
        observation: &Observation<'_>,
        growth: &Growth,
        blocks: &[usize],
    ) -> Option<Self> {
        let size = |&block: &usize| graph.blocks[block].size;
        let largest = *blocks.iter().max_by_key(|block| size(block))?;
        let share = blocks.iter().map(size).sum::<u64>() as f64 / growth.trend.total.max(1) as f64;
        if share < MIN_SHARE {
            return None;
        }
        if graph.stack(largest).regrown {
            // One far larger than all the growth was there before it.
            let rate = growth.trend.rate * share.min(1.0);
            return (share < 8.0).then_some(Self { largest, kind: Kind::GrowingCollection, rate });
        }
        // Optimizer state is large and replaced in every iteration too, but by its like.
        let mut stacks: Vec<_> = blocks.iter().map(|&block| graph.blocks[block].stack).collect();
        stacks.sort_unstable();
        stacks.dedup();
        let gain = |stack: usize| {
            let (then, before) = observation.earlier.get(stack).copied().flatten()?;
            let now: u64 =
                blocks.iter().filter(|&&b| graph.blocks[b].stack == stack).map(size).sum();
            let iterations = observation.iterations.checked_sub(then + 1).filter(|&n| n > 0)?;
            Some((now as f64 - before as f64) / f64::from(iterations))
        };
        let rate: f64 = stacks.into_iter().filter_map(gain).sum();
        let is_pile = graph.iterations_among(blocks.iter().copied()) > 3;
        (rate >= MIN_SHARE * growth.trend.rate && !is_pile).then_some(Self {
            largest,
            kind: Kind::GrowingBuffer,
            rate,
        })
    }
}
