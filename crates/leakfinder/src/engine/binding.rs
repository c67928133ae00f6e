//! Ties a finder to its thread, so that a checkpoint or a failed allocation finds it.

use std::cell::{Cell, RefCell};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, TryLockError, Weak};

use leakfinder_probe::{Failure, OwnMemory, on_failure, reserve};
use leakfinder_recording::{Gap, Note};

use crate::caller::Caller;
use crate::engine::attendant::Attendant;
use crate::engine::handle::{self, Action, Handle};
use crate::engine::population;
use crate::engine::session::Session;
use crate::engine::traffic::{Traffic, running};
use crate::low_memory::LowMemoryCallback;
use crate::options::Options;

/// How often a lock is tried whose holder may not exist, as after a fork.
const TRIES: usize = 10_000;

static BOUND: AtomicUsize = AtomicUsize::new(0);
/// The finders that answer for other threads than their own, oldest first.
static GENERAL: Mutex<Vec<Weak<Binding>>> = Mutex::new(Vec::new());

thread_local! {
    static CURRENT: RefCell<Option<Arc<Binding>>> = const { RefCell::new(None) };
    static HAS_RUN_A_LOOP: Cell<bool> = const { Cell::new(false) };
    /// The address of what `CURRENT` has, which is quicker to ask for.
    static CURRENT_ADDRESS: Cell<usize> = const { Cell::new(0) };
}

/// A finder's handle, and whether it has a thread.
pub(crate) struct Binding {
    pub(crate) handle: Arc<Handle>,
    bound: AtomicBool,
    retired: AtomicBool,
    /// Whether the iterations are ticks, so that requests never become the iterations.
    has_ticker: bool,
    traffic: OnceLock<Arc<Traffic>>,
    attendant: OnceLock<Attendant>,
}

/// A thread's part in a loop.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Seat {
    /// It began the loop.
    First,
    /// It counts in a lane, and the session counts its iterations.
    Guest,
    /// The traffic counts its iterations, among those of requests.
    AmongRequests,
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

pub(crate) fn current() -> Option<Arc<Binding>> {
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
        if let Some(binding) = own.or_else(oldest) {
            binding.handle.allocation_failed(failure);
        }
    }));
}

impl Binding {
    pub(crate) fn new(options: Options, on_low_memory: Option<LowMemoryCallback>) -> Arc<Self> {
        on_failure(allocation_failed);
        let has_ticker = options.ticks.is_some();
        let handle = Handle::new(options, on_low_memory);
        let binding = Arc::new(Self {
            handle,
            bound: AtomicBool::new(false),
            retired: AtomicBool::new(false),
            has_ticker,
            traffic: OnceLock::new(),
            attendant: OnceLock::new(),
        });
        if let Some(mut general) = general().filter(|_| !binding.handle.this_thread_only) {
            general.retain(|other| other.strong_count() > 0);
            general.push(Arc::downgrade(&binding));
        }
        binding
    }

    pub(crate) fn is_running(&self) -> bool {
        !self.retired.load(Relaxed) && !self.handle.is_inherited()
    }

    /// Adds the finder to the process's counts, and returns `false` if that was done before.
    fn bind(&self) -> bool {
        let is_first = !self.bound.swap(true, Relaxed);
        if is_first {
            BOUND.fetch_add(1, Relaxed);
            population::join();
            population::take_stray_checkpoint();
        }
        is_first
    }

    /// How this thread may count iterations, if at all. The first that asks is bound to the finder.
    #[inline]
    pub(crate) fn seat(self: &Arc<Self>) -> Option<Seat> {
        let is_first = CURRENT_ADDRESS.get() == Arc::as_ptr(self).addr() && !running::is_any();
        if is_first && self.attendant.get().is_none() {
            Some(Seat::First)
        } else {
            self.find_seat()
        }
    }

    #[cold]
    fn find_seat(self: &Arc<Self>) -> Option<Seat> {
        let _own = self.is_running().then(OwnMemory::enter)?;
        let is_working = running::with_innermost(|_| ()).is_some();
        let current = current();
        let is_first = current.as_ref().is_some_and(|current| Arc::ptr_eq(current, self));
        if is_first && self.attendant.get().is_none() {
            return Some(Seat::First);
        }
        if (current.is_some() || is_working) && !self.bound.load(Relaxed) {
            self.handle.with(|session| session.stop(Gap::ThreadTaken));
            return None;
        }
        if current.is_some() && !is_first {
            self.handle.with(|session| session.note(Note::StrayIteration));
            return None;
        }
        if self.bind() {
            HAS_RUN_A_LOOP.set(true);
            CURRENT
                .try_with(|cell| Some(cell.try_borrow_mut().ok()?.replace(Arc::clone(self))))
                .ok()??;
            CURRENT_ADDRESS.set(Arc::as_ptr(self).addr());
            return Some(Seat::First);
        }
        self.seat_as_guest()
    }

    fn seat_as_guest(&self) -> Option<Seat> {
        // The first thread may not have begun yet. This one then goes without a lane for now.
        let traffic = self.traffic.get().or_else(|| {
            self.handle
                .with(Session::admit_guest)?
                .map(|traffic| self.traffic.get_or_init(|| traffic))
        });
        match traffic {
            Some(traffic) if !running::become_guest(traffic) => None,
            Some(traffic) if traffic.keeps_time() => Some(Seat::AmongRequests),
            _ => Some(Seat::Guest),
        }
    }

    /// The traffic that a new request belongs to. Only the first waits for the session.
    pub(crate) fn serve(&self, caller: Caller) -> Option<&Arc<Traffic>> {
        let _own = self.is_running().then(OwnMemory::enter)?;
        let is_set_up = if self.has_ticker {
            self.traffic.get().is_some()
        } else {
            self.attendant.get().is_some()
        };
        if !is_set_up {
            self.bind();
            let traffic = self.handle.with(|session| session.serve(caller))??;
            if self.traffic.get_or_init(|| traffic).keeps_time() {
                self.attendant.get_or_init(|| Attendant::start(&self.handle));
            }
        }
        self.traffic.get()
    }

    /// Runs when a request has ended. `iterations` is how many have, that one included.
    pub(crate) fn request_ended(&self, iterations: u64) {
        if let Some(attendant) = self.attendant.get() {
            attendant.request_ended(&self.handle, iterations);
        }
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
            let taken = cell
                .try_borrow_mut()
                .ok()?
                .take_if(|binding| std::ptr::eq(Arc::as_ptr(binding), self));
            taken.inspect(|_| CURRENT_ADDRESS.set(0))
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
