//! Makes the probes usable in a forked child, where other threads' locks would be held for good.
//!
//! No lock is taken before the fork. The parent waits only for a call into the dynamic loader.

use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};

use crate::blocks::{foreign, small};
use crate::ledger::peak;
use crate::ledger::scope::Threads;
use crate::ledger::slot::Slot;
use crate::os::lock::BEFORE_WAITING;
use crate::own::{arena, reserve};
use crate::scan::{spare, tripwire};
use crate::source::cuda::pools;
use crate::{os, symbols};

static FORKS: AtomicU32 = AtomicU32::new(0);
static IS_WATCHING: AtomicBool = AtomicBool::new(false);

thread_local! {
    /// The id of the process in which this thread has begun to fork.
    static FORKING_IN: Cell<Option<u32>> = const { Cell::new(None) };
}

/// How many forks lie between this process and the one that was started.
#[inline]
pub fn forks() -> u32 {
    FORKS.load(Relaxed)
}

/// Begins to notice forks. It must come before any lock is taken.
#[inline]
pub fn watch_forks() {
    if !IS_WATCHING.load(Relaxed) && !IS_WATCHING.swap(true, Relaxed) {
        os::around_each_fork([before_fork, in_parent, in_child]);
    }
}

/// A library's own handler may run in the child before [`in_child`], and allocate. So until then,
/// this thread checks which process it is in before it waits for a lock.
unsafe extern "C" fn before_fork() {
    FORKING_IN.set(Some(std::process::id()));
    BEFORE_WAITING.set(Some(|| {
        if FORKING_IN.get() != Some(std::process::id()) {
            // SAFETY: the process has changed, so this is a new child's only thread.
            unsafe { in_child() };
        }
    }));
}

unsafe extern "C" fn in_parent() {
    BEFORE_WAITING.set(None);
}

unsafe extern "C" fn in_child() {
    if BEFORE_WAITING.take().is_none() {
        return;
    }
    FORKS.fetch_add(1, Relaxed);
    Threads::free_clock();
    // SAFETY: this runs in a new child, on its only thread.
    unsafe {
        arena::recover();
        reserve::recover();
        symbols::recover();
        spare::recover();
        tripwire::recover();
        small::recover();
        foreign::recover();
        peak::recover();
        pools::recover();
        for slot in Slot::all() {
            slot.closing.recover(());
        }
    }
}
