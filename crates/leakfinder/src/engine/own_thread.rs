//! Starts the finder's own threads.

use std::io;
use std::thread::{self, JoinHandle};

/// Half of std's default, since address space counts under `ulimit -v`. Deep work gets a spare stack.
const STACK_BYTES: usize = 1 << 20;

/// The thread has no name: std would copy it on the new thread, where it counts as the program's memory.
pub(crate) fn spawn<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> io::Result<JoinHandle<T>> {
    thread::Builder::new().stack_size(STACK_BYTES).spawn(work)
}
