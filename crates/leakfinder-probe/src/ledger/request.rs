//! What a lane says of the request that is using it, for the thread that reads the ledger.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU16, AtomicU32, AtomicU64};

pub(crate) struct LaneRequest {
    /// The slot number of the request's hub, or 0 between two requests.
    hub: AtomicU32,
    pub(crate) route: AtomicU16,
    /// The hub's time when the request began.
    began: AtomicU64,
    /// Equal to `began` while the request counts as growing. A plain flag could be set just after
    /// its request has ended, and so mark the next one.
    growing: AtomicU64,
}

impl LaneRequest {
    pub(crate) const fn new() -> Self {
        Self {
            hub: AtomicU32::new(0),
            route: AtomicU16::new(0),
            began: AtomicU64::new(0),
            growing: AtomicU64::new(u64::MAX),
        }
    }

    pub(crate) fn begin(&self, hub: u32, route: u16, now: u64) {
        self.began.store(now, Relaxed);
        self.route.store(route, Relaxed);
        self.hub.store(hub, Relaxed);
    }

    /// Returns when the request began, if there was one.
    pub(crate) fn end(&self) -> Option<u64> {
        (self.hub.swap(0, Relaxed) != 0).then(|| self.began.load(Relaxed))
    }

    /// When the request began, if there is one and it belongs to this hub.
    pub(crate) fn began_in(&self, hub: u32) -> Option<u64> {
        (self.hub.load(Relaxed) == hub).then(|| self.began.load(Relaxed))
    }

    pub(crate) fn set_growing(&self, began: u64, is_growing: bool) {
        self.growing.store(if is_growing { began } else { u64::MAX }, Relaxed);
    }

    /// The request's route, if it belongs to this hub and counts as growing.
    pub(crate) fn growing_route(&self, hub: u32) -> Option<u16> {
        (self.began_in(hub)? == self.growing.load(Relaxed)).then(|| self.route.load(Relaxed))
    }
}
