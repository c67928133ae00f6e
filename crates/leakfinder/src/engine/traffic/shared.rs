//! The state that all requests share, and its lock.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::sync::mpsc::{self, Receiver, SyncSender, TrySendError};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use leakfinder_probe::{Hub, Lane, Ledger, Origin, OwnMemory, PeakWatch, Reading, SiteId, forks};
use leakfinder_recording::{Flow, Memory, Sample, Served, StepId};
use rustc_hash::FxHashMap;

use super::catalog::{Catalog, NewNames, Sort};
use super::queue::{Ended, Queue};
use crate::engine::spare::Spare;
use crate::engine::step_table::SharedStepTable;
use crate::lock::lock;

/// Each takes some 10 KiB, and a thread's slot. Further requests count as their threads' work.
const MAX_LANES: usize = 8192;

/// The most requests that can end while none starts, before their ends have to take the lock.
const CHANNEL_LEN: usize = 1024;

pub(crate) struct Traffic {
    /// `None` once the finder has stopped.
    state: Mutex<Option<State>>,
    made_after_forks: u32,
    keeps_time: AtomicBool,
    has_panicked: AtomicBool,
    /// The requests that count as iterations.
    pub(super) begun: AtomicU64,
    pub(super) in_flight: AtomicU32,
    /// The iterations that have ended, settled or not.
    pub(super) ended: AtomicU64,
    to_settle: SyncSender<(Box<dyn Unsettled>, End)>,
}

pub(super) struct State {
    pub(super) hub: Hub,
    idle: Vec<Lane>,
    lanes: usize,
    pub(super) catalog: Catalog,
    /// Here while the iterations are requests.
    ledger: Option<Ledger>,
    spare: Spare,
    peaks: Option<PeakWatch>,
    /// The iterations that have been settled.
    iterations: u64,
    unsettled: Receiver<(Box<dyn Unsettled>, End)>,
    /// The counts at the last tick.
    served: Served,
    queue: Queue,
    pub(super) last_lengths: Lengths,
    lacks_lanes: bool,
}

/// How long a request's lists were. The next one reserves as much, because each regrowth would take
/// the lock of the finder's heap.
#[derive(Clone, Copy, Default)]
pub(super) struct Lengths {
    pub(super) visits: usize,
    pub(super) flows: usize,
    readings: usize,
}

/// How and when some work ended.
#[derive(Clone, Copy)]
pub(super) struct End {
    pub(super) sort: Sort,
    pub(super) at: Instant,
    /// How many other iterations were running. `None` if the work was no iteration.
    pub(super) others_in_flight: Option<u32>,
}

/// Work that has ended, and has yet to give its lane back and queue what it measured.
pub(super) trait Unsettled: Send {
    fn settle(&mut self, state: &mut State, end: End);
}

/// What has happened since the session last asked.
#[derive(Default)]
pub(crate) struct News {
    pub(crate) names: NewNames,
    pub(crate) ended: VecDeque<Ended>,
    pub(crate) lacks_lanes: bool,
}

/// The ledger at a tick of the clock.
pub(crate) struct TickReading {
    pub(crate) readings: Vec<(Origin, Memory, Reading)>,
    pub(crate) spare: Vec<(Origin, i64)>,
    pub(crate) served: Served,
    /// True if no request has ended since the last tick.
    pub(crate) is_idle: bool,
    pub(crate) in_flight: u32,
}

impl Traffic {
    pub(crate) fn new(hub: Hub, steps: SharedStepTable) -> Arc<Self> {
        let (to_settle, unsettled) = mpsc::sync_channel(CHANNEL_LEN);
        let state = State {
            hub,
            idle: Vec::new(),
            lanes: 0,
            catalog: Catalog::new(steps),
            ledger: None,
            spare: Spare::default(),
            peaks: None,
            iterations: 0,
            unsettled,
            served: Served::default(),
            queue: Queue::default(),
            last_lengths: Lengths::default(),
            lacks_lanes: false,
        };
        Arc::new(Self {
            state: Mutex::new(Some(state)),
            made_after_forks: forks(),
            keeps_time: AtomicBool::new(false),
            has_panicked: AtomicBool::new(false),
            begun: AtomicU64::new(0),
            in_flight: AtomicU32::new(0),
            ended: AtomicU64::new(0),
            to_settle,
        })
    }

