//! The scope of requests, which overlap and move between threads.
//!
//! A request has a slot of its own, its lane, in which a thread counts while it runs the request.
//! What is still live when the request ends moves to the hub, and is born then. The hub is read, and
//! of the lanes only those whose requests [stay open and keep growing](super::open_requests).

use std::marker::PhantomData;
use std::sync::atomic::Ordering::{Relaxed, Release};

use leakfinder_recording::{Flow, Memory};

use super::origin::{Origin, Scope};
use super::ring::Ring;
use super::steps::account_of;
use crate::blocks::tag::Tag;
use crate::ledger::account::{Account, Entry, sources};
use crate::ledger::ages::Ages;
use crate::ledger::amount::Amount;
use crate::ledger::displaced::{self, Whence};
use crate::ledger::slot::{self, FIRST_STEP, OPEN, Slot};
use crate::ledger::thread;

/// The `since` of an entry whose request has not ended.
const IN_FLIGHT: u64 = u64::MAX;
/// Beyond this many entries in the process, a step that can be foreseen shares one with its earlier runs.
const PLENTY: usize = 200_000;

/// The accounts of what requests have left behind. Only one of its lanes at a time may end a step
/// or be closed.
#[derive(Clone, Copy)]
pub struct Hub(&'static Slot);

impl Hub {
    /// Returns `None` if slots or memory have run out.
    pub fn new() -> Option<Self> {
        new_lane_slot().map(Self)
    }

    pub(crate) fn number(self) -> u32 {
        self.0.number()
    }

    /// For how many iterations the requests that have ended were open, on average.
    pub(crate) fn mean_request_age(self) -> u64 {
        self.0.ended_ages.load(Relaxed) / self.0.ended_requests.load(Relaxed).max(1)
    }

    /// The origin of each request that stays open and keeps growing.
    pub fn growing_requests(self) -> impl Iterator<Item = Origin> {
        let routes = Slot::all().filter_map(move |slot| slot.request.growing_route(self.number()));
        routes.map(Origin::OpenRequest)
    }

    fn now(self) -> u64 {
        self.0.tag().birth()
    }

    fn account(self, number: usize) -> Option<&'static Account> {
        self.0.open_account(account_of(number))
    }

    /// True once entries are getting scarce, so that a step which can be foreseen should share one.
    pub fn wants_forecasts() -> bool {
        Entry::made() > PLENTY
    }

    /// The bytes that requests in flight are [replacing](crate::ledger::displaced), by where they were.
    pub(crate) fn being_replaced(memory: Memory) -> Vec<(Origin, i64)> {
        if !displaced::is_any() {
            return Vec::new();
        }
        let of = |lane: &Slot| {
            let (whence, bytes) = lane.running.get(memory)?.displaced.get()?;
            let (origin, instead) = match whence {
                Whence::Hub(index) => {
                    (Origin::Request((index as usize).checked_sub(FIRST_STEP)?), lane.live(memory))
                }
                // Work that frees its request's input has nothing of that step to put in its place.
                Whence::Lane(index) => {
                    let of_step = lane.account(index as usize).map(|account| account.live(memory));
                    let step = (index as usize).checked_sub(FIRST_STEP)?;
                    (Origin::InFlight(step), of_step.unwrap_or_default() + lane.survivors(memory))
                }
            };
            Some((origin, bytes.min(instead.bytes)))
        };
        let read = || {
            let mut sums = Vec::<(Origin, i64)>::new();
            for (origin, bytes) in Slot::all().filter_map(of) {
                match sums.iter_mut().find(|sum| sum.0 == origin) {
                    Some(sum) => sum.1 += bytes,
                    None => sums.push((origin, bytes)),
                }
            }
            sums
        };
        // A value that passes to a lane which has been read already is missed, but not twice.
        let first = read();
        let second = if first.is_empty() { Vec::new() } else { read() };
        std::cmp::max_by_key(first, second, |parts| parts.iter().map(|part| part.1).sum::<i64>())
    }

    /// Calls `each` with what the requests in flight hold: with a lane's number, and an origin in it.
    pub(crate) fn read_in_flight(memory: Memory, mut each: impl FnMut(u32, Origin, Amount)) {
        for lane in Slot::all().filter(|slot| slot.is_lane.load(Relaxed)) {
            let running = Origin::RunningRequest(lane.previous_step.load(Relaxed).checked_sub(1));
            let freed_elsewhere = lane.account(OPEN).map(|open| open.live(memory));
            each(
                lane.number(),
                running,
                lane.survivors(memory) + freed_elsewhere.unwrap_or_default(),
            );
            for (index, account) in lane.accounts() {
                if index >= FIRST_STEP && account.is_passing.load(Relaxed) {
                    each(lane.number(), Origin::InFlight(index - FIRST_STEP), account.live(memory));
                }
            }
        }
    }

    /// The origin of an account of the hub or of a lane, and the time of its blocks' birth if they
    /// have one yet.
    pub(crate) fn origin(self, account: &Account, tag: Tag) -> Option<(Origin, Option<u64>)> {
        let slot = Slot::numbered(account.slot.load(Relaxed))?;
        let number = (account.index.load(Relaxed) as usize).checked_sub(FIRST_STEP);
        if std::ptr::eq(slot, self.0) {
            let since = Entry::at(tag.entry())?.since.load(Relaxed);
            return Some((Origin::Request(number?), Some(tag.birth().max(since))));
        }
        if let Some(route) = slot.request.growing_route(self.number()) {
            return Some((Origin::OpenRequest(route), Some(tag.birth())));
        }
        let origin = match number {
            Some(step) => account.is_passing.load(Relaxed).then_some(Origin::InFlight(step))?,
            None => Origin::RunningRequest(slot.previous_step.load(Relaxed).checked_sub(1)),
        };
        slot.is_lane.load(Relaxed).then_some((origin, None))
    }
}

