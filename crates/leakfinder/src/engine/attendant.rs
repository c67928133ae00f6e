//! The background thread of a server's finder. It reads the ledger at each tick, judges growth,
//! takes snapshots and warns, so that no request has to.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::thread::{self, Thread};

use leakfinder_recording::TICK;

use crate::engine::handle::Handle;
use crate::engine::own_thread;
use crate::engine::session::Session;

/// Ended requests are made into samples one by one up to this count, and then in batches of this size.
const BATCH: u64 = 16;
/// The thread is woken for each batch up to this count of requests, and then at each multiple of it.
const REQUESTS_PER_WAKE: u64 = 512;

/// `None` if no thread could be started. Requests then do its work.
pub(crate) struct Attendant(Option<Thread>);

impl Attendant {
    pub(crate) fn start(handle: &Arc<Handle>) -> Self {
        let handle = Arc::downgrade(handle);
        let attend = move || {
            let tend = || handle.upgrade()?.with(Session::tend)?;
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
        if requests >= BATCH && !requests.is_multiple_of(BATCH) {
            return;
        }
        let Some(thread) = &self.0 else {
            return handle.run_unless_busy(|session| _ = session.tend());
        };
        handle.run_unless_busy(Session::keep_up);
        if requests < REQUESTS_PER_WAKE || requests.is_multiple_of(REQUESTS_PER_WAKE) {
            thread.unpark();
        }
    }
}
