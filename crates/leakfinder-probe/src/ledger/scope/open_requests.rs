//! Finds the requests that stay open and keep growing, and counts what they hold.
//!
//! A request in flight is in no account that is read, since it will give its memory back. That
//! excuse ends when it is far older than requests usually get, and still reaches new highs.

use std::sync::atomic::Ordering::Relaxed;

use leakfinder_recording::Memory;

use super::lanes::Hub;
use super::origin::Origin;
use crate::blocks::tag::Tag;
use crate::ledger::account::sources;
use crate::ledger::amount::Amount;
use crate::ledger::slot::Slot;
use crate::own::OwnMemory;

/// A request is old once it has been open this many times as long as the mean request.
const TIMES_THE_MEAN_AGE: u64 = 4;
/// It takes this many more iterations to be old, because the mean can be zero.
const GRACE_ITERATIONS: u64 = 16;
/// An old request is growing after this many new highs. Fewer are its own start-up.
const NEW_HIGHS: u32 = 4;

/// The lanes of the process, and the sums of those whose requests are growing.
pub(crate) struct OpenRequests {
    hub: Hub,
    /// In the order of their numbers.
    lanes: Vec<Followed>,
    /// The number of the last slot that was checked for being a lane.
    known_up_to: u32,
    /// The index of the lane whose turn is next.
    next: usize,
    /// By route and source. A lane's part is as of its last turn.
    sums: Vec<(u16, Memory, Amount)>,
}

/// A lane, and the course of the request in it.
struct Followed {
    slot: &'static Slot,
    began: u64,
    highest_bytes: i64,
    new_highs: u32,
    last_high_at: u64,
    /// Its part of the sums.
    counted: Vec<(u16, Memory, Amount)>,
}

impl OpenRequests {
    pub(crate) fn new(hub: Hub) -> Self {
        Self { hub, lanes: Vec::new(), known_up_to: 0, next: 0, sums: Vec::new() }
    }

    /// Reads up to `most` lanes, going on from where the last call stopped.
    pub(crate) fn update(&mut self, now: u64, most: usize) {
        let _own = OwnMemory::enter();
        self.find_new_lanes();
        let old_age = GRACE_ITERATIONS + TIMES_THE_MEAN_AGE * self.hub.mean_request_age();
        for _ in 0..most.min(self.lanes.len()) {
            self.next = (self.next + 1) % self.lanes.len();
            self.take_out(self.next);
            let lane = &mut self.lanes[self.next];
            if lane.is_growing(self.hub, now, old_age) {
                let route = lane.slot.request.route.load(Relaxed);
                for memory in sources() {
                    let amount = lane.slot.live(memory);
                    lane.counted.push((route, memory, amount));
                    add(&mut self.sums, route, memory, amount);
                }
            }
        }
    }

    /// Stops counting what the lane with this number held, without waiting for its turn.
    pub(crate) fn request_ended(&mut self, lane: u32) {
        if let Ok(index) = self.lanes.binary_search_by_key(&lane, |followed| followed.slot.number())
        {
            self.take_out(index);
        }
    }

    fn take_out(&mut self, index: usize) {
        for (route, memory, amount) in self.lanes[index].counted.drain(..) {
            add(&mut self.sums, route, memory, -amount);
        }
    }

    /// What the growing requests of each route hold of one source.
    pub(crate) fn read(&self, memory: Memory) -> impl Iterator<Item = (Origin, Amount)> {
        let sums = self.sums.iter().filter(move |sum| sum.1 == memory && sum.2.bytes != 0);
        sums.map(|&(route, _, amount)| (Origin::OpenRequest(route), amount))
    }

    fn find_new_lanes(&mut self) {
        while let Some(slot) = Slot::following(self.known_up_to) {
            if slot.is_lane.load(Relaxed) {
                self.lanes.push(Followed::new(slot, 0));
            }
            self.known_up_to += 1;
        }
    }
}

impl Followed {
    fn new(slot: &'static Slot, began: u64) -> Self {
        Self { slot, began, highest_bytes: 0, new_highs: 0, last_high_at: 0, counted: Vec::new() }
    }

    /// Reads the lane if its request is old, and returns whether that request is growing.
    fn is_growing(&mut self, hub: Hub, now: u64, old_age: u64) -> bool {
        let Some(began) = self.slot.request.began_in(hub.number()) else { return false };
        if began != self.began {
            *self = Self::new(self.slot, began);
        }
        let age = now.saturating_sub(began);
        if age < old_age && self.new_highs == 0 {
            return false;
        }
        // A snapshot finds a holder by the births of its blocks, so they must differ from now on.
        _ = self.slot.tag.fetch_update(Relaxed, Relaxed, |tag| Some(Tag(tag).born_at(now).0));
        let bytes = sources().map(|memory| self.slot.live(memory).bytes).sum();
        if bytes > self.highest_bytes {
            (self.highest_bytes, self.last_high_at) = (bytes, now);
            self.new_highs = self.new_highs.saturating_add(1);
        }
        // A request that has filled its buffers stops counting once it has been still for half its life.
        let is_growing = self.new_highs >= NEW_HIGHS && now - self.last_high_at <= age / 2;
        self.slot.request.set_growing(began, is_growing);
        is_growing
    }
}

fn add(sums: &mut Vec<(u16, Memory, Amount)>, route: u16, memory: Memory, amount: Amount) {
    match sums.iter_mut().find(|sum| (sum.0, sum.1) == (route, memory)) {
        Some(sum) => sum.2 += amount,
        None => sums.push((route, memory, amount)),
    }
}
