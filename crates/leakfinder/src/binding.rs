//! Ties a finder to its thread, so that a checkpoint or a failed allocation finds it.

use std::cell::{Cell, RefCell};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex, MutexGuard, TryLockError, Weak};

use leakfinder_probe::{Failure, OwnMemory, on_failure, reserve};
use leakfinder_recording::{Gap, Note};

use crate::handle::{self, Action, Handle};
use crate::notice::LowMemoryCallback;
use crate::options::Options;
use crate::population;
use crate::session::Session;

/// How often a lock is tried whose holder may not exist, as after a fork.
const TRIES: usize = 10_000;

static BOUND: AtomicUsize = AtomicUsize::new(0);
/// The finders that answer for other threads than their own, oldest first.
static GENERAL: Mutex<Vec<Weak<Binding>>> = Mutex::new(Vec::new());

thread_local! {
    static CURRENT: RefCell<Option<Arc<Binding>>> = const { RefCell::new(None) };
    static HAS_RUN_A_LOOP: Cell<bool> = const { Cell::new(false) };
}

/// A finder's handle, and whether it has a thread.
pub(crate) struct Binding {
    pub(crate) handle: Arc<Handle>,
    bound: AtomicBool,
    retired: AtomicBool,
}

#[inline]
pub(crate) fn any_bound() -> bool {
    BOUND.load(Relaxed) != 0
}

/// Runs `action` on the session that is bound to this thread.
#[inline]
pub(crate) fn with_current<T>(action: impl FnOnce(&mut Session) -> T) -> Option<T> {
    handle::call(action, run_on_current)
}

#[inline(never)]
fn run_on_current(action: Action<'_>) {
    _ = CURRENT.try_with(|current| {
        let Ok(current) = current.try_borrow() else { return };
        match current.as_ref().filter(|binding| !binding.retired.load(Relaxed)) {
            Some(binding) => binding.handle.run(action),
            None => population::note_stray_checkpoint(),
        }
    });
}

fn current() -> Option<Arc<Binding>> {
    let current = CURRENT.try_with(|cell| cell.try_borrow().ok()?.clone());
    current.ok()?.filter(|binding| binding.is_running())
}

fn general() -> Option<MutexGuard<'static, Vec<Weak<Binding>>>> {
    (0..TRIES).find_map(|_| match GENERAL.try_lock() {
        Ok(general) => Some(general),
        Err(TryLockError::Poisoned(general)) => Some(general.into_inner()),
        Err(TryLockError::WouldBlock) => {
            std::thread::yield_now();
            None
        }
    })
}

/// A failure belongs to its thread's finder, or else to the oldest that answers for other threads.
fn allocation_failed(failure: &mut Failure<'_>) {
    _ = catch_unwind(AssertUnwindSafe(|| {
        // The first use of `CURRENT` makes the C library allocate, which aborts if it fails.
        let own = HAS_RUN_A_LOOP.get().then(current).flatten();
        let oldest = || general()?.iter().filter_map(Weak::upgrade).find(|b| b.is_running());
        own.or_else(oldest)
            .into_iter()
            .for_each(|binding| binding.handle.allocation_failed(failure));
    }));
}

impl Binding {
    pub(crate) fn new(options: Options, on_low_memory: Option<LowMemoryCallback>) -> Arc<Self> {
        on_failure(allocation_failed);
        let handle = Handle::new(options, on_low_memory);
        let binding = Arc::new(Self {
            handle,
            bound: AtomicBool::new(false),
            retired: AtomicBool::new(false),
        });
        if let Some(mut general) = general().filter(|_| !binding.handle.this_thread_only) {
            general.retain(|other| other.strong_count() > 0);
            general.push(Arc::downgrade(&binding));
        }
        binding
    }

    fn is_running(&self) -> bool {
        !self.retired.load(Relaxed) && !self.handle.is_inherited()
    }

    /// Whether this thread may count iterations. The first that asks is bound to the finder.
    pub(crate) fn claim_thread(self: &Arc<Self>) -> bool {
        let _own = OwnMemory::enter();
        match current() {
            Some(current) if Arc::ptr_eq(&current, self) => return true,
            _ if self.handle.is_inherited() => {}
            Some(_) if !self.bound.load(Relaxed) => {
                _ = self.handle.with(|s| s.stop(Gap::ThreadTaken))
            }
            None if !self.bound.swap(true, Relaxed) => {
                BOUND.fetch_add(1, Relaxed);
                population::join();
                population::take_stray_checkpoint();
                HAS_RUN_A_LOOP.set(true);
                let bind = |cell: &RefCell<Option<_>>| {
                    Some(cell.try_borrow_mut().ok()?.replace(Arc::clone(self)))
                };
                return CURRENT.try_with(bind).ok().flatten().is_some();
            }
            _ => _ = self.handle.with(|session| session.note(Note::StrayIteration)),
        }
        false
    }

    /// Takes the finder out of the process's counts. Returns `false` if that was done before.
    pub(crate) fn retire(&self) -> bool {
        if self.handle.is_inherited() {
            // Another thread of the parent may have left the session half changed.
            std::mem::forget(Arc::clone(&self.handle));
            return false;
        }
        if self.retired.swap(true, Relaxed) {
            return false;
        }
        if self.bound.load(Relaxed) {
            BOUND.fetch_sub(1, Relaxed);
        }
        _ = CURRENT.try_with(|cell| {
            cell.try_borrow_mut().ok()?.take_if(|binding| std::ptr::eq(Arc::as_ptr(binding), self))
        });
        true
    }

    /// Ends the count of a retired finder, once it has done its last work.
    pub(crate) fn leave(&self) {
        if self.bound.load(Relaxed) {
            population::leave();
        }
        if population::is_empty() {
            reserve::release();
        }
    }
}