impl Scope for Hub {
    fn set_time(&mut self, now: u64) {
        self.0.set_tag(self.0.tag().born_at(now));
    }

    fn read(&self, memory: Memory, mut each: impl FnMut(Origin, Amount, Option<&Ages>)) {
        for (index, account) in self.0.accounts().filter(|&(index, _)| index >= FIRST_STEP) {
            if let Some(balance) = account.balances.get(memory) {
                each(Origin::Request(index - FIRST_STEP), balance.live(), Some(&balance.ages));
            }
        }
    }
}

fn new_lane_slot() -> Option<&'static Slot> {
    Slot::make(0, true)
}

/// The accounts of one request at a time.
pub struct Lane {
    hub: Hub,
    ring: Ring,
    /// The entry that waits for the next step's name.
    open_entry: usize,
    /// The entries of the request's steps that had live blocks.
    visited: Vec<&'static Entry>,
    /// By the hub's account: an entry that leads straight there.
    shared: Vec<(usize, usize)>,
}

impl Lane {
    /// One that any thread may [`enter`](Self::enter), unless slots or memory have run out.
    pub fn new(hub: Hub) -> Option<Self> {
        Self::on(Slot::all().find(|slot| slot.take_if_vacant(true)).or_else(new_lane_slot)?, hub)
    }

    /// One in which this thread counts for as long as it lives, unless the thread runs a loop. It
    /// has to stay on the thread.
    pub fn of_this_thread(hub: Hub) -> Option<Self> {
        let slot = thread::slot().filter(|slot| !slot.tag().is_in_loop())?;
        slot.settle();
        slot.has_served.store(true, Relaxed);
        Self::on(slot, hub)
    }

    fn on(slot: &'static Slot, hub: Hub) -> Option<Self> {
        let ring = Ring { slot, open: slot.open_account(OPEN)? };
        let open_entry = ring.unused_entry().or_else(|| ring.new_entry())?;
        let mut lane = Self { hub, ring, open_entry, visited: Vec::new(), shared: Vec::new() };
        lane.begin_step(0, None);
        Some(lane)
    }

    /// Starts the age of a request of this route. [`Self::close`] ends it.
    pub fn begin_request(&mut self, route: u16) {
        self.ring.slot.request.begin(self.hub.number(), route, self.hub.now());
    }

