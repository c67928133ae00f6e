//! Room for candle's recursion.
//!
//! candle walks and drops a graph by recursion, and hides its edges, so there is no way to walk
//! it in a loop or to learn its depth first.

use std::{io, panic, thread};

/// The sizes to try. They cost only address space, apart from the pages that a walk reaches.
const STACK_SIZES_MIB: [usize; 3] = [4096, 1024, 256];

/// Runs `work` on a thread with the largest stack that the system grants.
pub(crate) fn run<T: Send>(mut work: impl FnMut() -> T + Send) -> candle_core::Result<T> {
    let mut refusal = io::Error::from(io::ErrorKind::OutOfMemory);
    for bytes in STACK_SIZES_MIB.into_iter().filter_map(|size| size.checked_mul(1 << 20)) {
        let builder = thread::Builder::new().name("leakfinder-candle".into()).stack_size(bytes);
        match thread::scope(|scope| builder.spawn_scoped(scope, &mut work).map(|run| run.join())) {
            Ok(result) => return Ok(result.unwrap_or_else(|cause| panic::resume_unwind(cause))),
            Err(error) => refusal = error,
        }
    }
    candle_core::bail!("cannot start a thread with enough stack to walk the graph: {refusal}")
}
