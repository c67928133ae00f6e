//! Which rising accounts are the loop's own growth, and which have another explanation.

mod turnover;

use leakfinder_recording::{Account, Arrange, Holding, Memory, Recording, StepId, StepRole};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::follows::needs_the_ticks;
use crate::remark::{Doubt, Remark};
use crate::trend::{self, Course, Series, Trend, last_third};
use crate::{counters, requests, surge};

/// Growth that stopped within the last tenth of the run may only have paused.
const JUST_NOW: u64 = 10;
/// The sum of fewer accounts shows no more than they do, and has the noise of all.
const SPREAD_OVER: usize = 3;

/// An account whose floor is still rising.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Growth {
    /// An index into [`Recording::accounts`].
    pub account: usize,
    /// The kind of memory.
    pub memory: Memory,
    /// The step in which the bytes are born, unless the account is a counter.
    pub step: Option<StepId>,
    /// How it grows.
    pub trend: Trend,
    /// Whether its memory grows so fast that a search cannot wait.
    pub is_large: bool,
    /// Whether only a surge shows it, and no trend yet.
    pub is_surge: bool,
    /// Whether it is the sum of all accounts that do not grow by themselves, as when each epoch has
    /// steps of its own. The account is then the one that rose last.
    pub is_spread: bool,
    /// Whether it is the address space of threads' stacks, little of which is ever resident.
    pub is_stacks: bool,
    /// True if what grows is freed memory that an allocator or a pool still holds. Such memory has no
    /// account, so `account` is then only a placeholder of the same kind of memory.
    pub is_slack: bool,
}

impl Growth {
    pub(crate) fn new(recording: &Recording, account: usize, trend: Trend) -> Self {
        let Account { memory, step } = recording.accounts[account];
        let is_stacks = step.is_none() && counters::is_stacks(recording, memory, &trend);
        Self {
            account,
            memory,
            step,
            trend,
            is_large: false,
            is_surge: false,
            is_spread: false,
            is_stacks,
            is_slack: false,
        }
    }

    /// True if `holding` has this growth's memory and step. Spread growth matches any step.
    pub fn includes(&self, holding: &Holding) -> bool {
        holding.memory == self.memory && (self.is_spread || self.step == Some(holding.step))
    }
}

#[derive(Debug, Default)]
pub(crate) struct Assessment {
    pub(crate) growing: Vec<Growth>,
    /// What may be growing, and why that is not known.
    pub(crate) doubtful: Vec<(Growth, Doubt)>,
    /// The bytes per iteration that could hide in the accounts that are not growing.
    pub(crate) could_hide: f64,
    pub(crate) remarks: Vec<Remark>,
}

/// The accounts that grow and that the loop has to answer for, fastest first.
pub fn growth(recording: &Recording) -> Vec<Growth> {
    assess(recording).growing
}

pub(crate) fn assess(recording: &Recording) -> Assessment {
    let mut result = Assessment::default();
    let is_crowding = requests::crowding(recording).is_some();
    let surges: FxHashMap<_, _> = surge::surges(recording).into_iter().collect();
    let mut last_rises = Vec::new();
    for account in 0..recording.accounts.len() {
        let series = Series::of(recording, &[account]);
        let surge = surges.get(&account).copied();
        // A dear counter is left unread only while the address space shows no growth.
        if series.all.bytes.end >= last_third(recording.sampled_iterations()) {
            result.add(recording, account, &series, surge);
        }
        last_rises.push(series.all.bytes.rises.last().map_or(0, |rise| rise.at));
    }
    for memory in recording.memories() {
        let accounts = result.growing.iter().map(|growth| growth.account).collect();
        let replacements = turnover::replacements(recording, memory, accounts);
        let replaced: Vec<_> = result
            .growing
            .extract_if(.., |growth| replacements.contains(&growth.account))
            .collect();
        result.could_hide += replaced.iter().map(|growth| growth.trend.rate).sum::<f64>();
        result.remarks.extend((!replaced.is_empty()).then_some(Remark::Turnover(memory)));
        let spread = spread(recording, memory, &result.growing, &last_rises, is_crowding);
        let end = recording.sampled_iterations();
        let is_real =
            |g: &Growth| !counters::are_frees_missed(recording, memory, g.trend.onset..end);
        result.growing.extend(spread.filter(is_real));
    }
    result.keep_own_timeline(recording);
    result.growing.arrange_by(|a, b| b.trend.rate.total_cmp(&a.trend.rate));
    result
}