    pub(super) fn is_inherited(&self) -> bool {
        self.made_after_forks != forks()
    }

    /// A panic in `action` stops the finder, not the request.
    pub(super) fn with<T>(&self, action: impl FnOnce(&mut State) -> T) -> Option<T> {
        let _own = (!self.is_inherited()).then(OwnMemory::enter)?;
        let mut state = lock(&self.state);
        let result = catch_unwind(AssertUnwindSafe(|| state.as_mut().map(action)));
        result.inspect_err(|_| self.has_panicked.store(true, Relaxed)).ok()?
    }

    /// The same, once all requests that have ended are settled.
    pub(super) fn when_settled<T>(&self, action: impl FnOnce(&mut State) -> T) -> Option<T> {
        self.with(|state| {
            state.settle();
            action(state)
        })
    }

    /// Leaves a request that has ended to be settled. That takes no lock unless the channel is full.
    pub(super) fn settle_later(&self, work: Box<dyn Unsettled>, end: End) {
        if self.is_inherited() {
            return;
        }
        if let Err(TrySendError::Full((mut work, end))) = self.to_settle.try_send((work, end)) {
            self.when_settled(|state| work.settle(state, end));
        }
    }

    /// From now on each request that ends is an iteration, after the `iterations` that have been.
    pub(crate) fn keep_time(
        &self,
        ledger: Ledger,
        spare: Spare,
        peaks: Option<PeakWatch>,
        iterations: u64,
    ) {
        self.with(|state| {
            (state.ledger, state.spare) = (Some(ledger), spare);
            (state.peaks, state.iterations) = (peaks, iterations);
        });
        self.ended.store(iterations, Relaxed);
        self.keeps_time.store(true, Relaxed);
    }

    #[inline]
    pub(crate) fn keeps_time(&self) -> bool {
        self.keeps_time.load(Relaxed)
    }

    pub(crate) fn has_panicked(&self) -> bool {
        self.has_panicked.load(Relaxed)
    }

    pub(crate) fn begun(&self) -> u64 {
        self.begun.load(Relaxed)
    }

    pub(crate) fn take_news(&self) -> News {
        let take = |state: &mut State| News {
            names: state.catalog.take_new(),
            ended: state.queue.take(),
            lacks_lanes: state.lacks_lanes,
        };
        self.when_settled(take).unwrap_or_default()
    }

    /// Reads the ledger, if requests are the iterations. If no request has ended since the last tick,
    /// it also advances the ledger by one moment, so that blocks born in a pause get different ages.
    pub(crate) fn tick(&self) -> Option<TickReading> {
        self.when_settled(|state| {
            let (ledger, mut readings) = (state.ledger.as_mut()?, Vec::new());
            let is_idle = state.served.requests == state.iterations;
            state.served.requests = state.iterations;
            state.spare.find_new();
            if is_idle {
                state.served.idle_ticks += 1;
                ledger.end_iteration(|origin, memory, reading| {
                    if matches!(reading, Reading::Aged { .. }) {
                        readings.push((origin, memory, reading));
                    }
                });
            }
            ledger.read_levels(|origin, memory, reading| readings.push((origin, memory, reading)));
            let spare = state.spare.read(ledger.births(), state.served.idle_ticks);
            let in_flight = self.in_flight.load(Relaxed);
            Some(TickReading { readings, spare, served: state.served, is_idle, in_flight })
        })?
    }

    /// The origin of each request that stays open and keeps growing.
    pub(crate) fn growing_requests(&self) -> Vec<Origin> {
        self.with(|state| state.hub).map(|hub| hub.growing_requests().collect()).unwrap_or_default()
    }

