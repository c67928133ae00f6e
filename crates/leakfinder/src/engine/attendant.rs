//! The thread that judges, searches and warns beside a server's requests.

use std::sync::Arc;
use std::thread::{self, Thread};
use std::time::Duration;

use crate::engine::handle::Handle;
use crate::engine::session::Session;

/// It looks at least so often, for a server whose requests are few.
const INTERVAL: Duration = Duration::from_millis(100);
/// Samples are taken in after each of so many requests at first, and then after every so many.
const REQUESTS: u64 = 16;
/// It is woken with that for so many requests, and then after every so many.
const WAKES: u64 = 512;
const STACK_BYTES: usize = 1 << 20;

/// `None` if no thread could be started. Requests then do its work.
pub(crate) struct Attendant(Option<Thread>);

impl Attendant {
    pub(crate) fn start(handle: &Arc<Handle>) -> Self {
        let handle = Arc::downgrade(handle);
        let attend = move || {
            while handle.upgrade().and_then(|handle| handle.with(Session::tend)) == Some(true) {
                thread::park_timeout(INTERVAL);
            }
        };
        // Unnamed: std copies a name on the new thread, where it would count as the program's.
        let started = thread::Builder::new().stack_size(STACK_BYTES).spawn(attend);
        Self(started.ok().map(|started| started.thread().clone()))
    }

    pub(crate) fn request_ended(&self, handle: &Handle, iterations: u64) {
        if iterations < REQUESTS || iterations.is_multiple_of(REQUESTS) {
            match &self.0 {
                Some(thread) => {
                    handle.run_unless_busy(Session::keep_up);
                    if iterations < WAKES || iterations.is_multiple_of(WAKES) {
                        thread.unpark();
                    }
                }
                None => handle.run_unless_busy(|session| _ = session.tend()),
            }
        }
    }
}
