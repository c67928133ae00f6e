//! The session's side of the traffic: what its numbers mean, and what each sort of request leaves.

use std::collections::VecDeque;
use std::sync::Arc;

use leakfinder_probe::{Origin, Reading};
use leakfinder_recording::{Arrange, Memory, Requests as Left, StepId};
use rustc_hash::FxHashMap;

use super::steps::Steps;
use crate::caller::Caller;
use crate::engine::step_table::Forecasts;
use crate::engine::traffic::{Ended, Sort, Traffic};

pub(super) struct Requests {
    pub(super) traffic: Arc<Traffic>,
    pub(super) fields: Vec<String>,
    pub(super) lacks_lanes: bool,
    /// The checkpoint that follows each step, whatever the route.
    pub(super) forecasts: Forecasts,
    /// The checkpoints that requests have passed for the first time, until the session takes them.
    pub(super) new_callers: Vec<Caller>,
    waiting: VecDeque<Ended>,
    /// By the hub's account.
    sorts: Vec<Option<Sort>>,
    /// The totals now, and at the last two powers of two, of which the earlier begins the table.
    now: Totals,
    earlier: [Totals; 2],
    ended: u64,
    told_at: u64,
}

#[derive(Clone, Default)]
struct Totals {
    counts: FxHashMap<Sort, u64>,
    live: Vec<(usize, Memory, i64)>,
}

impl Requests {
    pub(super) fn new(traffic: Arc<Traffic>) -> Self {
        let (fields, waiting, sorts, now, earlier) = Default::default();
        Self {
            traffic,
            fields,
            lacks_lanes: false,
            forecasts: Forecasts::default(),
            new_callers: Vec::new(),
            waiting,
            sorts,
            now,
            earlier,
            ended: 0,
            told_at: 0,
        }
    }

    /// Takes what the traffic has queued.
    pub(super) fn fetch(&mut self, steps: &mut Steps) {
        let mut news = self.traffic.take_news();
        steps.refresh();
        self.new_callers.append(&mut news.names.callers);
        for (previous, step) in news.names.successions {
            self.forecasts.learn(previous, step);
        }
        for (step, sort) in news.names.accounts {
            steps.add_request_account(step);
            self.sorts.push(sort);
        }
        self.fields.append(&mut news.names.fields);
        steps.add_routes(news.names.routes);
        self.waiting.append(&mut news.ended);
        self.lacks_lanes = news.lacks_lanes;
    }

    pub(super) fn next(&mut self) -> Option<Ended> {
        let ended = self.waiting.pop_front()?;
        // Once accounts are shared between sorts, the table stays as it was.
        if !ended.sorts.is_empty() && self.sorts.iter().all(Option::is_some) {
            for &sort in &ended.sorts {
                *self.now.counts.entry(sort).or_default() += 1;
            }
            self.now.live.clear();
            self.now.live.extend(ended.readings.iter().filter_map(|reading| match *reading {
                (Origin::Request(account), memory, Reading::Live(live)) => {
                    Some((account, memory, live.bytes))
                }
                _ => None,
            }));
            let before = self.ended;
            self.ended += ended.sorts.len() as u64;
            if self.ended.checked_ilog2() > before.checked_ilog2() {
                self.earlier.swap(0, 1);
                self.earlier[1].clone_from(&self.now);
            }
        }
        Some(ended)
    }

    /// What each sort has left lately, if there is enough that is new to be worth recording.
    pub(super) fn table(&mut self, steps: &mut Steps) -> Option<Vec<Left>> {
        (self.ended > self.told_at + self.told_at / 16).then_some(())?;
        self.told_at = self.ended;
        let then = &self.earlier[0];
        let mut rises = FxHashMap::<(Sort, StepId, Memory), i64>::default();
        for (totals, sign) in [(&self.now, 1), (then, -1)] {
            for &(account, memory, bytes) in &totals.live {
                let sort = self.sorts.get(account).copied().flatten();
                if let Some((sort, step)) = sort.zip(steps.of(Origin::Request(account))) {
                    *rises.entry((sort, step, memory)).or_default() += sign * bytes;
                }
            }
        }
        let row = |(&sort, &count): (&Sort, &u64)| {
            let of_sort = rises.iter().filter(|(key, bytes)| key.0 == sort && **bytes != 0);
            let mut kept: Vec<_> = of_sort.map(|(key, &bytes)| (key.1, key.2, bytes)).collect();
            kept.sort_unstable();
            Left {
                route: steps.route(sort.route).cloned(),
                outcome: sort.outcome,
                count: count - then.counts.get(&sort).unwrap_or(&0),
                kept,
            }
        };
        let mut table: Vec<_> =
            self.now.counts.iter().map(row).filter(|row| row.count > 0).collect();
        table.arrange_by(|a, b| (&a.route, a.outcome as u8).cmp(&(&b.route, b.outcome as u8)));
        Some(table)
    }
}