    /// What is live right now, if the ledger is here.
    pub(crate) fn live(&self) -> Vec<(Origin, Memory, leakfinder_probe::Amount)> {
        self.when_settled(|state| Some(state.ledger.as_ref()?.live())).flatten().unwrap_or_default()
    }

    pub(crate) fn spare_by_site(&self) -> FxHashMap<SiteId, u64> {
        self.with(|state| state.spare.by_site()).unwrap_or_default()
    }

    /// Requests go on unwatched.
    pub(crate) fn close(&self) {
        if !self.is_inherited() {
            *lock(&self.state) = None;
        }
    }
}

impl State {
    pub(super) fn settle(&mut self) {
        // Requests go on ending meanwhile, and must not keep this thread here for good.
        for _ in 0..CHANNEL_LEN {
            let Ok((mut work, end)) = self.unsettled.try_recv() else { return };
            work.settle(self, end);
        }
    }

    pub(super) fn take_lane(&mut self, route: u16) -> Option<Lane> {
        let mut lane = self.idle.pop();
        if lane.is_none() && self.lanes < MAX_LANES {
            self.lanes += 1;
            lane = Lane::new(self.hub);
        }
        match &mut lane {
            Some(lane) => lane.begin_request(route),
            None => self.lacks_lanes = true,
        }
        lane
    }

    /// Ends a lane's running step, and adds its flows to `tally`.
    pub(super) fn end_step(&mut self, lane: &mut Lane, step: StepId, tally: &mut Sample) {
        lane.end_step(step, |mut flow| {
            let earlier = tally.flows.iter().filter(|earlier| earlier.memory == flow.memory);
            let level = self.ledger.as_ref().map(|ledger| ledger.level_of(flow.memory));
            let level =
                level.map(|level| level + earlier.map(|earlier| earlier.delta).sum::<i64>());
            flow.peak = flow.peak.zip(level).map(|(peak, level)| peak + level);
            let moment = self.iterations + self.served.idle_ticks;
            let highest = self.peaks.as_mut().and_then(|peaks| peaks.step_ended(&flow, moment));
            tally.add_flow(Flow { peak: flow.peak.max(highest), ..flow });
        });
    }

    pub(super) fn close(&mut self, lane: &mut Lane, sort: Sort) {
        lane.close(|step| self.catalog.account(step, sort));
        if let Some(ledger) = &mut self.ledger {
            ledger.request_ended(lane);
        }
    }

    pub(super) fn give_back(&mut self, mut lane: Lane, sort: Sort) {
        self.close(&mut lane, sort);
        self.idle.push(lane);
    }

    /// Queues what was measured. With the end of a request, that ends an iteration.
    pub(super) fn queue(&mut self, tally: Sample, end: Option<End>) {
        let mut ended = Ended { tally, ..Ended::default() };
        if let Some(ledger) = &mut self.ledger
            && let Some(End { sort, at, others_in_flight: Some(in_flight) }) = end
        {
            (ended.sorts, ended.at, ended.in_flight) = (vec![sort], Some(at), in_flight);
            // A buffer's new room must not count as spare before its new size counts as live.
            if self.spare.find_new() {
                ledger.update_open_requests();
            }
            ended.readings.reserve(self.last_lengths.readings);
            ledger.end_iteration(|origin, memory, reading| {
                ended.readings.push((origin, memory, reading))
            });
            self.last_lengths = Lengths {
                visits: ended.tally.visits.len(),
                flows: ended.tally.flows.len(),
                readings: ended.readings.len(),
            };
            if !self.spare.is_idle() {
                ended.spare = self.spare.read(ledger.births(), self.served.idle_ticks);
            }
            if let Some(peaks) = &mut self.peaks {
                peaks.iteration_ended();
            }
            self.iterations += 1;
        }
        self.queue.push(ended);
    }
}
