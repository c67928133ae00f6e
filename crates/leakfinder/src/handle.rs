//! The one way into a session. It keeps the finder's memory, locks and faults away from the loop.

use std::cell::RefCell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use leakfinder_probe::{OwnMemory, os, scrub_stack};

use crate::journal::Journal;
use crate::notice::{LowMemoryCallback, Notice};
use crate::session::Session;

static ALIVE: AtomicUsize = AtomicUsize::new(0);
static MADE: AtomicU64 = AtomicU64::new(0);
static BOUND: AtomicUsize = AtomicUsize::new(0);
static STRAY_CHECKPOINT: AtomicBool = AtomicBool::new(false);

thread_local! {
    static CURRENT: RefCell<Option<Arc<Handle>>> = const { RefCell::new(None) };
}

pub(crate) struct Handle {
    session: Mutex<Session>,
    pub(crate) journal: Journal,
    on_low_memory: Mutex<Option<LowMemoryCallback>>,
    bound: AtomicBool,
    retired: AtomicBool,
    made_in_fork: bool,
}

#[inline]
pub(crate) fn any_bound() -> bool {
    BOUND.load(Relaxed) != 0
}

/// How many finders are alive, and how many have ever been made.
pub(crate) fn population() -> (usize, u64) {
    (ALIVE.load(Relaxed), MADE.load(Relaxed))
}

/// Whether a checkpoint has run on a thread without a finder since the last call.
pub(crate) fn take_stray_checkpoint() -> bool {
    STRAY_CHECKPOINT.load(Relaxed) && STRAY_CHECKPOINT.swap(false, Relaxed)
}

/// Runs `action` on the session that is bound to this thread.
#[inline]
pub(crate) fn with_current<T>(action: impl FnOnce(&mut Session) -> T) -> Option<T> {
    call(action, run_on_current)
}

type Action<'a> = &'a mut dyn FnMut(&mut Session);

/// Has `run` call `action`, then scrubs the frames that they used. So `run` must not be inlined.
#[inline]
fn call<T>(action: impl FnOnce(&mut Session) -> T, run: impl FnOnce(Action<'_>)) -> Option<T> {
    let (mut action, mut result) = (Some(action), None);
    run(&mut |session| result = action.take().map(|action| action(session)));
    scrub_stack();
    result
}

#[inline(never)]
fn run_on_current(action: Action<'_>) {
    _ = CURRENT.try_with(|current| {
        let Ok(current) = current.try_borrow() else { return };
        match current.as_ref().filter(|handle| !handle.retired.load(Relaxed)) {
            Some(handle) => handle.run(action),
            None if STRAY_CHECKPOINT.load(Relaxed) => {}
            None => STRAY_CHECKPOINT.store(true, Relaxed),
        }
    });
}

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Handle {
    pub(crate) fn new(session: Session, on_low_memory: Option<LowMemoryCallback>) -> Arc<Self> {
        ALIVE.fetch_add(1, Relaxed);
        MADE.fetch_add(1, Relaxed);
        Arc::new(Self {
            session: Mutex::new(session),
            journal: Journal::default(),
            on_low_memory: Mutex::new(on_low_memory),
            bound: AtomicBool::new(false),
            retired: AtomicBool::new(false),
            made_in_fork: os::forked(),
        })
    }

    /// Runs `action`, then delivers what it has to tell. A panic in it stops the finder, not the loop.
    #[inline]
    pub(crate) fn with<T>(&self, action: impl FnOnce(&mut Session) -> T) -> Option<T> {
        call(action, |action| self.run(action))
    }

    #[inline(never)]
    fn run(&self, action: Action<'_>) {
        let _own = OwnMemory::enter();
        let Some(mut session) = self.session() else { return };
        if catch_unwind(AssertUnwindSafe(|| action(&mut session))).is_err() {
            session.stop("leakfinder met an internal error and stopped watching; please report it");
        }
        if session.has_notices() {
            self.deliver_all(session);
        }
    }

    #[cold]
    fn deliver_all(&self, mut session: MutexGuard<'_, Session>) {
        let notices = session.take_notices();
        // A subscriber or a callback may well ask the finder for a report.
        drop(session);
        notices.into_iter().for_each(|notice| self.deliver(notice));
    }

    /// `None` in a forked child, where the lock's holder may not exist.
    #[inline]
    pub(crate) fn session(&self) -> Option<MutexGuard<'_, Session>> {
        (self.made_in_fork || !os::forked()).then(|| lock(&self.session))
    }

    fn deliver(&self, notice: Notice) {
        match notice {
            Notice::Event(event) => event.emit(),
            Notice::LowMemory(low) => {
                let callback = lock(&self.on_low_memory).take();
                callback.into_iter().for_each(|callback| callback(&low));
            }
            Notice::Save => self.journal.save(self),
            Notice::Exit(report) => {
                self.journal.close(self);
                if !self.journal.was_started() {
                    crate::notice::to_stderr(&report.for_stderr());
                }
                std::process::exit(0);
            }
        }
    }

    /// Whether this thread may count iterations. The first that asks is bound to the finder.
    pub(crate) fn claim_thread(self: &Arc<Self>) -> bool {
        let _own = OwnMemory::enter();
        let refusal = CURRENT.try_with(|cell| {
            let current = cell.try_borrow().ok()?.clone().filter(|h| !h.retired.load(Relaxed));
            match current {
                Some(current) if Arc::ptr_eq(&current, self) => None,
                _ if self.bound.load(Relaxed) => Some(Refusal::OtherThread),
                Some(_) => Some(Refusal::ThreadTaken),
                None if self.bound.swap(true, Relaxed) => Some(Refusal::OtherThread),
                None => {
                    BOUND.fetch_add(1, Relaxed);
                    take_stray_checkpoint();
                    *cell.try_borrow_mut().ok()? = Some(Arc::clone(self));
                    None
                }
            }
        });
        match refusal {
            Ok(None) => return true,
            Ok(Some(Refusal::ThreadTaken)) => self.with(|session| {
                session.stop(
                    "another finder was already running on this thread; finish that one first, or \
                     use it for this loop too",
                );
            }),
            Ok(Some(Refusal::OtherThread)) | Err(_) => self.with(|session| {
                session.note(
                    "Iterations on another thread than that of the first were not counted. Give each \
                     thread a finder of its own.",
                );
            }),
        };
        false
    }

    /// Takes the finder out of the process's counts. Returns `false` if that was done before.
    pub(crate) fn retire(&self) -> bool {
        if self.retired.swap(true, Relaxed) {
            return false;
        }
        ALIVE.fetch_sub(1, Relaxed);
        if self.bound.load(Relaxed) {
            BOUND.fetch_sub(1, Relaxed);
        }
        _ = CURRENT.try_with(|cell| {
            let mut current = cell.try_borrow_mut().ok()?;
            current.take_if(|handle| std::ptr::eq(Arc::as_ptr(handle), self))
        });
        true
    }
}

enum Refusal {
    OtherThread,
    ThreadTaken,
}
