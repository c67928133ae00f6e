//! What a session does when its iterations are requests, or run on several threads.

use std::sync::Arc;
use std::time::Duration;

use leakfinder_probe::Ledger;
use leakfinder_recording::Gap;

use super::Session;
use crate::caller::Caller;
use crate::engine::meter::{Builtin, Meter};
use crate::engine::traffic::{Ending, Handoff, Traffic};

/// Past this many requests, growth is looked for only after each such number, and at each tick.
const REQUESTS_PER_LOOK: u64 = 512;

impl Session {
    pub(super) fn is_serving(&self) -> bool {
        self.meter.as_ref().is_some_and(Meter::is_serving)
    }

    /// How many iterations have begun, bisection's aside.
    pub(super) fn begun(&self) -> u64 {
        self.begun
            + self.meter.as_ref().and_then(Meter::traffic).map_or(0, |traffic| traffic.begun())
    }

    /// Whether a server's user has had an alarming report, and no request has come since.
    pub(crate) fn is_reported(&mut self) -> bool {
        self.reported_at == Some(self.begun())
    }

    fn open_traffic(&mut self) -> Option<Arc<Traffic>> {
        let traffic = self.meter.as_mut()?.open_traffic();
        if traffic.is_none() {
            self.stop(Gap::NoLedger);
        }
        traffic
    }

    /// Makes requests the iterations from now on, unless a loop is being watched.
    pub(crate) fn serve(&mut self, caller: Caller) -> Option<Arc<Traffic>> {
        if !self.in_watch {
            self.searcher.stop_watching_steps();
        }
        self.start(caller, Ledger::for_requests);
        let traffic = self.open_traffic()?;
        if !self.in_watch && !self.is_serving() {
            self.end_iteration((0, None));
            self.catch_up();
            self.meter.as_mut()?.begin_serving(&traffic);
        }
        Some(traffic)
    }

    /// Lets another thread than the first run iterations of the loop.
    pub(crate) fn admit_guest(&mut self) -> Option<Arc<Traffic>> {
        self.searcher.stop_watching_steps();
        self.open_traffic()
    }

    /// Ties work on another thread to the loop's running step.
    pub(crate) fn hand_off(&mut self) -> Option<Arc<Handoff>> {
        let traffic = self.open_traffic().filter(|traffic| !traffic.keeps_time())?;
        Some(self.parent.hand_off(&traffic, 0))
    }

    #[cold]
    pub(super) fn tell_family(&mut self, ending: Ending<'_>) {
        let Some(meter) = &mut self.meter else { return };
        let step = match ending {
            Ending::Checkpoint(name, caller) => {
                self.searcher.symbols.add_caller(caller);
                meter.steps.named(name, caller)
            }
            Ending::Next => meter.steps.builtin(Builtin::Next),
            Ending::End => meter.steps.builtin(Builtin::End),
        };
        if let Some(traffic) = meter.traffic() {
            self.parent.loop_step_ended(traffic, step, matches!(ending, Ending::End));
        }
    }

    pub(super) fn fetch_requests(&mut self) {
        let Some(meter) = self.meter.as_mut().filter(|meter| meter.traffic().is_some()) else {
            return;
        };
        meter.fetch_requests();
        for caller in meter.take_new_callers() {
            self.searcher.symbols.add_caller(&caller);
        }
    }

    /// Takes in the requests that have ended, and [tends](Self::tend) if that is due. Returns how long
    /// the finder's thread may sleep, or `None` once the session has stopped.
    pub(crate) fn tend_when_woken(&mut self) -> Option<Duration> {
        self.catch_up();
        let meter = self.meter.as_ref()?;
        let unread = meter.iterations_unread();
        if meter.is_tick_due()
            || meter.iterations < REQUESTS_PER_LOOK
            || unread >= REQUESTS_PER_LOOK
        {
            self.tend();
        }
        self.meter.as_ref().map(Meter::until_next_tick)
    }

    /// Does all that is due in a server: reads the ledger and the process, judges, and warns.
    pub(super) fn tend(&mut self) {
        if !self.is_serving() {
            return;
        }
        self.give_way_if_short();
        self.catch_up();
        self.tick();
        let meter = self.meter.as_mut();
        let is_sharp = meter.and_then(|meter| meter.read_beside_requests(&self.recording));
        // A snapshot or a warning that has had to wait is still due, even with no new request.
        if is_sharp.is_some() || self.has_pending_warnings || self.due_snapshot(false).is_some() {
            self.look(is_sharp == Some(true));
        }
        #[cfg(feature = "metrics")]
        self.publish_if_due();
    }
}
