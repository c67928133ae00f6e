//! The background thread of a server's finder. It settles requests, reads the ledger at each tick,
//! judges growth, takes snapshots and warns, so that no request has to.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::thread::{self, Thread};

use leakfinder_recording::TICK;

use crate::engine::handle::Handle;
use crate::engine::own_thread;
use crate::engine::session::Session;

/// The thread is woken for each request up to this count, and then at each multiple of it.
const REQUESTS_PER_WAKE: u64 = 32;

/// `None` if no thread could be started. Requests then do its work.
pub(crate) struct Attendant(Option<Thread>);

impl Attendant {
    pub(crate) fn start(handle: &Arc<Handle>) -> Self {
        let handle = Arc::downgrade(handle);
        let attend = move || {
            let tend = || handle.upgrade()?.with(Session::tend_when_woken)?;
            // A subscriber or a callback runs here. Its panic must not end the readings.
            while let Some(until_next_tick) =
                catch_unwind(AssertUnwindSafe(tend)).unwrap_or(Some(TICK))
            {
                thread::park_timeout(until_next_tick);
            }
        };
        Self(own_thread::spawn(attend).ok().map(|started| started.thread().clone()))
    }

    /// Runs on a request's thread. `requests` is how many have ended, this one included.
    pub(crate) fn request_ended(&self, handle: &Handle, requests: u64) {
        if requests < REQUESTS_PER_WAKE || requests.is_multiple_of(REQUESTS_PER_WAKE) {
            match &self.0 {
                Some(thread) => thread.unpark(),
                None => handle.run_unless_busy(|session| _ = session.tend_when_woken()),
            }
        }
    }
}