impl Assessment {
    /// A server is judged both by request and by tick. Growth that follows the clock is left to the
    /// ticks, and all other growth to the requests.
    fn keep_own_timeline(&mut self, recording: &Recording) {
        if recording.is_by_the_clock() {
            return self.retain(|growth| is_judged_by_ticks(recording, growth));
        }
        let growths = self.growing.iter().chain(self.doubtful.iter().map(|doubtful| &doubtful.0));
        let mut steps = growths.filter_map(|growth| growth.step);
        // What requests leave behind cannot grow without them.
        if steps.any(|step| !recording.steps[step].role.is_in_loop())
            && let Some(by_the_clock) = recording.by_the_clock()
        {
            let mut timed = assess(&by_the_clock).growing;
            timed.retain(|growth| growth.trend.rate >= recording.run.tolerance as f64);
            self.retain(|growth| timed.iter().all(|timed| timed.account != growth.account));
        }
    }

    fn retain(&mut self, is_kept: impl Fn(&Growth) -> bool) {
        self.growing.retain(&is_kept);
        self.doubtful.retain(|(growth, _)| is_kept(growth));
    }

    fn add(&mut self, recording: &Recording, index: usize, series: &Series, surge: Option<Trend>) {
        let (course, is_surge) = match (trend::course(series), surge) {
            (Course::Rising(t), Some(s)) if s.rate < 2.0 * t.rate => (Course::Rising(t), false),
            (_, Some(surge)) => (Course::Rising(surge), true),
            (course, None) => (course, false),
        };
        let (account, end) = (recording.accounts[index], recording.sampled_iterations());
        let growth = course.trend().map(|trend| Growth {
            is_large: surge.is_some(),
            is_surge,
            ..Growth::new(recording, index, trend)
        });
        let growth = growth.filter(|g| match g.step {
            Some(_) => !counters::are_frees_missed(recording, g.memory, g.trend.onset..end),
            None => !counters::is_side_effect(recording, g.memory, &g.trend, series),
        });
        let why_not = disowned(recording, account, growth.map_or(0, |growth| growth.trend.onset));
        if why_not != Some(Unjudged::OtherThread) {
            let is_known =
                growth.is_some() && why_not.is_none() && matches!(course, Course::Rising(_));
            let overhead = account
                .step
                .map_or_else(|| counters::could_hide(recording, account.memory), |_| 0.0);
            // Growth that is known is told of, but there may be room for more beside it.
            let known = growth.filter(|_| is_known).map_or(0.0, |growth| growth.trend.rate);
            self.could_hide +=
                (trend::could_hide(&series.all.bytes).max(overhead) - known).max(0.0);
        }
        let Some(growth) = growth else { return };
        let rate = growth.trend.rate;
        let remark = |remark| (rate >= recording.run.tolerance as f64).then_some(remark);
        match (course, why_not) {
            (Course::Rising(_), None) => self.growing.push(growth),
            (Course::Rising(_), Some(Unjudged::OtherFinder)) => {
                self.doubtful.push((growth, Doubt::Unassigned { account, rate }));
            }
            (Course::Rising(_), Some(_)) => {
                self.remarks.extend(remark(Remark::OtherThread(account, rate)))
            }
            (Course::Unclear(_), None) => {
                self.doubtful.push((growth, Doubt::Unclear { account, rate }))
            }
            (Course::Stopped(_, at), None) if end.saturating_sub(at) < end / JUST_NOW => {
                self.doubtful.push((growth, Doubt::JustStopped { account, rate, at }));
            }
            (Course::Stopped(_, at), None) => {
                self.remarks.extend(remark(Remark::Stopped(account, at)))
            }
            _ => {}
        }
    }
}

/// True if growth in a recording [by the clock](Recording::by_the_clock) is judged there, and not
/// by request.
pub(crate) fn is_judged_by_ticks(by_the_clock: &Recording, growth: &Growth) -> bool {
    needs_the_ticks(&by_the_clock.samples, growth.account, growth.trend.onset)
}

