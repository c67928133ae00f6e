//! The loop of a program that has none: a thread of the finder's, whose iterations are ticks.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Instant;

use leakfinder_recording::Gap;

use crate::engine::binding::Binding;
use crate::engine::own_thread;
use crate::engine::session::Session;
use crate::options::Ticks;

/// Waits until the ticker owns the loop. Otherwise an early request would make requests the iterations.
pub(super) fn start(binding: &Arc<Binding>, ticks: Ticks) {
    let (has_begun, begun) = mpsc::sync_channel(1);
    let of_thread = Arc::clone(binding);
    let tick = move || {
        // The first thread to ask for a seat becomes the loop's thread.
        if of_thread.seat().is_some() {
            of_thread.handle.with(|session| session.enter_loop(ticks.caller));
            _ = has_begun.send(());
            run(&of_thread, ticks);
        }
    };
    if own_thread::spawn(tick).is_err() || begun.recv().is_err() {
        binding.handle.with(|session| session.stop(Gap::NoLedger));
    }
}

/// Ends an iteration at each tick, until the finder is finished or dropped.
fn run(binding: &Binding, ticks: Ticks) {
    let mut began = Instant::now();
    while binding.is_running() {
        binding.handle.with(Session::after_next);
        thread::sleep(ticks.period.saturating_sub(began.elapsed()));
        // The work between two iterations is a part of the next tick, so that all are equally long.
        began = Instant::now();
        let end_tick = || binding.handle.with(|session| session.end_iteration((0, None)));
        // A subscriber or a callback runs here. If its panic ended the ticks, a later leak would be cleared.
        _ = catch_unwind(AssertUnwindSafe(end_tick));
    }
}