    pub(crate) fn number(&self) -> u32 {
        self.ring.slot.number()
    }

    /// Begins the step after `previous`, once the last has ended. `forecast` is the hub's account
    /// that its blocks will surely go to.
    pub fn begin_step(&mut self, previous: usize, forecast: Option<usize>) {
        let entry =
            forecast.and_then(|account| self.shared_entry(account)).unwrap_or(self.open_entry);
        let (slot, tag) = (self.ring.slot, Tag::new(entry, self.hub.now()));
        slot.set_tag(if slot.is_lane.load(Relaxed) { tag.in_loop() } else { tag });
        slot.previous_step.store(previous, Relaxed);
    }

    fn shared_entry(&mut self, account: usize) -> Option<usize> {
        self.shared.iter().find(|known| known.0 == account).map(|known| known.1).or_else(|| {
            let (entry, _) = Entry::make(self.hub.account(account)?)?;
            self.shared.push((account, entry));
            Some(entry)
        })
    }

    /// Names the running step, and reports its flows. Their peaks are over the level at its start.
    pub fn end_step(&mut self, step: usize, mut each: impl FnMut(Flow)) {
        let slot = self.ring.slot;
        for flow in sources().filter_map(|memory| slot.running.get(memory)?.flow(step, memory, 0)) {
            each(flow);
        }
        let Some(entry) = Entry::at(slot.tag().entry()) else { return };
        if let Some(account) = slot.open_account(account_of(step)) {
            account.is_passing.store(true, Relaxed);
        }
        self.ring.name(entry, account_of(step));
        slot.settle();
        if slot.tag().entry() != self.open_entry {
            return;
        }
        if entry.is_unused() {
            return entry.point_at(self.ring.open);
        }
        if entry.since.swap(IN_FLIGHT, Relaxed) != IN_FLIGHT {
            self.visited.push(entry);
        }
        self.open_entry =
            self.ring.unused_entry().or_else(|| self.ring.new_entry()).unwrap_or(self.open_entry);
        slot.set_tag(Tag::new(self.open_entry, slot.tag().birth()));
    }

    /// Moves what the ended steps have left to the hub: each step's to the account that `number_of` gives.
    pub fn close(&mut self, mut number_of: impl FnMut(usize) -> usize) {
        let _closing = self.ring.slot.closing.lock();
        if let Some(began) = self.ring.slot.request.end() {
            self.hub.0.ended_requests.fetch_add(1, Relaxed);
            self.hub.0.ended_ages.fetch_add(self.hub.now().saturating_sub(began), Relaxed);
        }
        for running in sources().filter_map(|memory| self.ring.slot.running.get(memory)) {
            running.displaced.clear();
        }
        for entry in self.visited.drain(..) {
            entry.since.store(self.hub.now(), Relaxed);
            let Some(passing) = entry.account().filter(|account| account.is_passing.load(Relaxed))
            else {
                continue;
            };
            let step = passing.index.load(Relaxed) as usize - FIRST_STEP;
            if let Some(lasting) = self.hub.account(number_of(step)) {
                entry.point_at(lasting);
                passing.move_to(lasting);
            }
        }
    }

    /// Has this thread count in the lane until the guard is dropped.
    pub fn enter(&self) -> Entered {
        let entered = Entered(thread::slot(), PhantomData);
        if let Some(slot) = entered.0 {
            slot.has_served.store(true, Relaxed);
        }
        slot::set_home(Some(self.ring.slot));
        entered
    }
}

impl Drop for Lane {
    fn drop(&mut self) {
        // The slot's next user must find no request in flight.
        self.end_step(0, |_| {});
        self.close(|_| 0);
        let slot = self.ring.slot;
        thread::leave_loop(slot);
        slot.vacant.fetch_or(slot.is_lane.load(Relaxed), Release);
    }
}

/// Keeps a thread in a [`Lane`].
pub struct Entered(Option<&'static Slot>, PhantomData<*const ()>);

impl Drop for Entered {
    fn drop(&mut self) {
        slot::set_home(self.0);
    }
}