/// The growth of one memory that shows only in the sum of its other accounts.
fn spread(
    recording: &Recording,
    memory: Memory,
    growing: &[Growth],
    last_rises: &[u64],
    is_crowding: bool,
) -> Option<Growth> {
    let growing: FxHashSet<_> = growing.iter().map(|growth| growth.account).collect();
    let is_left = |&index: &usize| {
        let account = recording.accounts[index];
        account.memory == memory
            && account.step.is_some()
            && disowned(recording, account, 0).is_none()
            && !(is_crowding && is_outside_steps(recording, account))
            && !growing.contains(&index)
    };
    let left: Vec<_> = (0..recording.accounts.len()).filter(is_left).collect();
    let rose = left.iter().copied().filter(|&i| last_rises[i] > recording.sampled_iterations() / 3);
    let latest =
        rose.clone().max_by_key(|&i| last_rises[i]).filter(|_| rose.count() >= SPREAD_OVER)?;
    match trend::course(&Series::of(recording, &left)) {
        Course::Rising(trend) => {
            Some(Growth { is_spread: true, ..Growth::new(recording, latest, trend) })
        }
        _ => None,
    }
}

/// Why a finder cannot answer for growth outside its loop's thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Unjudged {
    /// It judges only the loop's own thread.
    OtherThread,
    /// Another finder's loop ran.
    OtherFinder,
}

/// True for a counter, and for the account of other threads.
pub(crate) fn is_outside_steps(recording: &Recording, account: Account) -> bool {
    account
        .step
        .and_then(|step| recording.steps.get(step))
        .is_none_or(|step| step.role == StepRole::Thread)
}

fn disowned(recording: &Recording, account: Account, onset: u64) -> Option<Unjudged> {
    let overlap = recording.evidence.coverage.overlapped_until;
    if !is_outside_steps(recording, account) {
        None
    } else if recording.run.this_thread_only {
        Some(Unjudged::OtherThread)
    } else {
        // An overlap that ended long ago cannot explain growth that goes on.
        let recent = onset.max(last_third(recording.sampled_iterations()));
        overlap.filter(|&until| until >= recent).map(|_| Unjudged::OtherFinder)
    }
}

#[cfg(test)]
mod tests {
    use leakfinder_recording::Gain;

    use super::*;
    use crate::fixtures::{add_account, run_of};

    const WORKER: Account = Account { memory: Memory::Heap, step: Some(2) };

    #[test]
    fn growth_includes_the_holdings_of_its_step_and_spread_growth_all_of_its_memory() {
        let growth = assess(&run_of(100, |i| 2000 * i)).growing[0];
        let own = growth.step.unwrap();
        let includes = |is_spread, memory, step| {
            let holding = Holding { memory, step, gained: 1, gain: Gain::Lasting };
            Growth { is_spread, ..growth }.includes(&holding)
        };
        assert!(includes(false, Memory::Heap, own) && !includes(false, Memory::Heap, own + 1));
        assert!(includes(true, Memory::Heap, own + 1) && !includes(true, Memory::Native, own));
    }

    #[test]
    fn another_threads_growth_counts_only_for_a_finder_that_is_alone_and_judges_all() {
        let judged = |this_thread_only, overlapped_until| {
            let mut recording = run_of(100, |_| 0);
            add_account(&mut recording, WORKER, |i| 2000 * i);
            recording.run.this_thread_only = this_thread_only;
            recording.evidence.coverage.overlapped_until = overlapped_until;
            let Assessment { growing, doubtful, remarks, .. } = assess(&recording);
            [growing.len(), doubtful.len(), remarks.len()]
        };
        assert_eq!(judged(false, None), [1, 0, 0]);
        assert_eq!(judged(false, Some(10)), [1, 0, 0]);
        assert_eq!(judged(false, Some(90)), [0, 1, 0]);
        assert_eq!(judged(true, None), [0, 0, 1]);
    }

    #[test]
    fn a_buffer_whose_items_move_to_another_account_does_not_grow() {
        let beside_a_fall_of = |rate: u64| {
            let mut recording = run_of(100, |i| 2000 * i);
            add_account(&mut recording, WORKER, |i| rate * (100 - i));
            growth(&recording).len()
        };
        assert_eq!([beside_a_fall_of(2000), beside_a_fall_of(9000)], [0, 1]);
    }

    #[test]
    fn accounts_that_take_turns_grow_in_their_sum() {
        let mut recording = run_of(100, |_| 0);
        for turn in 0..10 {
            let account = Account { memory: Memory::Heap, step: Some(1) };
            add_account(&mut recording, account, |i| {
                2000 * (i + 1).saturating_sub(10 * turn).min(10)
            });
        }
        let [sum] = growth(&recording)[..] else { panic!("not one growth") };
        assert_eq!((sum.is_spread, sum.trend.rate), (true, 2000.0));
    }
}
